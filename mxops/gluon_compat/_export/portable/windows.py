"""Pooling and resizing, for images of any size."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._export.portable.table import Options, form
from mxops.gluon_compat._operators.classic._windows import is_channels_last, per_axis
from mxops.gluon_compat._operators.classic.pooling import padded, root
from mxops.ops._formulas import widened


def _windows(o: Options, data: Tensor, kind: str) -> Tensor:
    """Rounding the number of windows up is rounding it down after a stride, less 1, of padding."""
    rank, kernel = data.dim() - 2, o.kernel
    stride, pad = per_axis("stride", o.stride, rank, 1), per_axis("pad", o.pad if any(o.pad) else (), rank, 0)
    extra = {"valid": [0] * rank, "full": [s - 1 for s in stride], "same": [k - 1 for k in kernel]}[
        o.pooling_convention
    ]
    pool = getattr(functional, f"{'max' if kind == 'max' else 'avg'}_pool{rank}d")
    if kind == "max" and o.for_onnx:  # MXNet skips NaN, where ONNX Runtime forgets what came before it
        data = data.masked_fill(data.isnan(), -torch.inf)
    counts_pad = o.count_include_pad is not False
    if not any(extra) and kind != "sum" and all(2 * p <= k for p, k in zip(pad, kernel, strict=True)):
        return pool(data, kernel, stride, pad, **{} if kind == "max" else {"count_include_pad": counts_pad})
    if kind == "max":
        return pool(padded(data, pad, extra, torch.finfo(data.dtype).min), kernel, stride)
    sums = pool(padded(data, pad, extra), kernel, stride) * math.prod(kernel)
    if kind == "sum":
        return sums
    counted = padded(padded(torch.ones_like(data[:1, :1]), pad, [0] * rank, counts_pad), (0,) * rank, extra)
    return sums / (pool(counted, kernel, stride) * math.prod(kernel)).round().clamp(min=1)


@form("Pooling")
def pooling(o: Options, data: Tensor) -> Tensor:
    last, degree = is_channels_last(o.layout, data.dim() - 2), o.p_value if o.pool_type == "lp" else 1
    values, kind = data.movedim(-1, 1) if last else data, "sum" if o.pool_type == "lp" else o.pool_type
    values = values if kind == "max" and not o.global_pool else widened(values)
    values = values**degree if degree > 1 else values
    if o.global_pool:
        result = getattr(torch, {"max": "amax", "avg": "mean", "sum": "sum"}[kind])(
            values, tuple(range(2, data.dim())), True
        )
    else:
        result = _windows(o, values, kind)
    result = (root(result, degree) if degree > 1 else result).to(data.dtype)
    return result.movedim(1, -1) if last else result


@form("Pooling_v1")
def pooling_v1(o: Options, data: Tensor) -> Tensor:
    if o.global_pool:
        return pooling(type(o)(**vars(o), layout=None), data)
    kind, data = "max" if o.pool_type == "max" else "sum", padded(data, per_axis("pad", o.pad, 2, 0), [0, 0])
    unpadded = type(o)(**vars(o) | {"pad": (), "count_include_pad": None})
    result = _windows(unpadded, widened(data), kind)
    if kind == "max" and o.for_onnx:  # only the newer Pooling skips NaN
        result = result.masked_fill(_windows(unpadded, data.isnan().float(), kind) > 0, torch.nan)
    return (result / math.prod(o.kernel) if o.pool_type == "avg" else result).to(data.dtype)


def _averaged(data: Tensor, axis: int, count: int) -> Tensor:
    """Each bin reads only its own pixels: in a product with weights of 0, one NaN would reach all bins."""
    size, bins = data.shape[axis], torch.arange(count, device=data.device)[:, None]
    starts, ends = bins * size // count, ((bins + 1) * size + count - 1) // count
    places = starts + torch.arange(size // count + 2, device=data.device)
    pixels = data.movedim(axis, -1)[..., places.minimum(ends - 1)].where(places < ends, 0)
    return (pixels.sum(-1) / (ends - starts)[:, 0]).movedim(-1, axis)


@form("_contrib_AdaptiveAvgPooling2D")
def adaptive_pooling(o: Options, data: Tensor) -> Tensor:
    height, width = (*o.output_size, *o.output_size, 1, 1)[:2]
    if height == width == 1:
        return widened(data).mean((2, 3), True).to(data.dtype)
    return _averaged(_averaged(widened(data), 3, width), 2, height).to(data.dtype)
