"""Sparse forms of `dot`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import mxops
from mxops.gluon_compat._arrays.sparse_layout import Parts
from mxops.gluon_compat._arrays.sparse_links import gradient_rows, rows_gradient
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import floating, same_dtype
from mxops.gluon_compat._operators.table import Attributes, Operator
from mxops.gluon_compat.ndarray._array import NDArray, invoke_dense, wrap
from mxops.gluon_compat.ndarray.sparse._arrays import convert, from_parts, record, rows_of
from mxops.gluon_compat.ndarray.sparse._dispatch import dense_derivative, sparse_form


def _product(parts: Parts, width: int, dense: Tensor, transpose: bool = False) -> Tensor:
    """A csr matrix, or its transpose, times a matrix or a vector."""
    data, indices, indptr = parts
    if data.is_cpu:
        return mxops.csr_dot(indptr, indices, data, width, dense, transpose)
    matrix = torch.sparse_csr_tensor(indptr, indices, data, (len(indptr) - 1, width), check_invariants=False)
    return (matrix.t() if transpose else matrix) @ dense


def _narrowed(matrix: Any) -> tuple[Parts, Tensor]:
    """A csr array without its empty columns, and the numbers of the others."""
    (data, _, indptr), (columns, places) = matrix._parts(), matrix._columns()
    return (data, places, indptr), columns


def _times(matrix: Any, other: Any) -> Tensor:
    """A csr array times a dense or row_sparse one."""
    if other.stype == "default":
        return _product(matrix._parts(), matrix.shape[1], other._dense())
    data, rows = other._parts()
    if len(rows) == len(other):
        return _product(matrix._parts(), matrix.shape[1], data)
    parts, columns = _narrowed(matrix)
    return _product(parts, len(columns), rows_of(other, columns))


def _transposed_times(matrix: Any, dense: Tensor) -> tuple[Tensor, Tensor]:
    """The parts of a row_sparse array, with a row for each column that has entries."""
    parts, columns = _narrowed(matrix)
    return _product(parts, len(columns), dense, transpose=True), columns


def _csr_on_left(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray:
    (lhs, rhs), transposes = inputs, attributes["transpose_a"]

    def derivative(gradient: Tensor, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        for_lhs = dense_derivative(op, inputs, attributes)(gradient, (True, False))[0] if needed[0] else None
        if not needed[1]:
            return for_lhs, None
        if torch.is_grad_enabled():
            if lhs._origin:
                return for_lhs, dense_derivative(op, inputs, attributes)(gradient, (False, True))[1]
            return for_lhs, _product(lhs._parts(), lhs.shape[1], gradient.to_dense(), not transposes)
        if not transposes:
            return for_lhs, rows_gradient(*_transposed_times(lhs, gradient.to_dense()), rhs.shape)
        if gradient.is_sparse:
            return for_lhs, _times(
                lhs, from_parts("row_sparse", gradient.shape, gradient_rows(gradient), lhs._ctx)
            )
        return for_lhs, _product(lhs._parts(), lhs.shape[1], gradient)

    result: NDArray
    if not transposes:
        result = wrap(_times(lhs, rhs), lhs._ctx)
    elif attributes["forward_stype"] == "default" or (rhs.stype, rhs.ndim) == ("row_sparse", 1):
        result = wrap(_product(lhs._parts(), lhs.shape[1], rhs._dense(), transpose=True), lhs._ctx)
    else:
        shape = lhs.shape[1], *rhs.shape[1:]
        result = from_parts("row_sparse", shape, _transposed_times(lhs, rhs._dense()), lhs._ctx)
    return record(result, inputs, derivative)


def _csr_on_right(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray:
    """Computes the transpose of the product, in which the csr array is on the left."""
    (lhs, rhs), transposes = inputs, attributes["transpose_b"]

    def derivative(gradient: Tensor, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        if needed[1] or (torch.is_grad_enabled() and rhs._origin):
            return dense_derivative(op, inputs, attributes)(gradient, needed)
        return _product(rhs._parts(), rhs.shape[1], gradient.to_dense().T, transposes).T, None

    if attributes["forward_stype"] == "default":
        product = _product(rhs._parts(), rhs.shape[1], lhs._dense().T, not transposes)
        return record(wrap(product.T.contiguous(), lhs._ctx), inputs, derivative)
    if transposes:
        data, indices, indptr = rhs._parts()
        columns = indptr.diff().nonzero().view(-1)
        product = _product(
            (data, indices, torch.cat([indptr[columns], indptr[-1:]])), rhs.shape[1], lhs._dense().T
        )
    else:
        product, columns = _transposed_times(rhs, lhs._dense().T)
    height = len(lhs)
    indptr = torch.arange(height + 1, device=columns.device) * len(columns)
    parts = product.T.contiguous().view(-1), columns.repeat(height), indptr
    result = from_parts("csr", (height, rhs.shape[0 if transposes else 1]), parts, lhs._ctx)
    return record(result, inputs, derivative)


def _check(lhs: Any, rhs: Any, attributes: Attributes) -> None:
    values = [array._tensor if array.stype == "default" else array._parts()[0] for array in (lhs, rhs)]
    same_dtype(*values)
    floating(values[0])
    if lhs.shape[0 if attributes["transpose_a"] else 1] != rhs.shape[1 if attributes["transpose_b"] else 0]:
        raise MXNetError(f"cannot multiply the shapes {lhs.shape} and {rhs.shape}, as transposed")


@sparse_form("dot")
def _dot(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray:
    (lhs, rhs), stype = inputs, attributes["forward_stype"]
    if lhs.stype == "csr" and rhs.stype != "csr" and rhs.ndim <= 2 and not attributes["transpose_b"]:
        _check(lhs, rhs, attributes)
        result = _csr_on_left(op, inputs, attributes)
    elif (lhs.stype, rhs.stype, lhs.ndim) == ("default", "csr", 2) and not attributes["transpose_a"]:
        _check(lhs, rhs, attributes)
        result = _csr_on_right(op, inputs, attributes)
    else:
        result = invoke_dense(op, inputs, attributes)
    return result if stype in (None, result.stype) else convert(result, stype, result._ctx)
