"""Functions of one array, element by element."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._operators.checks import floating, has_values
from mxops.gluon_compat._operators.classic._numbers import not_boolean
from mxops.gluon_compat._operators.table import operator

_Kernel = Callable[[Tensor], Tensor]

_FACTORIALS = torch.tensor([float(math.factorial(n)) for n in range(171)] + [math.inf], dtype=torch.float64)


class _CubeRoot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, data: Tensor) -> Tensor:
        root = data.double().abs().pow(1 / 3).copysign(data)
        if data.dtype is torch.float64:  # a step of Newton's method, since 1 / 3 is rounded
            root = root - ((root - data / root.square()) / 3).nan_to_num(0.0, 0.0, 0.0)
        root = root.to(data.dtype)
        ctx.save_for_backward(root)
        return root

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad / (3 * ctx.saved_tensors[0].square())


class _Gamma(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, data: Tensor) -> Tensor:
        x = data.double()
        whole = x.floor()
        size = x.lgamma().exp()
        between = torch.where((x < 0) & (whole % 2 == 1), -size, size)
        factorial = _FACTORIALS.to(x.device)[(whole - 1).nan_to_num().clamp(0, len(_FACTORIALS) - 1).long()]
        at_whole = torch.where(x > 0, factorial, torch.where(x == 0, 1 / x, math.nan))
        result = torch.where(x == whole, at_whole, between).to(data.dtype)
        ctx.save_for_backward(data, result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        data, result = ctx.saved_tensors
        return grad * result * data.digamma()


def _round_half_away(data: Tensor) -> Tensor:
    whole = data.trunc()
    return torch.where((data - whole).abs() >= 0.5, whole + data.sign(), whole)


def _round_half_down(data: Tensor) -> Tensor:
    below, above = data.floor(), data.ceil()
    return torch.where(data - below <= above - data, below, above)


def _exact(kernel: _Kernel) -> _Kernel:
    def function(data: Tensor) -> Tensor:
        not_boolean(data)
        return kernel(data)

    return function


def _real(kernel: _Kernel) -> _Kernel:
    """Integers get the real result, cut to their dtype."""

    def function(data: Tensor) -> Tensor:
        if data.is_floating_point():
            return kernel(data)
        not_boolean(data)
        return kernel(data.double()).to(data.dtype)

    return function


def _rounding(kernel: _Kernel) -> _Kernel:
    def function(data: Tensor) -> Tensor:
        not_boolean(data)
        return kernel(data.detach()) if data.is_floating_point() else data

    return function


def _relu(data: Tensor) -> Tensor:
    """As in MXNet, the gradient at NaN is NaN. Only on the CPU, where looking for one costs no wait."""
    result = data.relu()
    if result.requires_grad and result.is_cpu and has_values(result) and math.isnan(result.detach().sum()):
        return result * torch.ones_like(result).masked_fill_(result.isnan(), math.nan)
    return result


_FUNCTIONS = {
    "abs": _exact(torch.abs),
    "arccos": _real(torch.acos),
    "arccosh": _real(torch.acosh),
    "arcsin": _real(torch.asin),
    "arcsinh": _real(torch.asinh),
    "arctan": _real(torch.atan),
    "arctanh": _real(torch.atanh),
    "cbrt": _real(_CubeRoot.apply),
    "ceil": _rounding(torch.ceil),
    "cos": _real(torch.cos),
    "cosh": _real(torch.cosh),
    "degrees": _real(torch.rad2deg),
    "erf": _real(torch.erf),
    "erfinv": _real(torch.erfinv),
    "exp": _real(torch.exp),
    "expm1": _real(torch.expm1),
    "fix": _rounding(torch.trunc),
    "floor": _rounding(torch.floor),
    "gamma": _real(_Gamma.apply),
    "gammaln": _real(torch.lgamma),
    "log": _real(torch.log),
    "log10": _real(torch.log10),
    "log1p": _real(torch.log1p),
    "log2": _real(torch.log2),
    "logical_not": _exact(lambda data: data.logical_not().to(data.dtype)),
    "negative": _exact(torch.neg),
    "radians": _real(torch.deg2rad),
    "rcbrt": _real(lambda data: _CubeRoot.apply(data).reciprocal()),
    "reciprocal": _real(torch.reciprocal),
    "relu": _exact(_relu),
    "rint": _rounding(_round_half_down),
    "round": _rounding(_round_half_away),
    "rsqrt": _real(torch.rsqrt),
    "sigmoid": _real(torch.sigmoid),
    "sign": _exact(lambda data: data.detach().sign()),
    "sin": _real(torch.sin),
    "sinh": _real(torch.sinh),
    "softsign": _real(functional.softsign),
    "sqrt": _real(torch.sqrt),
    "square": _exact(torch.square),
    "tan": _real(torch.tan),
    "tanh": _real(torch.tanh),
    "trunc": _rounding(torch.trunc),
}
_NOT_IN_SPARSE = {"erf", "erfinv", "logical_not", "rcbrt", "reciprocal", "softsign"}

for _name, _function in _FUNCTIONS.items():
    operator(_name, *([] if _name in _NOT_IN_SPARSE else [f"_sparse_{_name}"]), keeps_shape=True)(_function)


@operator("hard_sigmoid")
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """`alpha * data + beta`, kept within [0, 1]."""
    floating(data)
    return functional.hardtanh(data * alpha + beta, 0.0, 1.0)


@operator("clip", "_sparse_clip", keeps_shape=True)
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    """The gradient passes at both bounds."""
    if a_min > a_max:
        return torch.where(data > a_max, a_max, torch.where(data.isnan(), data, a_min)).to(data.dtype)
    if data.is_floating_point():
        try:
            return data.clamp(a_min, a_max)
        except RuntimeError:  # a bound that the dtype cannot hold
            return data.double().clamp(a_min, a_max).to(data.dtype)
    not_boolean(data)
    limits = torch.iinfo(data.dtype)
    low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (a_min, a_max))
    return data.clamp(low, high)


@operator("smooth_l1")
def smooth_l1(data: Tensor, *, scalar: float = 1.0) -> Tensor:
    """`(scalar * x)² / 2` where `|x| < 1 / scalar²`, and `|x| - 0.5 / scalar²` elsewhere."""
    if not data.is_floating_point():
        return smooth_l1(data.double(), scalar=scalar).to(data.dtype)
    if scalar == 0:
        return data * 0
    zeros = data.new_zeros(()).expand_as(data)
    return functional.smooth_l1_loss(data, zeros, reduction="none", beta=scalar**-2)
