"""ONNX for those of torch's operators that its exporter lacks or gets wrong."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import ir

from mxops.gluon_compat._export import onnx_functions as functions
from mxops.gluon_compat._export.onnx_functions import like, op
from mxops.gluon_compat._export.portable import recurrence, suppression

aten = torch.ops.aten
_Translation = Callable[..., Any]


def _widened(x: Any) -> Any:
    return x if x.dtype == ir.DataType.DOUBLE else op.Cast(x, to=ir.DataType.FLOAT)


def _unary(function: _Translation) -> _Translation:
    return lambda x: op.CastLike(function(_widened(x)), x)


def _binary(function: _Translation) -> _Translation:
    return lambda a, b: op.CastLike(function(_widened(a), _widened(b)), a)


def _elu(x: Any, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Any:
    return op.CastLike(functions.elu(_widened(x), alpha, scale, input_scale), x)


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    return op.CastLike(functions.softplus(_widened(x), beta, threshold), x)


def _tensor(value: Any, x: Any) -> Any:
    return (
        op.CastLike(value, x) if isinstance(value, ir.Value) else op.Constant(value=ir.tensor(value, x.dtype))
    )


def _remainder(a: Any, b: Any) -> Any:
    if not a.dtype.is_floating_point():
        return op.Mod(a, _tensor(b, a))
    wide = _widened(a)
    return op.CastLike(functions.remainder(wide, op.CastLike(_tensor(b, a), wide)), a)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    """torch's exporter takes integers through float32."""
    b = _tensor(b, a)
    if not a.dtype.is_floating_point():
        return op.Div(op.Sub(a, op.Mod(a, b)) if rounding_mode == "floor" else a, b)
    quotient = op.Div(a, b)
    if rounding_mode == "trunc":
        return op.Floor(op.Abs(quotient)) * op.Sign(quotient)
    return op.Floor(quotient) if rounding_mode else quotient


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """A bound that Clip is not given is the largest finite number."""
    if x.dtype.is_floating_point():
        min, max = -math.inf if min is None else min, math.inf if max is None else max
    return op.Clip(x, *(bound if bound is None else _tensor(bound, x) for bound in (min, max)))


def _keys(x: Any, nan: float = math.inf) -> Any:
    """In the order of `x`, with NaN beyond one of the infinities. ONNX gives it no place."""
    if not x.dtype.is_floating_point():
        return x
    wide = op.Cast(x, to=ir.DataType.DOUBLE)
    outside, lowest, highest = like(wide, nan, -sys.float_info.max, sys.float_info.max)
    return op.Where(op.IsNaN(x), outside, op.Clip(wide, lowest, highest))


