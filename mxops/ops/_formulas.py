"""Each operator has one plain formula, in terms of torch's.

It runs on devices without kernels, once the arguments are checked (`Op::formula` in csrc/ops/handles.h). The
exporters write it in the operator's place, and the tests hold the kernels against it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from mxops.ops._onnx import show_to_exporters
from mxops.ops._registration import ops

_Formula = TypeVar("_Formula", bound=Callable[..., Any])
FORMULAS: dict[str, Callable[..., Any]] = {}
_library = torch.library.Library("mxops_formulas", "DEF")


def formula(name: str) -> Callable[[_Formula], _Formula]:
    def enter(function: _Formula) -> _Formula:
        FORMULAS[name], operator = function, getattr(ops, name).default
        _library.define(str(operator._schema).removeprefix("mxops::"))
        _library.impl(name, function, "CompositeImplicitAutograd")
        show_to_exporters(operator, function)
        return function

    return enter


def widened(x: Tensor) -> Tensor:
    """Sums of half types overflow early."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()
