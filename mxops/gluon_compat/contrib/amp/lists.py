"""Which operators run in which precision."""

from typing import Any

import torch

from mxops.gluon_compat._core.dtypes import torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators import precision
from mxops.gluon_compat._operators.table import OPERATORS

__all__ = [
    "list_conditional_fp32_ops",
    "list_fp32_ops",
    "list_loss_output_functions",
    "list_lp16_fp32_ops",
    "list_lp16_ops",
    "list_lp16_use_fp32_params",
    "list_widest_type_cast",
]


def _narrow_dtype(target_dtype: Any) -> torch.dtype:
    """It raises AssertionError, as MXNet does."""
    try:
        if (dtype := torch_dtype(target_dtype)) in precision.NARROW:
            return dtype
    except MXNetError:
        pass
    raise AssertionError(f"expected float16 or bfloat16 as target_dtype, got {target_dtype!r}")


def _with_target(target_dtype: Any, target: Any) -> list[str]:
    rules = precision.Precision(_narrow_dtype(target_dtype), conditional=())
    return [name for name, op in OPERATORS.items() if rules.target(op, {}) == target]


def list_lp16_ops(target_dtype: Any) -> list[str]:
    return list(precision.NARROW[_narrow_dtype(target_dtype)])


def list_fp32_ops(target_dtype: Any) -> list[str]:
    return _with_target(target_dtype, torch.float32)


def list_lp16_fp32_ops(target_dtype: Any) -> list[str]:
    """Those that run in whichever they are given."""
    return _with_target(target_dtype, None)


def list_widest_type_cast(target_dtype: Any) -> list[str]:
    return _with_target(target_dtype, precision.WIDEST)


def list_conditional_fp32_ops(target_dtype: Any) -> list[precision.Condition]:
    _narrow_dtype(target_dtype)
    return list(precision.CONDITIONAL)


def list_loss_output_functions(target_dtype: Any) -> list[str]:
    _narrow_dtype(target_dtype)
    return list(precision.LOSS_OUTPUTS)


def list_lp16_use_fp32_params(target_dtype: Any) -> dict[str, list[str]] | None:
    """The inputs that stay float32, with "" for the one that does not."""
    if _narrow_dtype(target_dtype) is torch.float16:
        return None
    return {name: ["", *OPERATORS["BatchNorm"].inputs[1:]] for name in ("BatchNorm", "BatchNormWithReLU")}


def _precision(target_dtype: Any, narrow: Any, full: Any, conditional: Any) -> precision.Precision:
    dtype = _narrow_dtype(target_dtype)
    if not all(isinstance(given, list | None) for given in (narrow, full, conditional)):
        raise AssertionError("expected lists of operators")
    if not all(isinstance(condition, tuple) and len(condition) == 3 for condition in conditional or ()):
        raise AssertionError("expected (operator, attribute, values) for each of conditional_fp32_ops")
    names = [*set(narrow or ()), *set(full or ()), *{condition[0] for condition in conditional or ()}]
    if unknown := [name for name in names if name not in OPERATORS]:
        raise AssertionError(f"there are no operators called {unknown}")
    if twice := {name for name in names if names.count(name) > 1}:
        raise AssertionError(f"{sorted(twice)} cannot be in two lists")
    return precision.Precision(dtype, narrow, full, conditional)
