"""Sparse forms of the operators that act on each element."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._arrays import sparse_layout as _layout
from mxops.gluon_compat._arrays.sparse_links import gradient_rows, rows_gradient
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import same_dtype
from mxops.gluon_compat._operators.table import Attributes, Operator
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray.sparse._arrays import from_parts, record, rows_of, with_data
from mxops.gluon_compat.ndarray.sparse._dispatch import dense_derivative, differentiate, sparse_form

_KEEP_ZERO = """
    BlockGrad _contrib_gradientmultiplier _contrib_round_ste _contrib_sign_ste _copy _div_scalar _mul_scalar
    _scatter_minus_scalar _scatter_plus_scalar abs arcsin arcsinh arctan arctanh cbrt ceil degrees expm1 fix
    floor log1p make_loss negative radians relu rint round sign sin sinh sqrt square tan tanh trunc
""".split()  # noqa: SIM905

# What these give for a zero, from their scalar.
_AT_ZERO: dict[str, Callable[[float, float], Any]] = {
    "_plus_scalar": operator.add,
    "_minus_scalar": operator.sub,
    "_equal_scalar": operator.eq,
    "_not_equal_scalar": operator.ne,
    "_greater_scalar": operator.gt,
    "_greater_equal_scalar": operator.ge,
    "_lesser_scalar": operator.lt,
    "_lesser_equal_scalar": operator.le,
}


def _recorded(result: NDArray, op: Operator, inputs: Sequence[NDArray], attributes: Attributes) -> NDArray:
    """For inputs of the result's shape: a gradient in some rows stays in those rows."""

    def derivative(gradient: Tensor, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        if op.name == "BlockGrad":
            return (None,)
        if not gradient.is_sparse or torch.is_grad_enabled() or op.name == "make_loss":
            return dense_derivative(op, inputs, attributes)(gradient, needed)
        data, rows = gradient_rows(gradient)
        pieces = differentiate(op, attributes, [rows_of(array, rows) for array in inputs], data, needed)
        return [None if piece is None else rows_gradient(piece, rows, gradient.shape) for piece in pieces]

    return record(result, inputs, derivative)


def _check_shapes(inputs: Sequence[NDArray]) -> None:
    if len(shapes := {array.shape for array in inputs}) > 1:
        raise MXNetError(f"expected inputs of one shape, got {sorted(shapes)}")


@sparse_form(*_KEEP_ZERO)
def _on_stored(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray:
    data = op.function(inputs[0]._parts()[0], **attributes)
    return _recorded(with_data(inputs[0], data), op, inputs, attributes)


@sparse_form(*_AT_ZERO)
def _with_scalar(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    return None if _AT_ZERO[op.name](0, attributes["scalar"]) else _on_stored(op, inputs, attributes)


@sparse_form("clip")
def _clip(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    return _on_stored(op, inputs, attributes) if attributes["a_min"] <= 0 <= attributes["a_max"] else None


@sparse_form("_contrib_quadratic")
def _quadratic(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    return _on_stored(op, inputs, attributes) if inputs[0].stype == "csr" and not attributes["c"] else None


@sparse_form("zeros_like")
def _zeros_like(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray:
    return record(inputs[0]._new_gradient(inputs[0].stype), inputs, lambda gradient, needed: (None,))


@sparse_form("shape_array", "size_array")
def _of_shape(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray:
    (array,) = inputs
    return wrap(op.function(array._parts()[0].new_zeros(()).expand(array.shape)), array._ctx)


@sparse_form("elemwise_add", "elemwise_sub", "_grad_add", "_hypot", "_maximum", "_minimum")
def _on_union(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    lhs, rhs = inputs
    if lhs.stype != rhs.stype:
        return None
    _check_shapes(inputs)
    left, right, shape = lhs._parts(), rhs._parts(), lhs.shape
    if all(map(torch.equal, left[1:], right[1:])):
        return _recorded(with_data(lhs, op.function(left[0], right[0])), op, inputs, attributes)
    places = torch.cat([_layout.keys(left, shape), _layout.keys(right, shape)])
    places, positions = _layout.distinct(places, _layout.key_count(lhs.stype, shape))
    operands = [
        data.new_zeros((len(places), *data.shape[1:])).index_copy_(0, own, data)
        for data, own in zip((left[0], right[0]), positions.split([len(left[0]), len(right[0])]), strict=True)
    ]
    parts = _layout.from_keys(lhs.stype, op.function(*operands), places, shape)
    return _recorded(from_parts(lhs.stype, shape, parts, lhs._ctx), op, inputs, attributes)


def _where_stored(dense: NDArray, sparse: Any) -> Tensor:
    """The values of an array that broadcasts to a sparse one, at the places which that one stores."""
    _, indices, *indptr = sparse._parts()
    if not indptr:
        return rows_of(dense, indices)
    return dense._tensor.expand(sparse.shape)[_layout.entry_rows(indptr[0]), indices]


@sparse_form("elemwise_mul")
def _multiply(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    sparse, other = inputs[::-1] if inputs[0].stype == "default" else inputs
    if other.stype != "default":
        return _on_union(op, inputs, attributes)
    _check_shapes(inputs)
    data = op.function(sparse._parts()[0], _where_stored(other, sparse))
    return _recorded(with_data(sparse, data), op, inputs, attributes)


@sparse_form("_scatter_elemwise_div")
def _divide_stored(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    lhs, rhs = inputs
    if lhs.stype != "row_sparse":
        return None
    _check_shapes(inputs)
    return _recorded(with_data(lhs, op.function(lhs._parts()[0], _where_stored(rhs, lhs))), op, inputs, {})


@sparse_form("broadcast_mul", "broadcast_div")
def _scale(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    lhs, rhs = inputs
    if (lhs.stype, rhs.stype) != ("csr", "default") or rhs.ndim > 2:
        return None
    if any(size not in (1, own) for size, own in zip(rhs.shape[::-1], lhs.shape[::-1], strict=False)):
        if 1 in lhs.shape:
            return None
        raise MXNetError(f"cannot broadcast the shape {rhs.shape} to {lhs.shape}")
    return with_data(lhs, op.function(lhs._parts()[0], _where_stored(rhs, lhs)))


@sparse_form("add_n")
def _add_n(op: Operator, inputs: Sequence[Any], attributes: Attributes) -> NDArray | None:
    if any(array.stype != "row_sparse" for array in inputs):
        return None
    _check_shapes(inputs)
    first = inputs[0]
    data, rows = zip(*(array._parts() for array in inputs), strict=True)
    same_dtype(*data)
    parts = _layout.sum_repeats(torch.cat(data), torch.cat(rows), len(first))
    total = from_parts("row_sparse", first.shape, parts, first._ctx)
    return record(total, inputs, lambda gradient, needed: [gradient if need else None for need in needed])
