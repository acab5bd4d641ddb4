"""Operators whose results depend on where values lie: in an array, or in memory."""

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._core.dtypes import dtype_name
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.unstable import shares_memory
from mxops.gluon_compat._operators.checks import BadValue, has_rank, same_shape, wrap_axis
from mxops.gluon_compat._operators.table import Attributes, operator


@operator("_npx_nonzero", result_dtypes=torch.int64, shaped_by_values=["a"])
def nonzero(a: Tensor) -> Tensor:
    """A row of indices for each element that is not 0."""
    return torch.atleast_1d(a).nonzero()


def _unique_count(attributes: Attributes) -> int:
    return 1 + sum(attributes[f"return_{what}"] for what in ("index", "inverse", "counts"))


@operator(
    "_npi_unique",
    outputs=_unique_count,
    result_dtypes=lambda attributes, dtype: [dtype] + [torch.int64] * (_unique_count(attributes) - 1),
    shaped_by_values=["data"],
)
def unique(
    data: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> tuple[Tensor, ...]:
    data, axis = (data.reshape(-1), 0) if axis is None else (data, wrap_axis(axis, data.dim()))
    if data.dim() == 1:
        values, inverse, counts = data.detach().unique(True, True, True)
    else:  # torch's takes a step of Python's speed for each row, and refuses empty ones
        found = np.unique(data.numpy(force=True), False, True, True, axis)
        values, inverse, counts = (torch.as_tensor(part, device=data.device) for part in found)
    inverse, results = inverse.reshape(-1), [values]
    if return_index:
        places = torch.arange(len(inverse), device=data.device)
        results.append(counts.scatter_reduce(0, inverse, places, "amin", include_self=False))
    return (*results, *[inverse] * return_inverse, *[counts] * return_counts)


@operator(
    "_npi_bincount",
    optional={"weights": lambda attributes: attributes["has_weights"]},
    free_inputs=["data"],
    shaped_by_values=["data"],
)
def bincount(
    data: Tensor, weights: Tensor | None = None, *, minlength: int = 0, has_weights: bool = False
) -> Tensor:
    has_rank("data", data, 1)
    if data.is_floating_point() or data.dtype is torch.bool:
        raise MXNetError(f"expected integers, got {dtype_name(data.dtype)}")
    if weights is None:
        return data.bincount(minlength=minlength).to(data.dtype)
    same_shape(data, weights)
    return data.bincount(weights.detach().double(), minlength).to(weights.dtype)


@operator("_npi_share_memory", result_dtypes=torch.bool, free_inputs=["b"])
def share_memory(a: Tensor, b: Tensor) -> Tensor:
    start = max(a.data_ptr(), b.data_ptr())
    end = min(a.data_ptr() + a.nbytes, b.data_ptr() + b.nbytes)
    return a.new_full((), shares_memory(a, b) and start < end, dtype=torch.bool)


@operator("_npx_constraint_check", result_dtypes=torch.bool)
def constraint_check(x: Tensor, *, msg: str = "Constraint violated.") -> Tensor:
    """True if every element is. Otherwise it raises ValueError with `msg`."""
    holds = x.bool().all()
    if not holds.is_meta and not holds:
        raise BadValue(msg)
    return holds
