"""Functions of single elements in ONNX, right also near 0, far from it, and at infinity and NaN."""

import functools
import math
from typing import Any

import numpy as np
from onnxscript import ir, opset18

op: Any = opset18  # its annotations refuse Python's numbers


def like(x: Any, *numbers: float) -> list[Any]:
    return [op.CastLike(op.Constant(value=ir.tensor(np.array(number, np.float64))), x) for number in numbers]


def _polynomial(x: Any, *coefficients: float) -> Any:
    """The highest power comes first."""
    return functools.reduce(lambda total, term: total * x + term, like(x, *coefficients))


def is_infinite(x: Any) -> Any:
    return op.Equal(op.Abs(x), *like(x, math.inf))


def signbit(x: Any) -> Any:
    zero, one = like(x, 0, 1)
    return op.Or(op.Less(x, zero), op.Less(one / x, zero))


def sign(x: Any) -> Any:
    """ONNX Runtime's own is NaN at NaN, and torch's is 0."""
    return op.Where(op.IsNaN(x), *like(x, 0), op.Sign(x))


def copysign(size: Any, x: Any) -> Any:
    return op.Abs(size) * op.Where(signbit(x), *like(x, -1, 1))


def log1p(x: Any) -> Any:
    """The quotient makes up for what rounding took from `1 + x`."""
    (one,) = like(x, 1)
    total = one + x
    return op.Where(
        op.Or(op.Equal(total, one), op.Equal(x, *like(x, math.inf))), x, op.Log(total) * (x / (total - one))
    )


def expm1(x: Any) -> Any:
    """The quotient makes up for what rounding took from `exp(x)`."""
    power, (one,) = op.Exp(x), like(x, 1)
    near = op.Where(op.Equal(power, one), x, (power - one) * (x / op.Log(power)))
    return op.Where(op.Less(op.Abs(x), one), near, power - one)


def sigmoid(x: Any) -> Any:
    """ONNX Runtime's own is 0 below -18."""
    return op.Reciprocal(op.Add(op.Exp(op.Neg(x)), *like(x, 1)))


def softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    slope, bound = like(x, beta, threshold)
    return op.Where(op.Greater(x * slope, bound), x, log1p(op.Exp(x * slope)) / slope)


def elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    zero, depth, outer, inner = like(x, 0, alpha, scale, input_scale)
    return op.Where(op.Greater(x, zero), x, depth * expm1(x * inner)) * outer


def selu(x: Any) -> Any:
    return elu(x, 1.6732632423543772, 1.0507009873554805)


def hypot(a: Any, b: Any) -> Any:
    (one, infinity), a, b = like(a, 1, math.inf), op.Abs(a), op.Abs(b)
    large = op.Max(a, b)
    ratio = op.Where(op.Equal(a, b), one, op.Min(a, b) / large)
    return op.Where(op.Or(is_infinite(a), is_infinite(b)), infinity, large * op.Sqrt(one + ratio * ratio))


def atan2(y: Any, x: Any) -> Any:
    (pi,) = like(y, math.pi)
    up, across = op.Abs(y), op.Abs(x)
    angle = op.Atan(op.Where(op.Equal(up, across), op.Sign(up), up / across))
    return copysign(op.Where(signbit(x), pi - angle, angle), y)


def remainder(a: Any, b: Any) -> Any:
    """Has the sign of `b`. `a - b * floor(a / b)` loses all digits for a large quotient."""
    rest, (zero,) = op.Mod(a, b, fmod=1), like(a, 0)
    return op.Where(op.Less(op.Sign(rest) * op.Sign(b), zero), rest + b, rest)


def lgamma(x: Any) -> Any:
    """Stirling's series six steps further up, and the reflection formula below 0.

    Near 1 and 2 its terms cancel, so they are in float64.
    """
    narrow, x = x, op.Cast(x, to=ir.DataType.DOUBLE)
    zero, half, one, two, six, pi, constant = like(x, 0, 0.5, 1, 2, 6, math.pi, math.log(2 * math.pi) / 2)
    positive = op.Where(op.Less(x, zero), one - x, x)
    far = positive + six
    series = _polynomial(one / (far * far), 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12) / far
    result = (far - half) * op.Log(far) - far + constant + series
    for step in like(x, *range(6)):
        result = result - op.Log(positive + step)
    reflected = op.Log(pi / op.Abs(op.Sin(pi * (x - op.Round(x))))) - result
    result = op.Where(is_infinite(x), op.Abs(x), op.Where(op.Less(x, zero), reflected, result))
    return op.CastLike(op.Where(op.Or(op.Equal(x, one), op.Equal(x, two)), zero, result), narrow)


def erfinv(x: Any) -> Any:
    """Winitzki's estimate, and Newton's steps from there."""
    one, two, a, b, slope = like(x, 1, 2, 0.147, 2 / (math.pi * 0.147), 2 / math.sqrt(math.pi))
    log = op.Log((one - x) * (one + x))
    middle = b + log / two
    y = op.Sign(x) * op.Sqrt(op.Abs(op.Sqrt(middle * middle - log / a) - middle))
    y = op.Where(op.Less(op.Abs(x), *like(x, 0.1)), x / slope, y)
    for _ in range(2):
        y = y - (op.Erf(y) - x) / (slope * op.Exp(op.Neg(y * y)))
    return op.Where(op.Less(op.Abs(x), one), y, op.Neg(x * log))
