"""Operators that pass on their input's values or its shape, changing at most the dtype or the gradient."""

import torch
from torch import Tensor

from mxops.gluon_compat._operators import shadows
from mxops.gluon_compat._operators.checks import same_shape
from mxops.gluon_compat._operators.losses import as_loss
from mxops.gluon_compat._operators.table import operator

_MIXED_PRECISION = (torch.float16, torch.bfloat16, torch.float32)


@operator("_copy", "identity", only_moves=True, keeps_shape=True)
def identity(data: Tensor) -> Tensor:
    return data


@operator("_identity_with_attr_like_rhs", keeps_shape=True)
def identity_like(lhs: Tensor, rhs: Tensor) -> Tensor:
    same_shape(lhs, rhs)
    return lhs


@operator("BlockGrad", "stop_gradient", "_sparse_stop_gradient", keeps_shape=True)
def block_grad(data: Tensor) -> Tensor:
    """The same values, with no gradient."""
    return data.detach()


@operator("make_loss", "_sparse_make_loss", keeps_shape=True, outputs=("loss",), is_loss=True)
def make_loss(data: Tensor) -> Tensor:
    """The same values, with a gradient of ones whatever is done with them."""
    return as_loss(data, data.new_ones(())) if data.requires_grad else data


@operator("zeros_like", "_sparse_zeros_like", keeps_shape=True)
def zeros_like(data: Tensor) -> Tensor:
    return torch.zeros_like(data)


@operator("ones_like", keeps_shape=True)
def ones_like(data: Tensor) -> Tensor:
    return torch.ones_like(data)


@operator("Cast", "cast", keeps_shape=True)
def cast(data: Tensor, *, dtype: torch.dtype) -> Tensor:
    return shadows.cast(data, dtype)


@operator(
    "amp_cast",
    keeps_shape=True,
    result_dtypes=lambda attributes, data: [
        attributes["dtype"] if data in (None, *_MIXED_PRECISION) else data
    ],
)
def amp_cast(data: Tensor, *, dtype: torch.dtype) -> Tensor:
    """Casts float16, bfloat16 and float32, and leaves other dtypes alone."""
    return data.to(dtype) if data.dtype in _MIXED_PRECISION else data


@operator(
    "amp_multicast",
    promotes=True,
    outputs=lambda attributes: attributes["num_outputs"] if attributes["num_outputs"] > 1 else ["output"],
    variadic_names=lambda attributes: [f"data_{index}" for index in range(attributes["num_outputs"])],
)
def amp_multicast(*data: Tensor, num_outputs: int, cast_narrow: bool = False) -> tuple[Tensor, ...]:
    """`amp_cast` of each input to the widest of their dtypes, or to the narrowest."""
    if len(data) != num_outputs:
        raise ValueError(f"expected num_outputs={num_outputs} arrays, got {len(data)}")
    present = [dtype for dtype in _MIXED_PRECISION if any(item.dtype is dtype for item in data)]
    if not present:
        return data
    return tuple(amp_cast(item, dtype=present[0 if cast_narrow else -1]) for item in data)
