"""Products and sums of sparse matrices, with dense results."""

from functools import partial

import torch
from torch import Tensor

from mxops.ops._formulas import formula, widened
from mxops.ops._registration import (
    BatchInfo,
    InDims,
    autocast_like_mm,
    check_float,
    compiling,
    map_over_batch,
    native,
    ops,
    scripting,
)

__all__ = ["csr_dot", "csr_mean", "csr_sum", "sparse_dot", "sparse_mean", "sparse_sum"]


def sparse_dot(a: Tensor, b: Tensor, transpose_a: bool = False) -> Tensor:
    """`a @ b` or `a.T @ b`, for a CSR, CSC or COO matrix `a` and a dense matrix or vector `b`."""
    if scripting() or compiling():
        return ops.sparse_dot(a, b, transpose_a)
    return native.sparse_dot(a, b, transpose_a)


def sparse_sum(a: Tensor, dim: int) -> Tensor:
    """The sums of a sparse matrix along `dim`."""
    if scripting() or compiling():
        return ops.sparse_sum(a, dim)
    return native.sparse_sum(a, dim)


def sparse_mean(a: Tensor, dim: int) -> Tensor:
    """The means of a sparse matrix along `dim`. Entries that are not stored count, as zeros."""
    if scripting() or compiling():
        return ops.sparse_mean(a, dim)
    return native.sparse_mean(a, dim)


def csr_dot(
    crow: Tensor, col: Tensor, values: Tensor, columns: int, b: Tensor, transpose_a: bool = False
) -> Tensor:
    """`sparse_dot` on the parts of a CSR matrix, for torch.compile, torch.export and torch.func."""
    return ops.csr_dot(crow, col, values, columns, b, transpose_a)


def csr_sum(crow: Tensor, col: Tensor, values: Tensor, columns: int, dim: int) -> Tensor:
    """`sparse_sum` on the parts of a CSR matrix."""
    return ops.csr_sum(crow, col, values, columns, dim)


def csr_mean(crow: Tensor, col: Tensor, values: Tensor, columns: int, dim: int) -> Tensor:
    """`sparse_mean` on the parts of a CSR matrix."""
    return ops.csr_mean(crow, col, values, columns, dim)


def _entry_rows(crow: Tensor, col: Tensor) -> Tensor:
    ends = crow[1:].long()
    return ends.new_zeros(col.size(0) + 1).scatter_add(0, ends, torch.ones_like(ends)).cumsum(0)[:-1]


@formula("csr_dot")
def _dot_formula(
    crow: Tensor, col: Tensor, values: Tensor, columns: int, b: Tensor, transpose_a: bool = False
) -> Tensor:
    row, col = _entry_rows(crow, col), col.long()
    source, target = (row, col) if transpose_a else (col, row)
    as_column = (-1, *[1] * (b.dim() - 1))
    terms = widened(b).index_select(0, source) * widened(values).view(as_column)
    sums = terms.new_zeros(columns if transpose_a else crow.size(0) - 1, *b.shape[1:])
    return sums.scatter_add(0, target.view(as_column).expand_as(terms), terms).to(b.dtype)


def _reduce_formula(mean: bool, crow: Tensor, col: Tensor, values: Tensor, columns: int, dim: int) -> Tensor:
    count = columns if dim % 2 else crow.size(0) - 1
    sums = _dot_formula(crow, col, values, columns, widened(values).new_ones(count), dim % 2 == 0)
    return (sums / count if mean else sums).to(values.dtype)


formula("csr_sum")(partial(_reduce_formula, False))
formula("csr_mean")(partial(_reduce_formula, True))


@formula("_csr_sampled_dot")
def _sampled_formula(crow: Tensor, col: Tensor, left: Tensor, right: Tensor) -> Tensor:
    terms = widened(left).index_select(0, _entry_rows(crow, col)) * right.index_select(0, col)
    return (terms.sum(1) if left.dim() == 2 else terms).to(left.dtype)


@formula("_csr_extreme")
def _extreme_formula(
    crow: Tensor, col: Tensor, values: Tensor, b: Tensor, largest: bool, keeps_winners: bool
) -> tuple[Tensor, Tensor]:
    terms = widened(b).index_select(0, col) * values.unsqueeze(1)
    row = _entry_rows(crow, col).unsqueeze(1).expand_as(terms)
    extremes = terms.new_zeros(crow.size(0) - 1, b.size(1))
    extremes.scatter_reduce_(0, row, terms, "amax" if largest else "amin", include_self=False)
    if not keeps_winners:
        return extremes.to(b.dtype), col.new_empty(0)
    entry = torch.arange(len(col), dtype=col.dtype, device=col.device).unsqueeze(1)
    winners = entry.where((terms == extremes.gather(0, row)) | terms.isnan(), len(col))
    return extremes.to(b.dtype), col.new_full(extremes.shape, len(col)).scatter_reduce(
        0, row, winners, "amin"
    )


@torch.library.register_fake("mxops::csr_dot")
def _fake(
    crow: Tensor, col: Tensor, values: Tensor, columns: int, b: Tensor, transpose_a: bool = False
) -> Tensor:
    check_float("csr_dot", "b", b)
    return b.new_empty((columns if transpose_a else crow.shape[0] - 1, *b.shape[1:]))


@torch.library.register_fake("mxops::_csr_sampled_dot")
def _sampled_fake(crow: Tensor, col: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(col.shape)


@torch.library.register_vmap("mxops::csr_dot")
def _vmap(
    info: BatchInfo,
    in_dims: InDims,
    crow: Tensor,
    col: Tensor,
    values: Tensor,
    columns: int,
    b: Tensor,
    transpose_a: bool = False,
) -> tuple[Tensor, int]:
    if in_dims[4] is None or any(dim is not None for dim in in_dims[:3]):
        return map_over_batch(ops.csr_dot, info, in_dims, crow, col, values, columns, b, transpose_a)
    # With one matrix for all samples, the batch is just more columns of b.
    b = b.movedim(in_dims[4], 1)
    return ops.csr_dot(crow, col, values, columns, b.flatten(1), transpose_a).unflatten(1, b.shape[1:]), 1


@torch.library.register_vmap("mxops::_csr_sampled_dot")
def _sampled_vmap(info: BatchInfo, in_dims: InDims, *tensors: Tensor) -> tuple[Tensor, int]:
    return map_over_batch(ops._csr_sampled_dot, info, in_dims, *tensors)


autocast_like_mm("csr_dot", 2, 4)
