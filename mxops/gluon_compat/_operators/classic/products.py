"""Products of dense matrices and tensors."""

from typing import Literal

import torch
from torch import Tensor

from mxops.gluon_compat._operators.checks import floating, has_rank, same_dtype
from mxops.gluon_compat._operators.classic._product import matmul
from mxops.gluon_compat._operators.table import operator

_Storage = Literal[None, "csr", "default", "row_sparse"]


def _misfit(lhs: Tensor, rhs: Tensor) -> ValueError:
    return ValueError(f"cannot multiply the shapes {tuple(lhs.shape)} and {tuple(rhs.shape)}, as transposed")


@operator("dot", "_sparse_dot", needs_one_dtype=True)
def dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: _Storage = None,
) -> Tensor:
    """Sums over the last axis of `lhs` and the first of `rhs`. Transposing takes the other end."""
    same_dtype(lhs, rhs)
    floating(lhs)
    are_vectors = lhs.dim() == rhs.dim() == 1
    if are_vectors and (transpose_a or transpose_b):
        raise ValueError("two vectors cannot be transposed")
    if transpose_a:
        lhs = lhs.movedim(0, -1)
    if transpose_b:
        rhs = rhs.movedim(-1, 0)
    if lhs.shape[-1] != rhs.shape[0]:
        raise _misfit(lhs, rhs)
    if rhs.dim() > 2:
        return torch.tensordot(lhs, rhs, 1)
    return lhs.matmul(rhs).reshape(1) if are_vectors else matmul(lhs, rhs)


@operator("batch_dot", needs_one_dtype=True)
def batch_dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: _Storage = None,
) -> Tensor:
    """Multiplies the matrices in the last two axes. The other axes must match; `forward_stype` is for dot."""
    same_dtype(lhs, rhs)
    floating(lhs)
    if lhs.dim() < 3 or lhs.shape[:-2] != rhs.shape[:-2]:
        raise ValueError(
            f"expected two equal batches of matrices, got {tuple(lhs.shape)} and {tuple(rhs.shape)}"
        )
    if transpose_a:
        lhs = lhs.mT
    if transpose_b:
        rhs = rhs.mT
    if lhs.shape[-1] != rhs.shape[-2]:
        raise _misfit(lhs, rhs)
    return matmul(lhs, rhs)


@operator("khatri_rao", count_attribute="num_args")
def khatri_rao(*args: Tensor) -> Tensor:
    """The Kronecker products of the matrices' corresponding columns."""
    if not args:
        raise ValueError("expected at least one matrix")
    same_dtype(*args)
    for matrix in args:
        has_rank("a matrix", matrix, 2)
        if matrix.shape[1] != args[0].shape[1]:
            raise ValueError(f"expected {args[0].shape[1]} columns in every matrix, got {matrix.shape[1]}")
    product = args[0]
    for matrix in args[1:]:
        product = (product.unsqueeze(1) * matrix).flatten(0, 1)
    return product
