"""Convolutions, with their batch norms."""

from typing import Any

import torch
from torch.fx import Node

from mxops._fusion.matching import Call, Named, number, tensor
from mxops._fusion.nodes import aten, dtype_of, emit, shape_of, value_of
from mxops._fusion.patterns.rules import Rules, are_ints, bias, changed, fused_for, unshared, weight, x
from mxops.ops._registration import ops

RULES = Rules()


def pairs_of(*values: Any) -> list[list[int]] | None:
    if not all(isinstance(value, list) and are_ints(value) for value in values):
        return None
    return [(value * 2)[:2] for value in values]


def _convolve(root: Node, x: Node, weight: Node, bias: Node | None, *window: Any, groups: int) -> Node | None:
    pairs, is_narrow = pairs_of(*window), groups != 1 and shape_of(weight)[0] in range(8)
    if (
        dtype_of(root) != torch.float32
        or value_of(x).dim() != 4
        or not pairs
        or is_narrow
        or not are_ints(groups)
    ):
        return None
    return fused_for(root, ops._convolve.default, x, weight, bias, *pairs, groups, [], 0.0)


_WINDOW = Named("stride"), Named("padding"), Named("dilation")


@RULES.entry(
    Call("conv2d", x, weight, bias, *_WINDOW, Named("groups"))
    | Call("convolution", x, weight, bias, *_WINDOW, False, ..., Named("groups"))
)
def _conv2d(root: Node, x: Node, weight: Node, bias: Node | None, groups: int, **window: Any) -> Node | None:
    taps = shape_of(weight)[2:]
    if window["padding"] == "same" and are_ints(*taps) and all(size % 2 for size in taps):
        window["padding"] = [
            size // 2 * step for size, step in zip(taps, window["dilation"] * 2, strict=False)
        ]
    return _convolve(root, x, weight, bias, *window.values(), groups=groups)


@RULES.entry(
    Call("conv1d", x, weight, bias, [number("stride")], [number("padding")], [number("dilation")], 1)
)
def _conv1d(
    root: Node, x: Node, weight: Node, bias: Node | None, stride: int, padding: int, dilation: int
) -> Node | None:
    if value_of(x).dim() != 3 or dtype_of(root) != torch.float32:
        return None
    x, weight = (emit(aten.unsqueeze.default, each, 2, before=root) for each in (x, weight))
    window = [1, stride], [0, padding], [1, dilation]
    flat = emit(
        ops._convolve.default,
        x,
        weight,
        bias,
        *window,
        1,
        [],
        0.0,
        before=root,
        like=value_of(root).unsqueeze(2),
    )
    flat.meta["is relaid"] = True
    return emit(aten.squeeze.dim, flat, 2, before=root, like=root)


@RULES.entry(
    Call(
        "batch_norm",
        unshared("fused", "_convolve", norm=[]),
        weight,
        bias,
        tensor("mean"),
        tensor("variance"),
        False,
        ...,
        number("epsilon"),
    )
)
def _batch_norm(root: Node, fused: Node, epsilon: float, **norm: Node | None) -> Node | None:
    if any(each is not None and dtype_of(each) != torch.float32 for each in norm.values()):
        return None
    return changed(root, fused, norm=list(norm.values()), epsilon=float(epsilon))
