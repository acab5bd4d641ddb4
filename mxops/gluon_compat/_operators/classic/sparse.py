"""Operators for sparse arrays, as they act on dense values. ndarray/sparse has their sparse forms."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from mxops.gluon_compat._operators.checks import at_least_1d, has_rank, same_dtype, same_shape, wrap_axis
from mxops.gluon_compat._operators.classic.scalar import widened_dtypes
from mxops.gluon_compat._operators.table import OPERATORS, operator


@operator("cast_storage", "_sparse_cast_storage", keeps_shape=True)
def cast_storage(data: Tensor, *, stype: Literal["csr", "default", "row_sparse"]) -> Tensor:
    """A copy with another storage type."""
    if stype == "csr":
        has_rank("data", data, 2)
    return data


@operator("_sparse_retain", free_inputs=["indices"])
def retain(data: Tensor, indices: Tensor) -> Tensor:
    """Keeps these rows of a row_sparse array. The others become zero."""
    kept = torch.isin(torch.arange(len(data), device=data.device), indices.long())
    return data.masked_fill(~kept.view(-1, *[1] * (data.dim() - 1)), 0)


@operator("_scatter_elemwise_div")
def scatter_elemwise_div(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Divides only the rows that a row_sparse `lhs` stores."""
    return OPERATORS["elemwise_div"].function(lhs, rhs)


@operator("_scatter_plus_scalar", result_dtypes=partial(widened_dtypes, "_plus_scalar"))
def scatter_plus_scalar(data: Tensor, *, scalar: int | float = 1, is_int: bool = True) -> Tensor:
    """Adds only to the values that are stored."""
    return OPERATORS["_plus_scalar"].function(data, scalar=scalar, is_int=is_int)


@operator("_scatter_minus_scalar", result_dtypes=partial(widened_dtypes, "_minus_scalar"))
def scatter_minus_scalar(data: Tensor, *, scalar: int | float = 1, is_int: bool = True) -> Tensor:
    """Subtracts only from the values that are stored."""
    return OPERATORS["_minus_scalar"].function(data, scalar=scalar, is_int=is_int)


@operator("_contrib_getnnz", result_dtypes=torch.int64)
def getnnz(data: Tensor, *, axis: int | None = None) -> Tensor:
    """The number of entries that a csr array stores, in all or along an axis."""
    has_rank("data", data, 2)
    return at_least_1d(data.ne(0).sum(None if axis is None else wrap_axis(axis, 2)))


def check_edges(u: Tensor, v: Tensor) -> None:
    has_rank("u", u, 1)
    same_shape(u, v)
    same_dtype(u, v)


@operator("_contrib_edge_id")
def edge_id(data: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """The entries of a csr array at the rows `u` and columns `v`, with -1 where it stores none."""
    has_rank("data", data, 2)
    check_edges(u, v)
    found = data.detach()[u.long(), v.long()]
    return found.masked_fill(found == 0, -1)
