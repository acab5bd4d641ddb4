"""Arithmetic on tensors of one dtype, with MXNet's results for integers and its gradients at ties.

Either operand of the kernels may also be a Python number that suits the other's dtype.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError

Kernel = Callable[[Any, Any], Tensor]


def not_boolean(data: Tensor) -> None:
    if data.dtype is torch.bool:
        raise MXNetError("expected numbers, got the dtype bool; convert the input with astype")


def _tensors(lhs: Any, rhs: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(lhs, Tensor):
        return rhs.new_full((), lhs), rhs
    return lhs, rhs if isinstance(rhs, Tensor) else lhs.new_full((), rhs)


def divide_integers(lhs: Any, rhs: Any) -> Tensor:
    return torch.div(lhs, rhs, rounding_mode="trunc")


def power_of_integers(lhs: Any, rhs: Any) -> Tensor:
    return torch.pow(*_tensors(lhs, rhs))  # which, unlike with a number, allows negative exponents


def modulo(lhs: Any, rhs: Any) -> Tensor:
    """Has the sign of `rhs`, and is 0 where that is 0."""
    if not isinstance(rhs, Tensor) and rhs != 0:
        return torch.remainder(lhs, rhs)
    lhs, rhs = _tensors(lhs, rhs)
    undefined = rhs == 0
    return torch.remainder(lhs, rhs.masked_fill(undefined, 1)).masked_fill(undefined, 0)


def hypot(lhs: Any, rhs: Any) -> Tensor:
    lhs, rhs = _tensors(lhs, rhs)
    if lhs.is_floating_point():
        return torch.hypot(lhs, rhs)
    return torch.hypot(lhs.double(), rhs.double()).to(lhs.dtype)


def _bounding(clamp: Kernel) -> Kernel:
    def kernel(lhs: Tensor, rhs: Any) -> Tensor:
        try:
            return clamp(lhs, rhs)
        except RuntimeError:
            if isinstance(rhs, Tensor):
                raise
            return clamp(lhs.double(), rhs).to(lhs.dtype)  # a number that the dtype cannot hold

    return kernel


# At a tie these give all of the gradient to lhs, where torch's maximum and minimum would share it.
maximum, minimum = _bounding(torch.clamp_min), _bounding(torch.clamp_max)


def _in_own_dtype(test: Kernel) -> Kernel:
    return lambda lhs, rhs: test(lhs, rhs).to(lhs.dtype)


def _logical(test: Kernel) -> Kernel:
    return lambda lhs, rhs: test(*_tensors(lhs, rhs)).to(lhs.dtype)


TESTS = {
    "equal": _in_own_dtype(torch.eq),
    "not_equal": _in_own_dtype(torch.ne),
    "greater": _in_own_dtype(torch.gt),
    "greater_equal": _in_own_dtype(torch.ge),
    "lesser": _in_own_dtype(torch.lt),
    "lesser_equal": _in_own_dtype(torch.le),
    "logical_and": _logical(torch.logical_and),
    "logical_or": _logical(torch.logical_or),
    "logical_xor": _logical(torch.logical_xor),
}
