"""Softmax and its kin."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

import mxops
from mxops.gluon_compat._operators.checks import (
    at_least_1d,
    floating,
    has_rank,
    has_shape,
    same_dtype,
    wrap_axis,
)
from mxops.gluon_compat._operators.table import operator


def softmax_along(data: Tensor, axis: int) -> Tensor:
    return mxops.fast_softmax(data, axis) if data.is_cpu else data.softmax(axis)


def _softmax(data: Tensor, axis: int, temperature: float, length: Tensor | None) -> Tensor:
    if data.is_cpu:
        return mxops.fast_softmax(data, axis, temperature, length)
    if temperature != 1:
        data = data / temperature
    if length is None:
        return data.softmax(axis)
    positions = torch.arange(data.shape[axis], device=data.device).reshape(-1, *[1] * (data.dim() - 1 - axis))
    beyond = positions >= length.unsqueeze(axis)
    return data.masked_fill(beyond, -torch.inf).softmax(axis).masked_fill(beyond, 0)


def _log_softmax(data: Tensor, axis: int, temperature: float, length: None) -> Tensor:
    if data.is_cpu:
        return mxops.fast_log_softmax(data, axis, temperature)
    return (data if temperature == 1 else data / temperature).log_softmax(axis)


def _normalise(
    kernel: Callable[..., Tensor],
    data: Tensor,
    length: Tensor | None,
    axis: int,
    temperature: float | None,
    dtype: torch.dtype | None,
) -> Tensor:
    floating(data)
    axis = wrap_axis(axis, data.dim())
    # The sum is taken in the wider of the two dtypes.
    wide = data if dtype is None else data.to(torch.promote_types(data.dtype, dtype))
    if temperature is not None and temperature <= 0:
        wide, temperature = wide / temperature, None
    if length is not None:
        rows = data.shape[:axis] + data.shape[axis + 1 :]
        if length.is_floating_point():
            raise ValueError("expected integers as length; convert it with astype('int32')")
        has_shape("length", length, rows or (1,))
        length = length.long().reshape(rows)
    result = kernel(wide, axis, temperature or 1.0, length)
    return result if dtype is None else result.to(dtype)


@operator(
    "softmax",
    integer_inputs=["length"],
    free_inputs=["length"],
    optional={"length": lambda attributes: bool(attributes["use_length"])},
)
def softmax(
    data: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: torch.dtype | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """With `use_length`, positions at or past each row's `length` give 0."""
    return _normalise(_softmax, data, length, axis, temperature, dtype)


def _without_length(use_length: bool | None) -> None:
    if use_length:
        raise ValueError("only softmax takes lengths, so use_length must be False")


@operator("log_softmax", keeps_shape=True)
def log_softmax(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: torch.dtype | None = None,
    use_length: bool | None = False,
) -> Tensor:
    _without_length(use_length)
    return _normalise(_log_softmax, data, None, axis, temperature, dtype)


@operator("softmin")
def softmin(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: torch.dtype | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """The softmax of `-data`."""
    _without_length(use_length)
    return _normalise(_softmax, -data, None, axis, temperature, dtype)


@operator("SoftmaxActivation", numbers_inputs=True)
def softmax_activation(data: Tensor, *, mode: Literal["channel", "instance"] = "instance") -> Tensor:
    """The softmax along the last axis, or in channel mode along axis 1."""
    floating(data)
    axis, rank = (-1, 2) if mode == "instance" else (1, 3)
    if data.dim() < rank:
        raise ValueError(f"expected at least {rank} axes in {mode} mode, got the shape {tuple(data.shape)}")
    return softmax_along(data, axis)


@operator("softmax_cross_entropy", shapes=lambda attributes, shape: {"label": shape[:1]})
def softmax_cross_entropy(data: Tensor, label: Tensor) -> Tensor:
    """The sum over the rows of `-log(softmax(data)[label])`. No row counts for more than `-log(1e-8)`."""
    floating(data)
    same_dtype(data, label)
    has_rank("data", data, 2)
    has_shape("label", label, (data.shape[0],))
    losses = -_log_softmax(data, 1, 1.0, None).gather(1, label.long().unsqueeze(1))
    capped = losses.detach().clamp_max(-math.log(1e-8))
    if losses.requires_grad:  # the cap leaves the gradient alone
        capped = capped + (losses - losses.detach()).nan_to_num()
    return at_least_1d(capped.sum())
