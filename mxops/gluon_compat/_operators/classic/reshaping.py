"""Operators that rearrange or repeat an array's elements."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import always_1d, has_rank, wrap_axis
from mxops.gluon_compat._operators.table import operator

_KEEP, _INFER, _KEEP_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def split_size(size: int, parts: Sequence[int]) -> tuple[int, int]:
    if len(parts) == 2:
        first, second = parts
        if first == _INFER and second > 0:
            first = size // second
        elif second == _INFER and first > 0:
            second = size // first
        if first >= 0 and first * second == size:
            return first, second
    raise MXNetError(f"expected two factors of {size} after the code that splits it, got {tuple(parts)}")


def _decode(source: Sequence[int], codes: Sequence[int]) -> list[int]:
    """Resolves every code but -1."""
    sizes: list[int] = []
    axis, position = 0, 0
    while position < len(codes):
        code = codes[position]
        position += 1
        if code > 0 or code == _INFER:
            sizes.append(code)
        elif code == _KEEP:
            sizes.append(source[axis])
        elif code == _KEEP_REST:
            sizes += source[axis:]
            axis = len(source) - 1
        elif code == _MERGE:
            sizes.append(source[axis] * source[axis + 1])
            axis += 1
        elif code == _SPLIT:
            sizes += split_size(source[axis], codes[position : position + 2])
            position += 2
        else:
            raise MXNetError(f"expected sizes or the codes 0 to -4 in a shape, got {code}")
        axis += 1
    return sizes


def target_sizes(source: Sequence[int], codes: Shape, reverse: bool = False) -> Sequence[int]:
    """The shape that `reshape`'s codes stand for, in which a -1 may be left for torch."""
    if not codes or (min(codes) >= _INFER and _KEEP not in codes):
        return codes
    try:
        return _decode(source[::-1], codes[::-1])[::-1] if reverse else _decode(source, codes)
    except IndexError:
        raise MXNetError(f"the shape {codes} refers to more axes than {tuple(source)} has") from None


@operator("Reshape", "reshape", only_moves=True)
def reshape(
    data: Tensor,
    *,
    shape: Shape = (),
    reverse: bool = False,
    target_shape: Shape = (),
    keep_highest: bool = False,
) -> Tensor:
    """In `shape`, 0 keeps an axis, -1 is inferred, -2 keeps the rest, -3 merges two and -4 splits one."""
    if shape or (modes.numpy_shapes and not target_shape):
        return data.reshape(target_sizes(data.shape, shape, reverse))
    if not target_shape:
        raise MXNetError("missing shape")
    sizes = [size or _INFER for size in target_shape]
    return data.reshape([data.shape[0], *sizes[1:]] if keep_highest else sizes)


def _axis_range(begin: int | None, end: int | None, rank: int) -> tuple[int, int]:
    first = 0 if begin is None else begin + rank * (begin < 0)
    last = rank if end is None else end + rank * (end < 0)
    if not 0 <= first <= last <= rank:
        raise MXNetError(f"expected a range within {rank} axes, got {begin} to {end}")
    return first, last


