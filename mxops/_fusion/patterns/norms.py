"""Layer norm and RMS norm."""

from typing import Any

import torch
from torch.fx import Node

from mxops._fusion.matching import Axis, Call, Named, number, tensor
from mxops._fusion.nodes import are_alike, arguments_of, dtype_of, name_of
from mxops._fusion.patterns.rules import Rules, bias, cast, changed, fused_for, is_row_of, unshared, weight, x
from mxops.ops._registration import ops

RULES = Rules()


@RULES.entry(Call("layer_norm rms_norm", x, [...], weight))
def _torchs_norm(root: Node, x: Node, weight: Node | None) -> Node | None:
    given = arguments_of(root)
    epsilon, bias = given["eps"], given.get("bias")
    if not isinstance(epsilon, float) or not all(
        each is None or is_row_of(each, root) for each in (weight, bias)
    ):
        return None
    return fused_for(root, ops._normalize.default, x, weight, bias, epsilon, name_of(root) == "layer_norm")


_SPREAD = Call("mean", tensor("wide") ** 2, [Axis("wide", -1)], True, None) + number("epsilon")


@RULES.entry(x * Call("rsqrt", _SPREAD) | x / Call("sqrt", _SPREAD) | x * Call("pow", _SPREAD, -0.5))
def _rms_norm(root: Node, x: Node, wide: Node, epsilon: float) -> Node | None:
    is_x = wide is x or (name_of(wide) == "to" and wide.args[0] is x and dtype_of(wide) == torch.float32)
    if not is_x or not are_alike(wide, root):
        return None
    return fused_for(root, ops._normalize.default, wide, None, None, float(epsilon), False)


@RULES.entry(
    Named("norm", Call("_normalize", x - Call("mean", x, [Axis("x", -1)], True, None), ..., ..., ..., False))
)
def _centred_norm(root: Node, norm: Node, x: Node) -> Node:
    return changed(root, norm, x=x, centres=True)


@RULES.entry(cast(Named("norm", Call("_normalize", cast(x), None, None))))
def _norm_of_half_type(root: Node, norm: Node, x: Node) -> Node | None:
    return changed(root, norm, x=x) if are_alike(x, root) and dtype_of(norm) == torch.float32 else None


@RULES.entry(unshared("norm", "_normalize", weight=None, bias=None) * weight)
def _norm_with_weight(root: Node, norm: Node, weight: Any) -> Node | None:
    return changed(root, norm, weight=weight) if is_row_of(weight, norm) else None


@RULES.entry(unshared("norm", "_normalize", bias=None) + bias)
def _norm_with_bias(root: Node, norm: Node, bias: Any) -> Node | None:
    return changed(root, norm, bias=bias) if is_row_of(bias, norm) else None
