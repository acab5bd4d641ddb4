"""Sparse forms of sums, means and norms."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import mxops
from mxops.gluon_compat._arrays import sparse_layout as _layout
from mxops.gluon_compat._arrays.sparse_links import gradient_rows, rows_gradient
from mxops.gluon_compat._operators.checks import at_least_1d, floating
from mxops.gluon_compat._operators.classic.reduce import reduced_axes
from mxops.gluon_compat._operators.table import Attributes, Operator
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray.sparse._arrays import from_parts, record
from mxops.gluon_compat.ndarray.sparse._dispatch import dense_derivative, differentiate, sparse_form


def _axes(array: NDArray, attributes: Attributes) -> list[int]:
    return reduced_axes(attributes["axis"], array.ndim, attributes.get("exclude", False))


def _shaped(result: Tensor, array: NDArray, axes: list[int], keepdims: bool) -> NDArray:
    sizes = [
        1 if axis in axes else size for axis, size in enumerate(array.shape) if keepdims or axis not in axes
    ]
    return wrap(at_least_1d(result.reshape(sizes)), array._ctx)


def _sum(array: Any, values: Tensor, axes: list[int], mean: bool = False) -> Tensor:
    """Of the array with `values` in place of its data."""
    _, indices, *indptr = array._parts()
    shape = array.shape
    if indptr and len(axes) == 1 and values.is_cpu and values.is_floating_point():
        return (mxops.csr_mean if mean else mxops.csr_sum)(indptr[0], indices, values, shape[1], axes[0])
    wide = values.float() if values.dtype in (torch.float16, torch.bfloat16) else values
    if len(axes) == len(shape):
        total = wide.sum()
    elif indptr:
        places = _layout.entry_rows(indptr[0]) if axes[0] else indices
        total = wide.new_zeros(shape[1 - axes[0]]).index_add_(0, places, wide)
    else:
        total = wide.sum(axes)
        if 0 not in axes:
            total = _layout.expand((total, indices), (shape[0], *total.shape[1:]))
    if mean:
        count = math.prod(shape[axis] for axis in axes)
        total = total.div(count, rounding_mode=None if total.is_floating_point() else "trunc")
    return total.to(values.dtype)


@sparse_form("sum", "mean")
def _sum_or_mean(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    (array,) = inputs
    if not (axes := _axes(array, attributes)):
        return None
    total = _sum(array, array._parts()[0], axes, mean=op.name == "mean")
    return _shaped(total, array, axes, attributes["keepdims"])


def _recorded(result: NDArray, op: Operator, array: Any, attributes: Attributes) -> NDArray:
    """For the reductions whose derivative is zero where the input is."""

    def derivative(gradient: Tensor, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        if array.stype == "csr" or torch.is_grad_enabled():
            return dense_derivative(op, (array,), attributes)(gradient, needed)
        data, rows = array._parts()
        if not len(rows):
            return (None,)
        if 0 in _axes(array, attributes):
            gradient = gradient.to_dense()
        else:
            gradient = (
                _layout.look_up(*gradient_rows(gradient), rows) if gradient.is_sparse else gradient[rows]
            )
        (piece,) = differentiate(op, attributes, (data,), gradient, needed)
        return (None if piece is None else rows_gradient(piece, rows, array.shape),)

    return record(result, (array,), derivative)


@sparse_form("_square_sum")
def _square_sum(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    (array,), keepdims = inputs, attributes["keepdims"]
    if not (axes := _axes(array, attributes)):
        return None
    data, rows, *_ = array._parts()
    result: NDArray
    if array.stype == "row_sparse" and keepdims and 0 not in axes:
        sums = op.function(data, **attributes)
        result = from_parts("row_sparse", (len(array), *sums.shape[1:]), (sums, rows), array._ctx)
    else:
        result = _shaped(_sum(array, data.square(), axes), array, axes, keepdims)
    return _recorded(result, op, array, attributes)


@sparse_form("norm")
def _norm(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    (array,) = inputs
    data, axes = array._parts()[0], _axes(array, attributes)
    if attributes["ord"] not in (1, 2):
        return None
    floating(data)
    if attributes["ord"] == 1:
        total = _sum(array, data.double().abs(), axes)
    else:
        total = _sum(array, data.double().square(), axes).sqrt_()
    result = _shaped(total.to(attributes["out_dtype"] or data.dtype), array, axes, attributes["keepdims"])
    return _recorded(result, op, array, attributes)
