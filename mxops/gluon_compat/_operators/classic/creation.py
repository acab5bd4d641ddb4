"""Operators that make an array from numbers alone."""

import math

import torch
from torch import Tensor

from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.dtypes import TYPE_FLAGS
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.table import operator

_DTYPES_BY_FLAG = {-1: torch.float32} | {flag: dtype for dtype, flag in TYPE_FLAGS.items()}


def storable(value: int | float, dtype: torch.dtype) -> int | float:
    """The number after a C cast to `dtype`, which wraps or overflows where torch would refuse."""
    if 0 <= value <= 127 or dtype is torch.float64:
        return value
    if dtype.is_floating_point:
        value = float(value)
        return value if abs(value) <= 65504 else torch.tensor(value, dtype=torch.float64).to(dtype).item()
    if dtype is torch.bool:
        return bool(value)
    limits = torch.iinfo(dtype)
    if not math.isfinite(value):
        return limits.min
    return (int(value) - limits.min) % 2**limits.bits + limits.min


def device_of(ctx: Context | None) -> torch.device:
    return (ctx or current_context())._device


def _known(shape: Shape | None) -> Shape:
    if shape is None or not (modes.numpy_shapes or (shape and 0 not in shape)):
        raise MXNetError(
            f"expected a shape with at least one axis and no size of 0, got {shape}. "
            "These stand for unknown, except within mx.np_shape()"
        )
    return shape


@operator("_zeros")
def zeros(*, shape: Shape = (), ctx: Context | None = None, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.zeros(_known(shape), dtype=dtype, device=device_of(ctx))


@operator("_zeros_without_dtype")
def zeros_without_dtype(*, shape: Shape | None = None, ctx: Context | None = None, dtype: int = -1) -> Tensor:
    if dtype not in _DTYPES_BY_FLAG:
        raise MXNetError(f"expected a dtype number among {sorted(_DTYPES_BY_FLAG)}, got {dtype}")
    return zeros(shape=_known(shape), ctx=ctx, dtype=_DTYPES_BY_FLAG[dtype])


@operator("_ones")
def ones(*, shape: Shape = (), ctx: Context | None = None, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.ones(_known(shape), dtype=dtype, device=device_of(ctx))


@operator("_full")
def full(
    *,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype = torch.float32,
    value: int | float,
) -> Tensor:
    return torch.full(_known(shape), storable(value, dtype), dtype=dtype, device=device_of(ctx))


@operator("_arange")
def arange(
    *,
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    ctx: Context | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    if stop is None:
        if infer_range:
            raise NotImplementedError("infer_range, which takes the length from the rest of a graph")
        start, stop = 0.0, start
    if step == 0 or repeat <= 0:
        raise MXNetError(f"expected a step other than 0 and a positive repeat, got {step} and {repeat}")
    count = math.ceil((stop - start) / step)
    if count <= 0 and not modes.numpy_shapes:
        raise MXNetError(f"the range from {start} to {stop} in steps of {step} is empty")
    values = torch.arange(max(count, 0), device=device_of(ctx))
    if start != 0 or step != 1:
        # The start and the step are cast first, so a step of 0.5 is 0 for integers.
        first, stride = (torch.tensor(x, dtype=torch.float64).to(dtype) for x in (start, step))
        values = values * stride + first if dtype.is_floating_point else values * int(step) + int(start)
    values = values.to(dtype)
    return values if repeat == 1 else values.repeat_interleave(repeat)


@operator("_linspace")
def linspace(
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Context | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    if num < 0:
        raise MXNetError(f"expected a num that is not negative, got {num}")
    steps = num - endpoint
    step = (stop - start) / steps if steps > 0 else 0.0
    return (torch.arange(num, dtype=torch.float64, device=device_of(ctx)) * step + start).to(dtype)


@operator("_eye")
def eye(
    *, N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: torch.dtype = torch.float32
) -> Tensor:
    result = torch.zeros((N, M if M > 0 else N), dtype=dtype, device=device_of(ctx))
    result.diagonal(k).fill_(1)
    return result


@operator("_copyto")
def copyto(data: Tensor) -> Tensor:
    return data
