"""What follows a layer or a convolution, in the order in which the kernels apply it."""

from typing import Any

from torch.fx import Node

from mxops._fusion.matching import Call, Named, tensor
from mxops._fusion.nodes import are_alike, arguments_of, name_of
from mxops._fusion.patterns.convolutions import pairs_of
from mxops._fusion.patterns.rules import Rules, changed, fused_for, unshared
from mxops.ops._registration import ops

RULES = Rules()

_BARE = unshared("fused", "layer", "_convolve", activation="identity")


@RULES.entry(unshared("fused", "layer", "_convolve", residual=None) + tensor("residual"))
def _residual(root: Node, fused: Node, residual: Node) -> Node | None:
    return (
        changed(root, fused, residual=residual)
        if residual is not fused and are_alike(fused, residual)
        else None
    )


@RULES.entry(
    Call("relu silu tanh hardswish relu6 gelu _pointwise", _BARE) | Call("hardtanh clamp", _BARE, 0.0, 6.0)
)
def _activation(root: Node, fused: Node) -> Node:
    given, name = arguments_of(root), name_of(root)
    name = (
        "gelu_tanh"
        if given.get("approximate") == "tanh"
        else {"hardtanh": "relu6", "clamp": "relu6"}.get(name, name)
    )
    return changed(root, fused, activation=given.get("function", name))


@RULES.entry(
    unshared("fused", "layer", gate=None)
    * unshared("gate", "layer", activation="identity", residual=None, gate=None)
)
def _gate(root: Node, fused: Node, gate: Node) -> Node | None:
    fits = fused is not gate and fused.kwargs["x"] is gate.kwargs["x"] and are_alike(fused, gate)
    return changed(root, fused, gate=[gate.kwargs["weights"], gate.kwargs["bias"]]) if fits else None


@RULES.entry(
    Call(
        "max_pool2d",
        Named("x", Call("_convolve")),
        Named("taps"),
        Named("stride"),
        Named("padding"),
        Named("dilation"),
        False,
    )
)
def _max_pool(root: Node, x: Node, taps: Any, stride: Any, padding: Any, dilation: Any) -> Node | None:
    if not (pairs := pairs_of(taps, stride or taps, padding, dilation)):
        return None
    return fused_for(root, ops._max_pool.default, x, *pairs)
