"""Pooling over windows, and over whole feature maps."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank
from mxops.gluon_compat._operators.classic._windows import is_channels_last, per_axis, spatial_rank
from mxops.gluon_compat._operators.table import operator

_MAXIMUM: dict[int, Callable[..., Tensor]] = {2: torch.max_pool2d, 3: torch.max_pool3d}
_AVERAGE: dict[int, Callable[..., Tensor]] = {2: functional.avg_pool2d, 3: functional.avg_pool3d}


def _overhangs(sizes: Shape, kernel: Shape, stride: Shape, pad: Shape, convention: str) -> list[int]:
    """How far the last window reaches past the padding, on each axis."""
    overhangs = []
    for size, window, step, margin in zip(sizes, kernel, stride, pad, strict=True):
        room = size + 2 * margin - window
        if convention == "same":
            overhangs.append(max((size - 1) // step * step - room, 0))
        elif room < 0:
            raise MXNetError(f"the kernel {kernel} is larger than the data {tuple(sizes)} with pad {pad}")
        else:
            overhangs.append(-room % step if convention == "full" else 0)
    return overhangs


def padded(data: Tensor, pad: Shape, overhangs: list[int], value: float = 0) -> Tensor:
    edges = [(margin, margin + overhang) for margin, overhang in zip(pad, overhangs, strict=True)]
    return functional.pad(data, [size for pair in reversed(edges) for size in pair], value=value)


def _pool_windows(
    data: Tensor, kind: str, kernel: Shape, stride: Shape, pad: Shape, convention: str, counts_pad: bool
) -> Tensor:
    """The maximum, sum or average, over 2 or 3 axes."""
    rank, sizes = len(kernel), data.shape[2:]
    overhangs = _overhangs(sizes, kernel, stride, pad, convention)
    # torch refuses wide padding and volumes smaller than the window, and drops a last window without data.
    fits_torch = convention != "same"
    for size, window, margin, overhang in zip(sizes, kernel, pad, overhangs, strict=True):
        if 2 * margin > window or margin + overhang >= window or (rank == 3 and size < window):
            fits_torch = False
    if kind == "max":
        if fits_torch:
            return _MAXIMUM[rank](data, kernel, stride, pad, 1, convention == "full")
        return _MAXIMUM[rank](padded(data, pad, overhangs, torch.finfo(data.dtype).min), kernel, stride)
    average = _AVERAGE[rank]
    if fits_torch:
        return average(
            data, kernel, stride, pad, convention == "full", counts_pad, 1 if kind == "sum" else None
        )
    sums = average(padded(data, pad, overhangs), kernel, stride, divisor_override=1)
    if kind == "sum":
        return sums
    counted = padded(data.new_ones(1, 1, *sizes), pad, [0] * rank, counts_pad)
    counts = average(padded(counted, (0,) * rank, overhangs), kernel, stride, divisor_override=1)
    return sums / counts.clamp(min=1)


def _pool_all(data: Tensor, kind: str) -> Tensor:
    axes = list(range(2, data.dim()))
    if kind == "max":  # unlike amax, this gives the gradient to the first of equal values
        return data.flatten(2).max(2).values.reshape(*data.shape[:2], *[1] * len(axes))
    return data.mean(axes, True) if kind == "avg" else data.sum(axes, True)


def root(sums: Tensor, degree: int) -> Tensor:
    """Real also for negative sums, and with a gradient of 0 at 0."""
    is_zero = sums == 0
    return sums.masked_fill(is_zero, 1).abs().pow(1 / degree) * sums.sign()


@operator("Pooling")
def pooling(
    data: Tensor,
    *,
    kernel: Shape = (),
    pool_type: Literal["avg", "lp", "max", "sum"] = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: Literal["full", "same", "valid"] = "valid",
    stride: Shape = (),
    pad: Shape = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Literal[None, "NCDHW", "NCHW", "NCW", "NDHWC", "NHWC", "NWC"] = None,
) -> Tensor:
    """The number of windows is rounded down for `valid` and up for `full`; `same` gives size / stride."""
    floating(data)
    has_rank("data", data, 3, 4, 5)
    rank = data.dim() - 2
    last = is_channels_last(layout, rank)
    values = data.movedim(-1, 1) if last else data
    kind, degree = pool_type, 1
    if pool_type == "lp":
        if p_value is None or not 1 <= p_value <= 3:
            raise MXNetError(f"expected a p_value of 1, 2 or 3, got {p_value}")
        kind, degree = "sum", p_value
    # Sums of half types overflow early, and torch averages none in 3-D.
    widens = data.element_size() < 4 and (kind == "sum" or (kind == "avg" and rank == 3))
    if widens:
        values = values.float()
    if degree > 1:
        values = values**degree

    if global_pool:
        result = _pool_all(values, kind)
    else:
        has_rank("data", data, spatial_rank(kernel) + 2)
        pad = pad if any(pad) or pooling_convention != "same" else ()
        stride, pad = per_axis("stride", stride, rank, 1), per_axis("pad", pad, rank, 0)
        if pooling_convention == "same" and (rank > 1 or any(pad)):
            raise MXNetError("the convention 'same' is for one axis, without pad")
        if rank == 1:
            values, kernel, stride, pad = values.unsqueeze(2), (1, *kernel), (1, *stride), (0, *pad)
        counts_pad = count_include_pad is not False
        result = _pool_windows(values, kind, kernel, stride, pad, pooling_convention, counts_pad)
        if rank == 1:
            result = result.squeeze(2)

    if degree > 1:
        result = root(result, degree)
    if widens:
        result = result.to(data.dtype)
    return result.movedim(1, -1) if last else result


@operator("Pooling_v1")
def pooling_v1(
    data: Tensor,
    *,
    kernel: Shape = (),
    pool_type: Literal["avg", "max", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["full", "valid"] = "valid",
    stride: Shape = (),
    pad: Shape = (),
) -> Tensor:
    """The older pooling, which pads with zeros even for `max` and always divides by the whole window."""
    has_rank("data", data, 4)
    if global_pool:
        return pooling(data, pool_type=pool_type, global_pool=True)
    wider = padded(data, per_axis("pad", pad, 2, 0), [0, 0])
    kind: Literal["max", "sum"] = "max" if pool_type == "max" else "sum"
    result = pooling(
        wider, kernel=kernel, pool_type=kind, pooling_convention=pooling_convention, stride=stride
    )
    return result / math.prod(kernel) if pool_type == "avg" else result


@operator("_contrib_AdaptiveAvgPooling2D")
def adaptive_avg_pooling(data: Tensor, *, output_size: Shape = ()) -> Tensor:
    """Averages over windows chosen to give `output_size`: one number for both axes, two, or none for 1."""
    floating(data)
    has_rank("data", data, 4)
    height, width = per_axis("output_size", output_size * 2 if len(output_size) == 1 else output_size, 2, 1)
    return functional.adaptive_avg_pool2d(data, (height, width))
