"""Linear algebra. The last two axes hold matrices, and any before them are a batch."""

import math
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._operators.attributes import parser_for
from mxops.gluon_compat._operators.checks import (
    always_1d,
    at_least_1d,
    floating,
    has_shape,
    same_dtype,
    wrap_axis,
)
from mxops.gluon_compat._operators.table import operator


def _linalg(name: str, **rules: Any) -> Any:
    return operator(f"_linalg_{name}", f"linalg_{name}", **rules)


def _two(attributes: object) -> int:
    return 2


def _matrices(first: Tensor, *others: Tensor) -> None:
    floating(first)
    same_dtype(first, *others)
    for tensor in (first, *others):
        if tensor.dim() < 2 or tensor.shape[:-2] != first.shape[:-2]:
            shapes = " and ".join(str(tuple(item.shape)) for item in (first, *others))
            raise ValueError(f"expected matrices, or equal batches of them, got {shapes}")


def _square(first: Tensor, *others: Tensor) -> None:
    _matrices(first, *others)
    if first.shape[-1] != first.shape[-2]:
        raise ValueError(f"expected square matrices, got the shape {tuple(first.shape)}")


def _for_lapack(tensor: Tensor) -> Tensor:
    """LAPACK has no half types."""
    return tensor.float() if tensor.element_size() < 4 else tensor


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    return tensor if factor == 1 else tensor * factor


def _triangle(A: Tensor, lower: bool, transpose: bool = False) -> Tensor:
    triangle = A.tril() if lower else A.triu()
    return triangle.mT if transpose else triangle


@_linalg("gemm2")
def gemm2(
    A: Tensor,
    B: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    axis: int = -2,
) -> Tensor:
    """`alpha * A @ B`, with the rows along `axis`."""
    rows = wrap_axis(axis, A.dim())
    if rows == A.dim() - 1:
        raise ValueError(f"expected an axis for the rows other than the last, got {axis}")
    A, B = A.movedim(rows, -2), B.movedim(rows, -2)
    _matrices(A, B)
    product = (A.mT if transpose_a else A) @ (B.mT if transpose_b else B)
    return _scaled(product, alpha).movedim(-2, rows)


