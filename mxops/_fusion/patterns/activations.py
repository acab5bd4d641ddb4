"""Activations that models spell out."""

import math

from torch.fx import Node

from mxops._fusion.matching import Call
from mxops._fusion.nodes import are_alike, emit
from mxops._fusion.patterns.rules import (
    Rules,
    x,
)
from mxops.ops._registration import ops

RULES = Rules()

_CUBIC = Call("tanh", (x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1.0
_ERF = Call("erf", x / math.sqrt(2) | x * math.sqrt(0.5)) + 1.0
for _function, _pattern in {
    "gelu_tanh": x * 0.5 * _CUBIC | x * _CUBIC * 0.5 | x * (_CUBIC * 0.5),
    "gelu": x * 0.5 * _ERF | x * _ERF * 0.5 | x * (_ERF * 0.5),
    "quick_gelu": x * Call("sigmoid", x * 1.702),
    "silu": x * Call("sigmoid", x),
}.items():

    @RULES.entry(_pattern)
    def _spelled_out(root: Node, x: Node, function: str = _function) -> Node | None:
        return (
            emit(ops._pointwise.default, x, function, before=root, like=root) if are_alike(x, root) else None
        )
