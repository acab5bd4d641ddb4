"""Checks that many operators share. The caller of an operator puts its name in front of the message."""

import torch
from torch import Tensor

from mxops.gluon_compat._core.dtypes import dtype_name
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes


class OutOfRange(MXNetError, IndexError):
    """For the cases in which MXNet raises IndexError."""


class BadValue(MXNetError, ValueError):
    """For the cases in which MXNet raises ValueError."""


def same_dtype(first: Tensor, *others: Tensor | None) -> None:
    """MXNet does not promote."""
    dtype = first.dtype
    for other in others:
        if other is not None and other.dtype is not dtype:
            raise MXNetError(
                f"expected inputs of one dtype, got {dtype_name(dtype)} and {dtype_name(other.dtype)}"
            )


def same_shape(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.shape != first.shape:
            raise MXNetError(
                f"expected inputs of one shape, got {tuple(first.shape)} and {tuple(other.shape)}"
            )


def has_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise MXNetError(f"expected {name} of shape {tuple(shape)}, got {tuple(tensor.shape)}")


def has_rank(name: str, tensor: Tensor, *ranks: int) -> None:
    if tensor.dim() not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise MXNetError(f"expected {name} with {wanted} axes, got the shape {tuple(tensor.shape)}")


def floating(tensor: Tensor) -> None:
    if not tensor.is_floating_point():
        raise MXNetError(f"expected a floating-point input, got {dtype_name(tensor.dtype)}")


def has_values(tensor: Tensor) -> bool:
    """Not while shapes are inferred or a graph is traced, when checks of values are left out."""
    return not (tensor.is_meta or torch.compiler.is_compiling())


def wrap_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise MXNetError(f"expected an axis in [{-rank}, {rank - 1}], got {axis}")
    return axis % rank


def at_least_1d(result: Tensor) -> Tensor:
    """MXNet's operators give the shape (1,) where numpy's give ()."""
    return result if result.dim() or modes.numpy_shapes else result.reshape(1)


def always_1d(result: Tensor) -> Tensor:
    """For those that do so even under numpy's shapes."""
    return result if result.dim() else result.reshape(1)
