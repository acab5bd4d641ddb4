"""Conversion to and from 8-bit integers, as MXNet's CPU builds do it: zero always stands for zero."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from mxops.gluon_compat._core.dtypes import dtype_name, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import floating, has_shape
from mxops.gluon_compat._operators.table import OPERATORS, Attributes, operator

# The level that the end of the range is scaled to, before rounding. Only `quantize` takes 127 and 255.
_TOP_LEVELS = {torch.int8: 127.5, torch.uint8: 255.5}
_RANGES = {
    "shapes": lambda attributes, data: {"min_range": (1,), "max_range": (1,)},
    "dtypes": lambda attributes, data: {"min_range": torch.float32, "max_range": torch.float32},
}
_WithRange = tuple[Tensor, Tensor, Tensor]


def _reach(min_range: Tensor, max_range: Tensor) -> Tensor:
    has_shape("min_range", min_range, (1,))
    has_shape("max_range", max_range, (1,))
    return torch.maximum(min_range.abs(), max_range.abs()).detach().float()


def _quantize(
    data: Tensor, min_range: Tensor, max_range: Tensor, dtype: torch.dtype, top: float
) -> _WithRange:
    floating(data)
    reach, limits = _reach(min_range, max_range), torch.iinfo(dtype)
    scale = torch.full_like(reach, top) / reach
    levels = (data.float() * scale).nan_to_num().round().clamp(limits.min, limits.max).to(dtype)
    if dtype.is_signed:
        return levels, -reach, reach
    return levels, min_range.detach().float(), max_range.detach().float()


def _dtypes(name: str, attributes: Attributes, dtype: torch.dtype | None) -> list[torch.dtype | None]:
    if dtype is None:
        return [None] * 3
    op = OPERATORS[name]
    inputs = [torch.ones(1, dtype=dtype), torch.zeros(1), torch.ones(1)][: len(op.inputs)]
    return [result.dtype for result in op.function(*inputs, **attributes)]


@operator(
    "_contrib_quantize",
    result_dtypes=partial(_dtypes, "_contrib_quantize"),
    outputs=lambda attributes: 3,
    **_RANGES,
)
def quantize(
    data: Tensor, min_range: Tensor, max_range: Tensor, *, out_type: Literal["int8", "uint8"] = "uint8"
) -> _WithRange:
    """The levels, and the two ends of the range that they stand for."""
    dtype = torch_dtype(out_type)
    return _quantize(data, min_range, max_range, dtype, torch.iinfo(dtype).max)


@operator(
    "_contrib_quantize_v2",
    result_dtypes=partial(_dtypes, "_contrib_quantize_v2"),
    outputs=lambda attributes: 3,
)
def quantize_v2(
    data: Tensor,
    *,
    out_type: Literal["auto", "int8", "uint8"] = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> _WithRange:
    """`quantize` over the calibrated range, or else over the data's. Levels pass through."""
    if min_calib_range is not None and max_calib_range is not None:
        ends = data.new_tensor([min_calib_range, max_calib_range], dtype=torch.float32)
        is_signed = out_type == "int8" or (out_type == "auto" and min_calib_range < 0)
    else:
        is_signed = out_type != "uint8"
        if top := _TOP_LEVELS.get(data.dtype):
            ends = data.new_tensor([-top if data.dtype.is_signed else 0, top], dtype=torch.float32)
        else:
            ends = torch.stack([data.amin(), data.amax()])
    if data.dtype in _TOP_LEVELS:
        return data, ends[:1], ends[1:]
    dtype = torch.int8 if is_signed else torch.uint8
    return _quantize(data, ends[:1], ends[1:], dtype, _TOP_LEVELS[dtype])


@operator("_contrib_dequantize", keeps_first_shape=True, result_dtypes=torch.float32, **_RANGES)
def dequantize(
    data: Tensor, min_range: Tensor, max_range: Tensor, *, out_type: Literal["float32"] = "float32"
) -> Tensor:
    if data.is_meta:  # shape inference does not know the dtype
        return data.float()
    if data.dtype not in _TOP_LEVELS:
        raise MXNetError(f"expected int8 or uint8 data, got {dtype_name(data.dtype)}")
    return data * (_reach(min_range, max_range) / _TOP_LEVELS[data.dtype])
