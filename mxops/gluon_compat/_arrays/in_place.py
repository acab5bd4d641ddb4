"""The operators that change an array: +=, -=, *=, /= and %=."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._arrays.array import Array
from mxops.gluon_compat._core.modes import modes

_FULL_FLOATS = (torch.float32, torch.float64)


def _in_place(arithmetic: str, kernel: Callable[[Tensor, Any], Tensor] | None) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if kernel and self.stype == "default" and not (modes.recording and self._origin):
            tensor, kind = self._tensor, type(other)
            if kind is float or kind is int:
                agrees, operand = tensor.dtype in _FULL_FLOATS, other
            elif kind is self._kind and not (modes.recording and other._origin):
                operand = other._tensor
                agrees = operand.dtype is tensor.dtype and tensor.dtype is not torch.bool
            else:
                agrees = False
            # torch refuses, before it writes, what does not fit, what overlaps, and the division of integers.
            if agrees:
                try:
                    kernel(tensor, operand)
                    return self
                except (RuntimeError, OverflowError):
                    pass
        return self._binary(arithmetic, other, out=self)

    return method


class InPlaceArithmetic(Array, is_mixin=True):
    """Runs torch's in-place kernel where it agrees with MXNet, and otherwise the operator with `out=`."""

    __slots__ = ()

    __iadd__ = _in_place("add", Tensor.add_)
    __isub__ = _in_place("sub", Tensor.sub_)
    __imul__ = _in_place("mul", Tensor.mul_)
    __itruediv__ = __idiv__ = _in_place("truediv", Tensor.div_)
    __imod__ = _in_place("mod", None)
