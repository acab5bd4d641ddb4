"""Operators that read or write at positions given by an array."""

import math
from typing import Literal

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import (
    OutOfRange,
    at_least_1d,
    has_rank,
    has_shape,
    has_values,
    same_dtype,
    same_shape,
    wrap_axis,
)
from mxops.gluon_compat._operators.classic.creation import storable
from mxops.gluon_compat._operators.table import operator


def _extremes(positions: Tensor) -> tuple[int, ...] | None:
    """The lowest and the highest, if there are values to look at."""
    if not has_values(positions) or not positions.numel():
        return None
    return tuple(map(int, positions.aminmax()))


def check_positions(positions: Tensor, size: int) -> bool:
    """Returns whether some may be negative. Those count from the end."""
    if (extremes := _extremes(positions)) is None:
        return True
    lowest, highest = extremes
    if lowest < -size or highest >= size:
        position = highest if highest >= size else lowest
        raise OutOfRange(f"index {position} is out of range for an axis of size {size}")
    return lowest < 0


def _positions(indices: Tensor, size: int, mode: str) -> Tensor:
    positions = indices.long()
    if mode == "clip":
        return positions.clamp(0, size - 1)
    if mode == "wrap":
        return positions.remainder(size)
    lowest, highest = _extremes(positions) or (0, -1)
    if lowest < 0 or highest >= size:
        raise MXNetError(f"expected indices in [0, {size - 1}], got {lowest if lowest < 0 else highest}")
    return positions


@operator("take", only_moves=True, free_inputs=["indices"])
def take(
    a: Tensor, indices: Tensor, *, axis: int = 0, mode: Literal["clip", "raise", "wrap"] = "clip"
) -> Tensor:
    axis = wrap_axis(axis, a.dim())
    positions = _positions(indices, a.shape[axis], mode)
    if positions.dim() == 1:
        return a.index_select(axis, positions)
    shape = a.shape[:axis] + positions.shape + a.shape[axis + 1 :]
    return at_least_1d(a.index_select(axis, positions.reshape(-1)).reshape(shape))


