"""Operators that rearrange, join or split arrays."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import BadValue, has_rank, same_dtype, wrap_axis
from mxops.gluon_compat._operators.classic.reshaping import split_size
from mxops.gluon_compat._operators.classic.slicing import split_v2, stack
from mxops.gluon_compat._operators.table import OPERATORS, operator

_INFER, _KEEP, _DROP, _KEEP_REST, _MERGE, _SPLIT = -1, -2, -3, -4, -5, -6


@operator("_np_reshape", only_moves=True)
def reshape(a: Tensor, *, newshape: Shape, order: str = "C") -> Tensor:
    if order != "C":
        raise NotImplementedError(f"the order {order!r}; as in MXNet, there is only 'C'")
    if newshape and min(newshape) < _INFER:
        raise MXNetError(f"expected sizes or -1, got {newshape}; npx.reshape has the other codes")
    return a.reshape(newshape)


def _decode(source: Sequence[int], codes: Sequence[int]) -> list[int]:
    sizes, axes, pending = list[int](), list(source), list(codes)
    while pending:
        code = pending.pop(0)
        if code >= _INFER:
            sizes.append(code)
            del axes[:1]
        elif code == _KEEP:
            sizes.append(axes.pop(0))
        elif code == _DROP:
            if axes.pop(0) != 1:
                raise MXNetError(f"-3 drops an axis of size 1, but the shape is {tuple(source)}")
        elif code == _KEEP_REST:
            sizes, axes = sizes + axes, []
        elif code == _MERGE:
            sizes.append(axes.pop(0) * axes.pop(0))
        elif code == _SPLIT:
            sizes += split_size(axes.pop(0), pending[:2])
            del pending[:2]
        else:
            raise MXNetError(f"expected sizes or the codes -1 to -6 in a shape, got {code}")
    return sizes


@operator("_npx_reshape", only_moves=True)
def reshape_by_codes(a: Tensor, *, newshape: Shape, reverse: bool = False, order: str = "C") -> Tensor:
    """-1 is inferred, -2 keeps an axis, -3 drops one, -4 keeps the rest, -5 merges two and -6 splits one."""
    step = -1 if reverse else 1
    try:
        sizes = _decode(a.shape[::step], newshape[::step])[::step]
    except IndexError:
        raise MXNetError(f"the shape {newshape} refers to more axes than {tuple(a.shape)} has") from None
    return reshape(a, newshape=tuple(sizes), order=order)


@operator("_np_transpose", only_moves=True)
def transpose(a: Tensor, *, axes: Shape | None = None) -> Tensor:
    if axes is None:
        return a.permute(tuple(range(a.dim() - 1, -1, -1)))
    has_rank("the array", a, len(axes))
    if len({wrap_axis(axis, len(axes)) for axis in axes}) != len(axes):
        raise BadValue(f"expected each axis of the shape {tuple(a.shape)} once, got {axes}")
    return a.permute(axes)


@operator("_np_moveaxis", only_moves=True)
def moveaxis(a: Tensor, *, source: Shape, destination: Shape) -> Tensor:
    return a.movedim(source, destination)


@operator("_np_squeeze", only_moves=True)
def squeeze(a: Tensor, *, axis: Shape | None = None) -> Tensor:
    if axis is None or not a.dim():
        return a.squeeze()
    if any(a.shape[wrap_axis(index, a.dim())] != 1 for index in axis):
        raise MXNetError(f"expected size 1 along the axes {axis}, got the shape {tuple(a.shape)}")
    return a.squeeze(axis)


@operator("_npi_broadcast_to", only_moves=True)
def broadcast_to(array: Tensor, *, shape: Shape = ()) -> Tensor:
    """A size of -2 keeps that axis."""
    return array.expand([-1 if size == _KEEP else size for size in shape])


@operator("_npi_flip", only_moves=True, keeps_shape=True)
def flip(data: Tensor, *, axis: Shape | None) -> Tensor:
    return data.flip(tuple(range(data.dim())) if axis is None else axis)


@operator("_npi_rot90", only_moves=True)
def rot90(data: Tensor, *, k: int = 1, axes: Shape | None = None) -> Tensor:
    return data.rot90(k, axes or (0, 1))


@operator("_np_roll", only_moves=True, keeps_shape=True)
def roll(data: Tensor, *, shift: Shape | None = None, axis: Shape | None = None) -> Tensor:
    if not shift or len(shift) not in (1, len(axis or ())):
        raise MXNetError(f"expected one shift, or one for each axis in {axis}, got {shift}")
    if axis is None:
        return data.reshape(-1).roll(shift).reshape(data.shape)
    return data.roll(shift * (len(axis) // len(shift)), axis) if axis else data


@operator("_np_diag", only_moves=True)
def diag(data: Tensor, *, k: int = 0) -> Tensor:
    has_rank("data", data, 1, 2)
    return data.diag(k)


@operator("_np_diagflat", only_moves=True)
def diagflat(data: Tensor, *, k: int = 0) -> Tensor:
    return data.reshape(-1).diag(k)


@operator("_np_diagonal", only_moves=True)
def diagonal(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return data.diagonal(offset, axis1, axis2)


@operator("_npi_tril", only_moves=True)
def tril(data: Tensor, *, k: int = 0) -> Tensor:
    return (data.expand(len(data), -1) if data.dim() == 1 else data).tril(k)


def _enter_padding_of_axes(name: str) -> None:
    kernel = getattr(torch, name)

    @operator(f"_np_{name}", outputs=lambda attributes: attributes["num_args"], count_attribute="num_args")
    def function(*arys: Tensor, num_args: int) -> tuple[Tensor, ...]:
        return tuple(map(kernel, arys))


def _joinable(arrays: Sequence[Tensor]) -> Sequence[Tensor]:
    if not arrays:
        raise MXNetError("expected at least one array")
    same_dtype(*arrays)
    return arrays


@operator("_npi_concatenate", only_moves=True, needs_one_dtype=True, count_attribute="num_args")
def concatenate(*data: Tensor, axis: int | None = 0) -> Tensor:
    if axis is None:
        return torch.cat([tensor.reshape(-1) for tensor in _joinable(data)])
    rank = _joinable(data)[0].dim()
    for tensor in data:  # torch would skip an empty vector
        if tensor.dim() != rank or not rank:
            raise MXNetError(f"expected one rank above 0, got the shapes {[tuple(t.shape) for t in data]}")
    return torch.cat(data, axis)


def _enter_stacking(name: str, kernel: Callable[..., Tensor]) -> None:
    @operator(f"_npi_{name}", only_moves=True, needs_one_dtype=True, count_attribute="num_args")
    def function(*data: Tensor) -> Tensor:
        return kernel(_joinable(data))


for _name in "atleast_1d", "atleast_2d", "atleast_3d":
    _enter_padding_of_axes(_name)
for _name in "column_stack", "dstack", "hstack", "vstack":
    _enter_stacking(_name, getattr(torch, _name))
operator("_npi_stack", only_moves=True, needs_one_dtype=True, count_attribute="num_args")(stack)


@operator("_npi_hsplit", only_moves=True, outputs=OPERATORS["_split_v2"].outputs)
def hsplit(
    data: Tensor, *, indices: Shape, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> tuple[Tensor, ...]:
    return split_v2(data, indices=indices, axis=min(1, data.dim() - 1), sections=sections)


operator("_npi_dsplit", only_moves=True, outputs=OPERATORS["_split_v2"].outputs)(split_v2)
