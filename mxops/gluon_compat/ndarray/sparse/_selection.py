"""Sparse forms of the operators that select and join rows and entries."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._arrays import sparse_layout as _layout
from mxops.gluon_compat._arrays.sparse_links import gradient_rows, rows_gradient
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import OutOfRange, same_dtype, wrap_axis
from mxops.gluon_compat._operators.classic.indexing import check_positions
from mxops.gluon_compat._operators.classic.sparse import check_edges
from mxops.gluon_compat._operators.table import Attributes, Operator
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray.sparse._arrays import from_parts, record, rows_of
from mxops.gluon_compat.ndarray.sparse._dispatch import sparse_form


@sparse_form("_sparse_retain")
def _retain(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray:
    array, indices = inputs
    if array.stype != "row_sparse":
        raise MXNetError(f"expected a row_sparse array, got a {array.stype} one")
    rows, shape = indices._tensor.long().view(-1), array.shape
    if len(rows) and not 0 <= rows.min() <= rows.max() < shape[0]:
        raise OutOfRange(f"expected rows in [0, {shape[0]}), got {int(rows.min())} to {int(rows.max())}")
    rows = _layout.distinct(rows, shape[0])[0]

    def derivative(gradient: Tensor, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        kept = _layout.look_up(*gradient_rows(gradient), rows) if gradient.is_sparse else gradient[rows]
        return rows_gradient(kept, rows, shape), None

    data, stored = array._parts()
    # As in MXNet, rows that were not stored are stored as zeros, unless none was.
    parts = (rows_of(array, rows), rows) if len(stored) else (data.clone(), stored)
    return record(from_parts("row_sparse", shape, parts, array._ctx), inputs, derivative)


@sparse_form("Embedding", "_contrib_SparseEmbedding")
def _embedding(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    indices, weight = inputs
    if weight.stype != "row_sparse":
        return None
    shape = attributes["input_dim"], attributes["output_dim"]
    if weight.shape != shape:
        raise MXNetError(f"expected weight of shape {shape}, got {weight.shape}")
    rows = indices._tensor.long().clamp(0, shape[0] - 1).view(-1)

    def derivative(gradient: Tensor, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        return None, rows_gradient(gradient.to_dense().reshape(-1, shape[1]), rows, shape, in_order=False)

    return record(
        wrap(rows_of(weight, rows).view(*indices.shape, shape[1]), indices._ctx), inputs, derivative
    )


def _range(attributes: Attributes, axis: int, size: int) -> range:
    begin, end = (
        bounds[axis] if axis < len(bounds) else None for bounds in (attributes["begin"], attributes["end"])
    )
    return range(size)[begin:end]


@sparse_form("slice")
def _slice(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    (array,) = inputs
    if array.stype != "csr" or any(step not in (None, 1) for step in attributes["step"]):
        return None
    if len(attributes["begin"]) != len(attributes["end"]) or len(attributes["begin"]) > 2:
        raise MXNetError("expected begin and end of one length, and for at most two axes")
    rows, columns = (_range(attributes, axis, size) for axis, size in enumerate(array.shape))
    data, indices, indptr = array._parts()
    indptr = indptr[rows.start : rows.start + len(rows) + 1]
    entries = slice(int(indptr[0]), int(indptr[-1]))
    data, indices, indptr = data[entries], indices[entries], indptr - entries.start
    if len(columns) == array.shape[1]:
        parts = data.clone(), indices, indptr
    else:
        inside = (indices >= columns.start) & (indices < columns.stop)
        parts = data[inside], indices[inside] - columns.start, _layout.offsets(inside.long())[indptr]
    return from_parts("csr", (len(rows), len(columns)), parts, array._ctx)


@sparse_form("take")
def _take(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    array, indices = inputs
    if array.stype != "csr" or indices.ndim != 1 or wrap_axis(attributes["axis"], 2):
        return None
    rows, (height, width) = indices._tensor.long(), array.shape
    if attributes["mode"] == "raise":
        check_positions(rows, height)
    rows = rows.clamp(0, height - 1) if attributes["mode"] == "clip" else rows % height
    return from_parts("csr", (len(rows), width), _layout.take_rows(array._parts(), rows), array._ctx)


@sparse_form("Concat")
def _concat(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    if any(array.stype != "csr" for array in inputs) or attributes["dim"] != 0:
        return None
    if len(widths := {array.shape[1] for array in inputs}) > 1:
        raise MXNetError(f"expected matrices of one width, got {sorted(widths)}")
    data, indices, indptrs = zip(*(array._parts() for array in inputs), strict=True)
    same_dtype(*data)
    counts = torch.cat([indptr.diff() for indptr in indptrs])
    parts = torch.cat(data), torch.cat(indices), _layout.offsets(counts)
    return from_parts("csr", (len(counts), *widths), parts, inputs[0]._ctx)


def _csr_parts(array: Any) -> _layout.Parts:
    if array.stype != "csr":
        raise MXNetError(f"expected a csr array, got a {array.stype} one")
    return array._parts()


@sparse_form("_contrib_getnnz")
def _count_entries(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray:
    (array,), axis = inputs, attributes["axis"]
    _, indices, indptr = _csr_parts(array)
    if axis is None:
        return wrap(indptr[-1:].clone(), array._ctx)
    return wrap(
        indptr.diff() if wrap_axis(axis, 2) else indices.bincount(minlength=array.shape[1]), array._ctx
    )


@sparse_form("_contrib_edge_id")
def _edge_id(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray:
    array, u, v = inputs[0], inputs[1]._tensor, inputs[2]._tensor
    parts, (height, width) = _csr_parts(array), array.shape
    check_edges(u, v)
    u, v = u.long(), v.long()
    places = torch.where((u >= 0) & (u < height) & (v >= 0) & (v < width), u * width + v, -1)
    return wrap(_layout.look_up(parts[0], _layout.keys(parts, array.shape), places, missing=-1), array._ctx)
