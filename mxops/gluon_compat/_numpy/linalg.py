"""`np.linalg`."""

from typing import Any

from mxops.gluon_compat._numpy.calling import NUMBERS, Axes, Value, run, unsupported
from mxops.gluon_compat._operators.numpy import linalg as _operators


def norm(x: Value, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Value:
    if isinstance(axis, tuple | list) and len(axis) > 2:
        raise ValueError(f"norm: expected one or two axes, got {axis}")
    if ord is None:
        flag, ord = _operators.FLATTENED if axis is None else _operators.FROBENIUS, 2
    elif ord in ("fro", "f", "nuc"):
        flag, ord = _operators.NUCLEAR if ord == "nuc" else _operators.FROBENIUS, 2
    else:
        flag = _operators.VECTOR
    return run("_npi_norm", x, ord=ord, axis=axis, keepdims=keepdims, flag=flag)


def inv(a: Value) -> Value:
    return run("_linalg_inverse", a)


def det(a: Value) -> Value:
    return run("_linalg_det", a)


def slogdet(a: Value) -> Value:
    return run("_linalg_slogdet", a)


def cholesky(a: Value) -> Value:
    return run("_npi_cholesky", a)


def svd(a: Value) -> Value:
    """Of matrices with no more rows than columns. The last factor has their shape."""
    return tuple(run("_npi_svd", a))


def eig(a: Value) -> Value:
    return tuple(run("_npi_eig", a))


def eigvals(a: Value) -> Value:
    return run("_npi_eigvals", a)


def eigh(a: Value, UPLO: str = "L") -> Value:
    return tuple(run("_npi_eigh", a, UPLO=UPLO))


def eigvalsh(a: Value, UPLO: str = "L") -> Value:
    return run("_npi_eigvalsh", a, UPLO=UPLO)


def pinv(a: Value, rcond: Value = 1e-15, hermitian: bool = False) -> Value:
    unsupported("linalg.pinv", hermitian=hermitian or None)
    if isinstance(rcond, NUMBERS):
        return run("_npi_pinv_scalar_rcond", a, rcond=rcond)
    return run("_npi_pinv", a, rcond)


def solve(a: Value, b: Value) -> Value:
    return run("_npi_solve", a, b)


def tensorinv(a: Value, ind: int = 2) -> Value:
    return run("_npi_tensorinv", a, ind=ind)


def tensorsolve(a: Value, b: Value, axes: Axes = None) -> Value:
    return run("_npi_tensorsolve", a, b, a_axes=axes)