@operator("pick", "choose_element_0index", only_moves=True, free_inputs=["index"])
def pick(
    data: Tensor,
    index: Tensor,
    *,
    axis: int | None = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Tensor:
    """One element from each line along `axis`."""
    if axis is None:
        raise MXNetError("expected an axis, got None")
    axis = wrap_axis(axis, data.dim())
    shape = list(data.shape)
    size, shape[axis] = shape[axis], 1
    # torch.compile gets `in` wrong for symbolic sizes.
    if list(index.shape) != shape[:axis] + shape[axis + 1 :] and list(index.shape) != shape:
        raise MXNetError(
            f"expected an index for each line along axis {axis} of {tuple(data.shape)}, "
            f"got the shape {tuple(index.shape)}"
        )
    result = data.gather(axis, _positions(index, size, mode).reshape(shape))
    return result if keepdims else at_least_1d(result.squeeze(axis))


@operator("batch_take", only_moves=True, integer_inputs=["indices"], free_inputs=["indices"])
def batch_take(a: Tensor, indices: Tensor) -> Tensor:
    """One element from each row."""
    if indices.dtype is not torch.int32:
        raise MXNetError("expected int32 indices")
    if a.dim() < 2:
        raise MXNetError(f"expected two or more axes, got the shape {tuple(a.shape)}")
    return pick(a.flatten(0, -2), indices.flatten()).reshape(indices.shape)


@operator("fill_element_0index")
def fill_element_0index(lhs: Tensor, mhs: Tensor, rhs: Tensor) -> Tensor:
    """`lhs`, with `mhs[i]` in column `rhs[i]` of each row."""
    has_rank("lhs", lhs, 2)
    has_shape("mhs", mhs, lhs.shape[:1])
    has_shape("rhs", rhs, lhs.shape[:1])
    return lhs.scatter(1, rhs.long()[:, None], mhs[:, None])


@operator("one_hot", free_inputs=["indices"])
def one_hot(
    indices: Tensor,
    *,
    depth: int,
    on_value: float = 1,
    off_value: float = 0,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """An index outside [0, depth) gives a row of `off_value`."""
    if depth <= 0:  # torch refuses a negative one
        return indices.new_empty((*indices.shape, depth), dtype=dtype)
    on, off = storable(on_value, dtype), storable(off_value, dtype)
    positions = indices.long().unsqueeze(-1)
    columns = positions.clamp(0, depth - 1)
    values = torch.full_like(columns, off, dtype=dtype).masked_fill_(columns == positions, on)
    return values.new_full((*indices.shape, depth), off).scatter_(-1, columns, values)


@operator("_onehot_encode")
def onehot_encode(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The indices `lhs` as rows of a matrix like `rhs`."""
    has_rank("rhs", rhs, 2)
    has_shape("lhs", lhs, rhs.shape[:1])
    return one_hot(lhs, depth=rhs.shape[1], dtype=rhs.dtype)


def _coordinates(indices: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """The first axis of `indices` runs over the leading axes of `shape`."""
    if indices.dim() < 2 or indices.shape[0] > len(shape):
        raise MXNetError(
            f"expected indices with two or more axes, the first of size at most {len(shape)}, "
            f"got the shape {tuple(indices.shape)}"
        )
    coordinates = indices.long().unbind()
    for positions, size in zip(coordinates, shape, strict=False):
        check_positions(positions, size)
    return coordinates


@operator("gather_nd", only_moves=True, free_inputs=["indices"])
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    return data[_coordinates(indices, data.shape)]


def _scatter(base: Tensor, data: Tensor, indices: Tensor, adds: bool = False) -> Tensor:
    coordinates = _coordinates(indices, base.shape)
    has_shape("data", data, indices.shape[1:] + base.shape[len(coordinates) :])
    return base.index_put(coordinates, data, adds)


@operator("scatter_nd", only_moves=True, free_inputs=["indices"])
def scatter_nd(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    """Zeros, with `data` where `gather_nd` would read it."""
    return _scatter(data.new_zeros(shape), data, indices)


@operator("_backward_gather_nd", free_inputs=["indices"])
def scatter_sums(data: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    """`scatter_nd`, where values for one place add up."""
    return _scatter(data.new_zeros(shape), data, indices, adds=True)


@operator("_scatter_set_nd", free_inputs=["indices"])
def scatter_set_nd(lhs: Tensor, rhs: Tensor, indices: Tensor, *, shape: Shape) -> Tensor:
    same_dtype(lhs, rhs)
    has_shape("lhs", lhs, shape)
    return _scatter(lhs, rhs, indices)


@operator(
    "where",
    "_sparse_where",
    only_moves=True,
    free_inputs=["condition"],
    shapes_from_all=lambda _, known: dict.fromkeys("xy", known[1] or known[2]),
)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A condition with one axis chooses whole rows."""
    same_dtype(x, y)
    same_shape(x, y)
    if condition.shape != x.shape:
        has_shape("a condition", condition, x.shape[:1] if condition.dim() == 1 else x.shape)
        condition = condition.reshape([-1] + [1] * (x.dim() - 1))
    return torch.where(condition.bool(), x, y)


def _strides(shape: Shape | None, data: Tensor) -> Tensor:
    """Of a contiguous array, along a first axis that broadcasts against the axes of `data`."""
    if not shape:
        raise MXNetError("missing shape")
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return torch.tensor(strides, device=data.device).reshape([-1] + [1] * data.dim())


@operator("_ravel_multi_index", "ravel_multi_index")
def ravel_multi_index(data: Tensor, *, shape: Shape | None = None) -> Tensor:
    """Flat positions from coordinates, which are the columns of `data`."""
    has_rank("data", data, 2)
    strides = _strides(shape, data[0])
    has_shape("data", data, (len(strides), data.shape[1]))
    return (data.long() * strides).sum(0).to(data.dtype)


@operator("_unravel_index", "unravel_index")
def unravel_index(data: Tensor, *, shape: Shape | None = None) -> Tensor:
    """Coordinates, along a new first axis, from flat positions. The first size may be -1."""
    strides = _strides(shape, data)
    coordinates = data.long() // strides
    coordinates[1:] %= strides[:-1] // strides[1:]
    return coordinates.to(data.dtype)
