"""Norms, decompositions and solvers. Inverses and determinants are the classic operators."""

import math
from typing import Literal

from torch import Tensor, linalg

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, same_dtype, wrap_axis
from mxops.gluon_compat._operators.table import operator

# The kinds of norm, as graphs number them.
FLATTENED, VECTOR, MATRIX, FROBENIUS, NUCLEAR = -2, -1, 0, 1, 2


@operator("_npi_norm")
def norm(
    data: Tensor, *, ord: float = 2, axis: Shape | None = None, keepdims: bool = False, flag: int = VECTOR
) -> Tensor:
    if not data.is_floating_point():
        return norm(data.double(), ord=ord, axis=axis, keepdims=keepdims, flag=flag).to(data.dtype)
    count = data.dim() if axis is None else len(axis)
    if flag in (FLATTENED, FROBENIUS) or (count < 2 and flag != NUCLEAR):
        return linalg.vector_norm(data, ord, axis, keepdims)
    if count != 2:
        raise MXNetError(f"expected one or two axes for this norm, got {count}")
    return linalg.matrix_norm(data, "nuc" if flag == NUCLEAR else ord, axis or (0, 1), keepdims)


def _matrices(data: Tensor, square: bool = True) -> Tensor:
    floating(data)
    if data.dim() < 2 or (square and data.shape[-1] != data.shape[-2]):
        raise MXNetError(f"expected {'square ' * square}matrices, got the shape {tuple(data.shape)}")
    return data


@operator("_npi_cholesky", keeps_shape=True)
def cholesky(A: Tensor) -> Tensor:
    return linalg.cholesky(_matrices(A))


@operator("_npi_svd", outputs=lambda _: 3)
def svd(A: Tensor) -> tuple[Tensor, ...]:
    """`A = u @ diag(s) @ v`. The element of each row of `v` that is largest in size is positive."""
    if _matrices(A, False).shape[-2] > A.shape[-1]:
        raise MXNetError(f"expected no more rows than columns, got the shape {tuple(A.shape)}")
    u, s, v = linalg.svd(A, full_matrices=False)
    if not v.numel():
        return u, s, v
    signs = v.detach().gather(-1, v.abs().argmax(-1, keepdim=True)).sign()
    return u * signs.mT, s, v * signs


def _real(values: Tensor) -> Tensor:
    if not values.is_meta and values.imag.any():
        raise MXNetError("the eigenvalues are complex, and MXNet has no complex dtype")
    return values.real


@operator("_npi_eig", outputs=lambda _: 2)
def eig(A: Tensor) -> tuple[Tensor, ...]:
    values, vectors = linalg.eig(_matrices(A).detach())
    return _real(values), vectors.real


@operator("_npi_eigvals")
def eigvals(A: Tensor) -> Tensor:
    return _real(linalg.eigvals(_matrices(A).detach()))


@operator("_npi_eigh", outputs=lambda _: 2)
def eigh(A: Tensor, *, UPLO: Literal["L", "U"] = "L") -> tuple[Tensor, ...]:
    return tuple(linalg.eigh(_matrices(A), UPLO))


@operator("_npi_eigvalsh")
def eigvalsh(A: Tensor, *, UPLO: Literal["L", "U"] = "L") -> Tensor:
    return linalg.eigvalsh(_matrices(A), UPLO)


@operator("_npi_pinv", free_inputs=["rcond"])
def pinv(A: Tensor, rcond: Tensor, *, hermitian: bool = False) -> Tensor:
    return linalg.pinv(_matrices(A, False), rtol=rcond.detach().to(A.dtype))


@operator("_npi_pinv_scalar_rcond")
def pinv_with_number(A: Tensor, *, rcond: float = 1e-15, hermitian: bool = False) -> Tensor:
    return pinv(A, A.new_full((), rcond))


@operator("_npi_solve", needs_one_dtype=True)
def solve(A: Tensor, B: Tensor) -> Tensor:
    """`B` holds vectors if it has one axis less than `A`, and otherwise matrices."""
    same_dtype(_matrices(A), B)
    return linalg.solve(A, B[..., None])[..., 0] if B.dim() == A.dim() - 1 else linalg.solve(A, B)


def _as_square(data: Tensor, size: int) -> Tensor:
    floating(data)
    if data.numel() != size * size:
        raise MXNetError(f"expected {size} x {size} elements, got the shape {tuple(data.shape)}")
    return data.reshape(size, size)


@operator("_npi_tensorinv")
def tensorinv(a: Tensor, *, ind: int = 2) -> Tensor:
    if ind <= 0:
        raise MXNetError(f"expected a positive ind, got {ind}")
    return linalg.inv(_as_square(a, math.prod(a.shape[ind:]))).reshape(a.shape[ind:] + a.shape[:ind])


@operator("_npi_tensorsolve", needs_one_dtype=True)
def tensorsolve(a: Tensor, b: Tensor, *, a_axes: Shape = ()) -> Tensor:
    last = [wrap_axis(axis, a.dim()) for axis in a_axes]
    a = a.permute([axis for axis in range(a.dim()) if axis not in last] + last)
    shape = a.shape[b.dim() :] if a.dim() > b.dim() else a.shape[b.dim() - a.dim() :]
    return solve(_as_square(a, b.numel()), b.reshape(-1)).reshape(shape)
