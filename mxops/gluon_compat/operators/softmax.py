"""Softmax and its kin."""

from collections.abc import Callable

import torch
from torch import Tensor

import mxops
from mxops.gluon_compat.operators._checks import floating, wrap_axis
from mxops.gluon_compat.operators._table import operator


def softmax_along(data: Tensor, axis: int) -> Tensor:
    return mxops.fast_softmax(data, axis) if data.is_cpu else data.softmax(axis)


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
        length = length.long().reshape(data.shape[:axis] + data.shape[axis + 1 :])
    result = kernel(wide, axis, temperature or 1.0, length)
    return result if dtype is None else result.to(dtype)


@operator("softmax", optional={"length": lambda attributes: bool(attributes["use_length"])})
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
    return _normalise(mxops.fast_softmax, data, length, axis, temperature, dtype)
