"""Gradients through integers, which MXNet has and torch does not.

A tensor of integers may have a shadow: floats of the same shape that stand for it in torch's graph. Casts,
and operators that only move values, pass shadows on. Every other operator ends the gradient, as torch does.
"""

import functools
from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor


def shadow_of(tensor: Tensor) -> Tensor:
    """What stands for a tensor in the graph, which is mostly the tensor itself."""
    if tensor.is_floating_point() or torch.compiler.is_compiling():
        return tensor
    return getattr(tensor, "shadow", tensor)


def as_leaf(tensor: Tensor) -> Tensor:
    """On the same memory, and with a gradient to come."""
    leaf = tensor.data
    if leaf.is_floating_point():
        return leaf.requires_grad_()
    # Only its shape matters, so it takes no memory.
    leaf.shadow = leaf.new_zeros((), dtype=torch.float64).expand(leaf.shape).requires_grad_()  # type: ignore[attr-defined]
    return leaf


class _FromIntegers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shadow: Tensor, values: Tensor, dtype: torch.dtype) -> Tensor:
        return values.to(dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.trunc(), None, None  # the gradient of integers is whole too


def cast(data: Tensor, dtype: torch.dtype) -> Tensor:
    if data.is_floating_point() and dtype.is_floating_point:
        return data.to(dtype)
    if dtype is torch.bool or not (shadow := shadow_of(data)).requires_grad or torch.compiler.is_compiling():
        return data.to(dtype)
    if dtype.is_floating_point:
        return _FromIntegers.apply(shadow, data, dtype)
    result = data.to(dtype, copy=True)
    result.shadow = shadow  # type: ignore[attr-defined]
    return result


def moved(move: Callable[[Tensor], Tensor], data: Tensor) -> Tensor:
    """For a function that only moves elements."""
    result = move(data)
    if (shadow := shadow_of(data)) is not data:
        result.shadow = move(shadow)  # type: ignore[attr-defined]
    return result


def kept(copy: Tensor, original: Tensor) -> Tensor:
    if (shadow := shadow_of(original)) is not original:
        copy.shadow = shadow  # type: ignore[attr-defined]
    return copy


def passed_on(move: Callable[..., Any], indices: Container[int]) -> Callable[..., Any]:
    """For an operator that only moves the elements of its inputs, but for those at `indices`."""

    @functools.wraps(move)
    def function(*inputs: Any, **attributes: Any) -> Any:
        result = move(*inputs, **attributes)
        parts: Any = (result,) if isinstance(result, Tensor) else result
        if parts[0].is_floating_point() or all(x is None or shadow_of(x) is x for x in inputs):
            return result
        shadows = [x if x is None or at in indices else shadow_of(x).double() for at, x in enumerate(inputs)]
        moved = move(*shadows, **attributes)
        for part, shadow in zip(parts, (moved,) if isinstance(moved, Tensor) else moved, strict=True):
            if not any(part is x for x in inputs):
                part.shadow = shadow
        return result

    return function
