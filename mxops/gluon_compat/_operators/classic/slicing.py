"""Operators that cut arrays apart, join them and pad them."""

import builtins
import itertools
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Bounds, Shape
from mxops.gluon_compat._operators.checks import has_rank, has_shape, same_dtype, wrap_axis
from mxops.gluon_compat._operators.classic.creation import storable
from mxops.gluon_compat._operators.table import Attributes, operator


@operator(
    "Concat", "concat", "_sparse_concat", only_moves=True, needs_one_dtype=True, count_attribute="num_args"
)
def concat(*data: Tensor, dim: int = 1) -> Tensor:
    same_dtype(*data)
    return torch.cat(data, dim)


@operator("_rnn_param_concat", count_attribute="num_args")
def rnn_param_concat(*data: Tensor, dim: int = 1) -> Tensor:
    return concat(*data, dim=dim)


@operator("stack", only_moves=True, count_attribute="num_args")
def stack(*data: Tensor, axis: int = 0) -> Tensor:
    same_dtype(*data)
    return torch.stack(data, axis)


def _parts(data: Tensor, sizes: list[int], axis: int, squeeze_axis: bool) -> tuple[Tensor, ...]:
    if not squeeze_axis:
        return data.split_with_sizes(sizes, axis)
    if any(size != 1 for size in sizes):
        raise MXNetError(f"squeeze_axis needs parts of size 1, got the sizes {sizes}")
    return data.unbind(axis)


