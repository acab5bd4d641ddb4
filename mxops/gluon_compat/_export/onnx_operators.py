"""ONNX for those of torch's operators that its exporter lacks or gets wrong."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import opset18

from mxops.gluon_compat._export.portable import suppression

op: Any = opset18  # its annotations refuse Python's numbers
aten = torch.ops.aten


def _stable_sort(x: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """TopK puts the lower index first among equals."""
    dim %= len(x.shape)
    return op.TopK(x, op.Shape(x, start=dim, end=dim + 1), axis=dim, largest=int(descending), sorted=1)


def _like(x: Any, *numbers: float) -> list[Any]:
    return [op.CastLike(op.Constant(value_float=float(number)), x) for number in numbers]


def _polynomial(x: Any, *coefficients: float) -> Any:
    """The highest power comes first."""
    return functools.reduce(lambda total, term: total * x + term, _like(x, *coefficients))


def _hypot(a: Any, b: Any) -> Any:
    (tiny,), a, b = _like(a, 1e-30), op.Abs(a), op.Abs(b)
    scale = op.Max(a, b, tiny)
    a, b = a / scale, b / scale
    return scale * op.Sqrt(a * a + b * b)


def _lgamma(x: Any) -> Any:
    """Stirling's series six steps further up, and the reflection formula below 0."""
    zero, half, one, six, pi, constant = _like(x, 0, 0.5, 1, 6, math.pi, math.log(2 * math.pi) / 2)
    positive = op.Where(op.Less(x, zero), one - x, x)
    far = positive + six
    series = _polynomial(one / (far * far), 1 / 1260, -1 / 360, 1 / 12) / far
    result = (far - half) * op.Log(far) - far + constant + series
    for step in _like(x, *range(6)):
        result = result - op.Log(positive + step)
    return op.Where(op.Less(x, zero), op.Log(pi / op.Abs(op.Sin(pi * (x - op.Floor(x))))) - result, result)


def _erfinv(x: Any) -> Any:
    """Winitzki's estimate, and Newton's steps from there."""
    one, two, a, b, slope = _like(x, 1, 2, 0.147, 2 / (math.pi * 0.147), 2 / math.sqrt(math.pi))
    log = op.Log((one - x) * (one + x))
    middle = b + log / two
    estimate = y = op.Sign(x) * op.Sqrt(op.Abs(op.Sqrt(middle * middle - log / a) - middle))
    for _ in range(2):
        y = y - (op.Erf(y) - x) / (slope * op.Exp(op.Neg(y * y)))
    return op.Where(op.Less(op.Abs(x), one), y, x * op.Abs(op.Where(op.IsNaN(estimate), log, estimate)))


def _extreme(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def translate(x: Any, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
        return reduce(x, list(dim) or None, keepdims=int(keepdim))

    return translate


def _on_floats(test: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def translate(x: Any) -> Any:
        return test(x if x.dtype.is_floating_point() else op.CastLike(x, op.Constant(value_float=0.0)))

    return translate


def _signbit(x: Any) -> Any:
    return op.Less(x, *_like(x, 0))


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.mxops_onnx.survivors.default: suppression.in_onnx,
    aten.amax.default: _extreme(op.ReduceMax),
    aten.amin.default: _extreme(op.ReduceMin),
    aten.erfinv.default: _erfinv,
    aten.hypot.default: _hypot,
    aten.isfinite.default: _on_floats(lambda x: op.Not(op.Or(op.IsInf(x), op.IsNaN(x)))),
    aten.isinf.default: _on_floats(op.IsInf),
    aten.isnan.default: _on_floats(op.IsNaN),
    aten.lgamma.default: _lgamma,
    aten.sort.stable: _stable_sort,
    torch.ops.prims.signbit.default: _signbit,
}