@_linalg("gemm")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Tensor:
    """`alpha * A @ B + beta * C`, with the rows along `axis`."""
    product = gemm2(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    same_dtype(A, C)
    has_shape("C", C, product.shape)
    return product.add(C, alpha=beta) if beta else product


@_linalg("syrk")
def syrk(A: Tensor, *, transpose: bool = False, alpha: float = 1.0) -> Tensor:
    """`alpha * A @ A.T`, or `alpha * A.T @ A`."""
    _matrices(A)
    return _scaled(A.mT @ A if transpose else A @ A.mT, alpha)


@_linalg("trmm")
def trmm(
    A: Tensor,
    B: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Tensor:
    """`alpha * A @ B`, or `alpha * B @ A`, for one triangle of `A`."""
    _square(A, B)
    triangle = _triangle(A, lower, transpose)
    return _scaled(B @ triangle if rightside else triangle @ B, alpha)


@_linalg("trsm")
def trsm(
    A: Tensor,
    B: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Tensor:
    """Solves `A @ X = alpha * B`, or `X @ A = alpha * B`, for one triangle of `A`."""
    _square(A, B)
    system = _for_lapack(A.mT if transpose else A)
    solution = torch.linalg.solve_triangular(
        system, _for_lapack(B), upper=lower == transpose, left=not rightside
    )
    return _scaled(solution, alpha).to(A.dtype)


def _is_lower(options: dict[str, str]) -> bool:
    """MXNet accepts `lower` for these operators, but leaves it out of their signatures."""
    if unknown := options.keys() - {"lower"}:
        raise ValueError(f"expected no attribute but lower, got {sorted(unknown)}")
    return parser_for(bool)(options.get("lower", True))


@_linalg("potrf")
def potrf(A: Tensor, **options: str) -> Tensor:
    """The Cholesky factor of a positive definite matrix: the lower one, unless `lower=False`."""
    _square(A)
    return torch.linalg.cholesky(_for_lapack(A), upper=not _is_lower(options)).to(A.dtype)


@_linalg("potri")
def potri(A: Tensor, **options: str) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `A`."""
    _square(A)
    lower = _is_lower(options)
    return torch.cholesky_inverse(_for_lapack(_triangle(A, lower)), upper=not lower).to(A.dtype)


@_linalg("inverse")
def inverse(A: Tensor) -> Tensor:
    _square(A)
    return torch.linalg.inv(_for_lapack(A)).to(A.dtype)


@_linalg("det")
def det(A: Tensor) -> Tensor:
    _square(A)
    return at_least_1d(torch.linalg.det(_for_lapack(A)).to(A.dtype))


@_linalg("slogdet", outputs=_two)
def slogdet(A: Tensor) -> tuple[Tensor, Tensor]:
    """The sign of the determinant, and the logarithm of its size. Singular matrices get no gradient."""
    _square(A)
    wide = _for_lapack(A)
    sign, size = torch.linalg.slogdet(wide.detach())
    if A.requires_grad:
        singular = sign == 0
        identity = torch.eye(A.shape[-1], dtype=wide.dtype, device=A.device)
        regular = torch.where(singular[..., None, None], identity, wide)
        size = torch.where(singular, size, torch.linalg.slogdet(regular).logabsdet)
    return at_least_1d(sign.to(A.dtype)), at_least_1d(size.to(A.dtype))


@_linalg("gelqf", outputs=_two)
def gelqf(A: Tensor) -> tuple[Tensor, Tensor]:
    """Q with orthonormal rows and a lower triangular L, such that `A = L @ Q`."""
    _matrices(A)
    if A.shape[-2] > A.shape[-1]:
        raise ValueError(f"expected no more rows than columns, got the shape {tuple(A.shape)}")
    q, r = torch.linalg.qr(_for_lapack(A).mT)
    return q.mT.to(A.dtype), r.mT.to(A.dtype)


class _Eigen(torch.autograd.Function):
    """Unlike torch's, the gradient stays finite where eigenvalues repeat."""

    @staticmethod
    def forward(ctx: Any, A: Tensor) -> tuple[Tensor, Tensor]:
        values, columns = torch.linalg.eigh(A)
        rows = columns.mT
        rows = rows * rows.gather(-1, rows.abs().argmax(-1, keepdim=True)).sign()
        ctx.save_for_backward(rows, values)
        return rows, values

    @staticmethod
    def backward(ctx: Any, grad_rows: Tensor, grad_values: Tensor) -> Tensor:
        rows, values = ctx.saved_tensors
        overlaps = grad_rows @ rows.mT
        gaps = (values.unsqueeze(-1) - values.unsqueeze(-2)).clamp_min(1e-30)
        turns = ((overlaps - overlaps.mT) / (2 * gaps)).tril(-1)
        return rows.mT @ (turns + turns.mT + grad_values.diag_embed()) @ rows


@operator("_linalg_syevd", outputs=_two)
def syevd(A: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvectors as rows, each with its largest entry positive, and the eigenvalues in rising order."""
    _square(A)
    rows, values = _Eigen.apply(_for_lapack(A))
    return rows.to(A.dtype), values.to(A.dtype)


@_linalg("sumlogdiag")
def sumlogdiag(A: Tensor) -> Tensor:
    return always_1d(extractdiag(A).log().sum(-1))


def _has_diagonal(A: Tensor, offset: int) -> None:
    _square(A)
    if abs(offset) >= A.shape[-1]:
        raise ValueError(f"a matrix of size {A.shape[-1]} has no diagonal at the offset {offset}")


@_linalg("extractdiag")
def extractdiag(A: Tensor, *, offset: int = 0) -> Tensor:
    _has_diagonal(A, offset)
    return A.diagonal(offset, -2, -1)


@_linalg("makediag")
def makediag(A: Tensor, *, offset: int = 0) -> Tensor:
    floating(A)
    return A.diag_embed(offset)


def _triangle_positions(size: int, offset: int, lower: bool, device: torch.device) -> Tensor:
    """In the flattened matrix. The sign of an offset overrides `lower`."""
    major, minor = torch.tril_indices(size, size, -abs(offset), device=device)
    return major * size + minor if offset < 0 or (offset == 0 and lower) else minor * size + major


@_linalg("extracttrian")
def extracttrian(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """The entries of a lower triangle row by row, or of an upper one column by column."""
    _has_diagonal(A, offset)
    return A.flatten(-2).index_select(-1, _triangle_positions(A.shape[-1], offset, lower, A.device))


@_linalg("maketrian")
def maketrian(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """The reverse of `extracttrian`, with zeros outside the triangle."""
    floating(A)
    side = math.isqrt(2 * A.shape[-1])
    if side * (side + 1) // 2 != A.shape[-1]:
        raise ValueError(f"{A.shape[-1]} entries do not fill a triangle")
    size = side + abs(offset)
    positions = _triangle_positions(size, offset, lower, A.device)
    return A.new_zeros(*A.shape[:-1], size * size).index_copy(-1, positions, A).unflatten(-1, (size, size))