@operator("reshape_like", only_moves=True, free_inputs=["rhs"])
def reshape_like(
    lhs: Tensor,
    rhs: Tensor,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:
    """Replaces a range of the axes of `lhs` by a range of those of `rhs`."""
    if lhs_begin is lhs_end is rhs_begin is rhs_end is None:
        return lhs.reshape(rhs.shape)
    begin, end = _axis_range(lhs_begin, lhs_end, lhs.dim())
    middle = rhs.shape[slice(*_axis_range(rhs_begin, rhs_end, rhs.dim()))]
    return lhs.reshape(lhs.shape[:begin] + middle + lhs.shape[end:])


@operator("Flatten", "flatten", only_moves=True, numbers_inputs=True)
def flatten(data: Tensor) -> Tensor:
    """Merges all axes but the first."""
    return data.flatten(1) if data.dim() > 1 else data.reshape(data.numel(), 1)


@operator("expand_dims", only_moves=True)
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    return data.unsqueeze(axis)


@operator("squeeze", only_moves=True)
def squeeze(data: Tensor, *, axis: Shape | None = None) -> Tensor:
    if axis is None:
        return always_1d(data.squeeze())
    for index in axis:
        if data.shape[wrap_axis(index, data.dim())] != 1:
            raise MXNetError(f"expected size 1 along axis {index}, got the shape {tuple(data.shape)}")
    return always_1d(data.squeeze(axis))


@operator("transpose", only_moves=True)
def transpose(data: Tensor, *, axes: Shape = ()) -> Tensor:
    return data.permute(axes or tuple(range(data.dim() - 1, -1, -1)))


@operator("SwapAxis", "swapaxes", only_moves=True)
def swapaxes(data: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    return data.transpose(dim1, dim2)


@operator("reverse", "flip", only_moves=True, keeps_shape=True)
def reverse(data: Tensor, *, axis: Shape) -> Tensor:
    return data.flip(axis)


@operator("tile", only_moves=True)
def tile(data: Tensor, *, reps: Shape) -> Tensor:
    if 0 in reps and not modes.numpy_shapes:
        raise MXNetError(f"expected positive reps, got {reps}")
    return data.tile(reps)


@operator("repeat", only_moves=True)
def repeat(data: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    return data.repeat_interleave(repeats, axis if repeats else None)


@operator("diag", only_moves=True)
def diag(data: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A matrix with a vector on its `k`th diagonal, or that diagonal of an array with more axes."""
    return data.diag(k) if data.dim() == 1 else data.diagonal(k, axis1, axis2)


def _check_blocks(data: Tensor, block_size: int, sizes: Sequence[int], power: int) -> None:
    has_rank("data", data, 4)
    if block_size <= 0 or any(size % block_size**power for size in sizes):
        raise MXNetError(f"the shape {tuple(data.shape)} does not divide into blocks of size {block_size}")


@operator("depth_to_space", only_moves=True)
def depth_to_space(data: Tensor, *, block_size: int) -> Tensor:
    _check_blocks(data, block_size, data.shape[1:2], 2)
    blocks = data.unflatten(1, (block_size, block_size, -1))
    return blocks.permute(0, 3, 4, 1, 5, 2).flatten(4).flatten(2, 3)


@operator("space_to_depth", only_moves=True)
def space_to_depth(data: Tensor, *, block_size: int) -> Tensor:
    _check_blocks(data, block_size, data.shape[2:], 1)
    blocks = data.unflatten(3, (-1, block_size)).unflatten(2, (-1, block_size))
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


@operator("broadcast_to", only_moves=True)
def broadcast_to(data: Tensor, *, shape: Shape = ()) -> Tensor:
    """A 0 in `shape` keeps that axis."""
    has_rank("data", data, len(shape))
    return data.expand(shape if modes.numpy_shapes else [size or -1 for size in shape])


@operator("broadcast_axis", "broadcast_axes", only_moves=True)
def broadcast_axis(data: Tensor, *, axis: Shape = (), size: Shape = ()) -> Tensor:
    if len(axis) != len(size):
        raise MXNetError(f"expected a size for each axis in {axis}, got {size}")
    sizes = list(data.shape)
    for index, length in zip(axis, size, strict=True):
        if sizes[wrap_axis(index, len(sizes))] != 1:
            raise MXNetError(f"expected size 1 along axis {index}, got the shape {tuple(data.shape)}")
        sizes[index] = length
    return data.expand(sizes)


@operator("broadcast_like", only_moves=True, free_inputs=["rhs"])
def broadcast_like(
    lhs: Tensor, rhs: Tensor, *, lhs_axes: Shape | None = None, rhs_axes: Shape | None = None
) -> Tensor:
    if lhs_axes is None or rhs_axes is None:
        has_rank("lhs", lhs, rhs.dim())
        return lhs.expand(rhs.shape)
    if not lhs_axes or len(lhs_axes) != len(rhs_axes):
        raise MXNetError(f"expected as many lhs_axes as rhs_axes, got {lhs_axes} and {rhs_axes}")
    sizes = list(lhs.shape)
    for own, other in zip(lhs_axes, rhs_axes, strict=True):
        sizes[wrap_axis(own, lhs.dim())] = rhs.shape[wrap_axis(other, rhs.dim())]
    return lhs.expand(sizes)


@operator("shape_array", result_dtypes=torch.int64)
def shape_array(data: Tensor) -> Tensor:
    return torch.tensor(data.shape, dtype=torch.int64, device=data.device)


@operator("size_array", result_dtypes=torch.int64)
def size_array(data: Tensor) -> Tensor:
    return torch.full((1,), math.prod(data.shape), dtype=torch.int64, device=data.device)