@operator("SliceChannel", "split", only_moves=True, outputs=lambda attributes: attributes["num_outputs"])
def split(data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> tuple[Tensor, ...]:
    """Cuts an axis into `num_outputs` equal parts."""
    size = data.shape[wrap_axis(axis, data.dim())]
    if num_outputs <= 0 or size % num_outputs:
        raise MXNetError(f"axis {axis} of {tuple(data.shape)} does not divide into {num_outputs} equal parts")
    return _parts(data, [size // num_outputs] * num_outputs, axis, squeeze_axis)


def _part_count(attributes: Attributes) -> int:
    return attributes["sections"] or len(attributes["indices"])


@operator("_split_v2", only_moves=True, outputs=_part_count)
def split_v2(
    data: Tensor, *, indices: Shape, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> tuple[Tensor, ...]:
    """Cuts an axis into `sections` parts, or into parts that start at `indices`."""
    size = data.shape[wrap_axis(axis, data.dim())]
    if sections > 0:
        sizes = [size // sections + (index < size % sections) for index in range(sections)]
        return _parts(data, sizes, axis, squeeze_axis)
    if not size:  # every place lies past the end
        indices = (0,) * len(indices)
    sizes = [end - begin for begin, end in itertools.pairwise((*indices, size))]
    if not sizes or indices[0] < 0 or min(sizes) < 0:
        raise MXNetError(f"expected indices that rise within an axis of size {size}, got {indices}")
    return _parts(data.narrow(axis, indices[0], sum(sizes)), sizes, axis, squeeze_axis)


def forwards(part: builtins.slice, size: int) -> builtins.slice:
    """The elements that a slice with a negative step picks, in rising order: torch steps only forwards."""
    picked = range(size)[part][::-1]
    return builtins.slice(picked.start, picked.stop, picked.step) if picked else builtins.slice(0, 0)


def _region(data: Tensor, begin: Bounds, end: Bounds, step: Bounds) -> tuple[tuple, list[int]]:
    """A key for torch, and the axes that are then to be reversed."""
    least = int(not modes.numpy_shapes)
    if not least <= len(begin) == len(end) <= data.dim() or len(step) not in (0, len(begin)):
        raise MXNetError(
            f"expected begin, end and step for the same {least} to {data.dim()} axes, "
            f"got {begin}, {end} and {step}"
        )
    if not step:
        return tuple(map(builtins.slice, begin, end)), []
    key = list(map(builtins.slice, begin, end, step))
    backwards = [axis for axis, stride in enumerate(step) if stride is not None and stride < 0]
    for axis in backwards:
        key[axis] = forwards(key[axis], data.shape[axis])
    return tuple(key), backwards


@operator("slice", "crop", "_sparse_slice", only_moves=True)
def slice(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    key, backwards = _region(data, begin, end, step)
    return data[key].flip(backwards) if backwards else data[key]


@operator("_slice_assign", "_crop_assign")
def slice_assign(lhs: Tensor, rhs: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    same_dtype(lhs, rhs)
    key, backwards = _region(lhs, begin, end, step)
    result = lhs.clone()
    has_shape("rhs", rhs, result[key].shape)
    result[key] = rhs.flip(backwards) if backwards else rhs
    return result


@operator("_slice_assign_scalar", "_crop_assign_scalar")
def slice_assign_scalar(
    data: Tensor, *, scalar: int | float = 0, begin: Bounds, end: Bounds, step: Bounds = ()
) -> Tensor:
    result = data.clone()
    result[_region(data, begin, end, step)[0]] = storable(scalar, data.dtype)
    return result


@operator("slice_axis", only_moves=True)
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    size = data.shape[wrap_axis(axis, data.dim())]
    first = begin + size if begin < 0 else begin
    last = size if end is None else end + size if end < 0 else end
    if not 0 <= first <= last <= size or (first == last and not modes.numpy_shapes):
        raise MXNetError(f"expected a range within an axis of size {size}, got {begin} to {end}")
    return data.narrow(axis, first, last - first)


@operator("slice_like", only_moves=True, free_inputs=["shape_like"])
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Shape = ()) -> Tensor:
    """The start of each of `axes`, or of every axis, up to its size in `shape_like`."""
    if not axes:
        has_rank("shape_like", shape_like, data.dim())
    for axis in axes or range(data.dim()):
        axis = wrap_axis(axis, data.dim())
        data = data.narrow(axis, 0, shape_like.shape[wrap_axis(axis, shape_like.dim())])
    return data


@operator("Crop", count_attribute="num_args")
def crop(*data: Tensor, offset: Shape = (0, 0), h_w: Shape = (0, 0), center_crop: bool = False) -> Tensor:
    """Cuts images down to `h_w`, or to the height and width of a second input."""
    if len(data) not in (1, 2):
        raise MXNetError(f"expected one or two inputs, got {len(data)}")
    for tensor in data:
        has_rank("data", tensor, 4)
    images, sizes = data[0], data[1].shape[2:] if len(data) == 2 else h_w
    for axis, size, start in zip((2, 3), sizes, offset, strict=True):
        spare = images.shape[axis] - size
        start = spare // 2 if center_crop else start
        if size < 1 or not 0 <= start <= spare:
            raise MXNetError(f"cannot cut {tuple(sizes)} at {offset} from the shape {tuple(data[0].shape)}")
        images = images.narrow(axis, start, size)
    return images


@operator("Pad", "pad", only_moves=True)
def pad(
    data: Tensor, *, mode: Literal["constant", "edge", "reflect"], pad_width: Shape, constant_value: float = 0
) -> Tensor:
    """`pad_width` has a before and an after for each axis. Those of the first two axes must be 0."""
    has_rank("data", data, 4, 5)
    if len(pad_width) != 2 * data.dim() or any(pad_width[:4]) or min(pad_width) < 0:
        raise MXNetError(
            f"expected a pad_width of four zeros and then {2 * data.dim() - 4} sizes, got {pad_width}"
        )
    widths = [width for axis in range(data.dim() - 1, 1, -1) for width in pad_width[2 * axis : 2 * axis + 2]]
    if mode == "constant":
        return functional.pad(data, widths, value=storable(constant_value, data.dtype))
    return functional.pad(data, widths, "replicate" if mode == "edge" else mode)