def _stable_sort(x: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """TopK puts the lower index first among equals."""
    dim %= len(x.shape)
    _, order = op.TopK(
        _keys(x), op.Shape(x, start=dim, end=dim + 1), axis=dim, largest=int(descending), sorted=1
    )
    return op.GatherElements(x, order, axis=dim), order


def _position(find: _Translation, nan: float) -> _Translation:
    def translate(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None and len(x.shape):
            return find(_keys(x, nan), axis=dim, keepdims=int(keepdim))
        place = find(op.Reshape(_keys(x, nan), [-1]), keepdims=0)
        return op.Reshape(place, [1] * len(x.shape)) if keepdim and len(x.shape) else place

    return translate


def _extreme(reduce: _Translation) -> _Translation:
    def translate(x: Any, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
        axes = list(dim) or None
        result = reduce(x, axes, keepdims=int(keepdim))
        if not x.dtype.is_floating_point():
            return result
        # ONNX Runtime skips some NaNs. A sum of magnitudes is NaN only if one of them is.
        total = op.ReduceL1(x, axes, keepdims=int(keepdim))
        return op.Where(op.IsNaN(total), total, result)

    return translate


def _extreme_and_position(reduce: _Translation, find: _Translation, nan: float) -> _Translation:
    def translate(x: Any, dim: int, keepdim: bool = False) -> Any:
        return _extreme(reduce)(x, [dim], keepdim), _position(find, nan)(x, dim, keepdim)

    return translate


def _sign(x: Any) -> Any:
    return _unary(functions.sign)(x) if x.dtype.is_floating_point() else op.Sign(x)


def _diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """torch's exporter multiplies by a mask, so that one NaN reaches its whole column."""
    rank = len(x.shape)
    pair = [dim1 % rank, dim2 % rank]
    others = [axis for axis in range(rank) if axis not in pair]
    rows, columns = (op.Gather(op.Shape(x), axis) for axis in pair)
    top, left = max(-offset, 0), max(offset, 0)
    steps = op.Range(0, op.Min(op.Sub(rows, top), op.Sub(columns, left)), 1)
    places = op.Add(op.Mul(op.Add(steps, top), columns), op.Add(steps, left))
    flat = op.Reshape(op.Transpose(x, perm=others + pair), [0] * len(others) + [-1])
    return op.Gather(flat, places, axis=-1)


def _grid_sample(x: Any, grid: Any, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Any:
    """ONNX Runtime wraps round at places that an integer cannot hold. Beyond 3, all lie outside the image."""
    assert (interpolation_mode, padding_mode) == (0, 0)  # bilinear, with zeros outside
    near = op.Clip(grid, *like(grid, -3, 3))
    nan_or_zero = op.Unsqueeze(op.ReduceSum(op.Sub(grid, grid), [3], keepdims=0), [1])
    return op.GridSample(x, near, align_corners=int(align_corners)) + nan_or_zero


def _test(test: _Translation) -> _Translation:
    return lambda x: test(_widened(x))


TRANSLATIONS: dict[Any, _Translation] = {
    torch.ops.mxops_onnx.survivors.default: suppression.in_onnx,
    torch.ops.mxops_onnx.recurrence.default: recurrence.in_onnx,
    aten.amax.default: _extreme(op.ReduceMax),
    aten.amin.default: _extreme(op.ReduceMin),
    aten.argmax.default: _position(op.ArgMax, math.inf),
    aten.argmin.default: _position(op.ArgMin, -math.inf),
    aten.atan2.default: _binary(functions.atan2),
    aten.clamp.default: _clamp,
    aten.clamp_max.default: lambda x, max: _clamp(x, None, max),
    aten.clamp_max.Tensor: lambda x, max: op.Min(x, max),
    aten.clamp_min.default: lambda x, min: _clamp(x, min),
    aten.clamp_min.Tensor: lambda x, min: op.Max(x, min),
    aten.copysign.Tensor: _binary(functions.copysign),
    aten.diagonal.default: _diagonal,
    aten.diagonal_copy.default: _diagonal,
    aten.div.Scalar_mode: _divide,
    aten.div.Tensor_mode: _divide,
    aten.elu.default: _elu,
    aten.erfinv.default: _unary(functions.erfinv),
    aten.expm1.default: _unary(functions.expm1),
    aten.grid_sampler.default: _grid_sample,
    aten.grid_sampler_2d.default: _grid_sample,
    aten.hypot.default: _binary(functions.hypot),
    aten.isfinite.default: _test(lambda x: op.Less(op.Abs(x), *like(x, math.inf))),
    aten.isinf.default: _test(functions.is_infinite),
    aten.isnan.default: _test(op.IsNaN),
    aten.lgamma.default: _unary(functions.lgamma),
    aten.log1p.default: _unary(functions.log1p),
    aten.max.default: lambda x: _extreme(op.ReduceMax)(x),
    aten.max.dim: _extreme_and_position(op.ReduceMax, op.ArgMax, math.inf),
    aten.min.dim: _extreme_and_position(op.ReduceMin, op.ArgMin, -math.inf),
    aten.min.default: lambda x: _extreme(op.ReduceMin)(x),
    aten.remainder.Scalar: _remainder,
    aten.remainder.Tensor: _remainder,
    aten.selu.default: _unary(functions.selu),
    aten.sigmoid.default: _unary(functions.sigmoid),
    aten.sign.default: _sign,
    aten.softplus.default: _softplus,
    aten.sort.stable: _stable_sort,
    torch.ops.prims.signbit.default: _test(functions.signbit),
}
