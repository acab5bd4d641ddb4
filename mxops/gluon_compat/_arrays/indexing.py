"""numpy's indexing, on tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._arrays.array import Array
from mxops.gluon_compat._core.dtypes import from_numpy
from mxops.gluon_compat._core.unstable import shares_memory
from mxops.gluon_compat._operators.classic.creation import storable
from mxops.gluon_compat._operators.classic.indexing import check_positions
from mxops.gluon_compat._operators.classic.slicing import forwards

ALL = slice(None)


def _item(item: Any, device: torch.device, masks_by_truth: bool) -> Any:
    """A part of a key as an int, a slice, None, `...`, a tensor of int64 with some axes, or a mask."""
    if type(item) is int or type(item) is slice or item is None or item is ...:
        return item
    if masks_by_truth and isinstance(item, bool | np.bool_):
        return torch.tensor(bool(item))
    if isinstance(item, int | np.integer):
        return int(item)
    if isinstance(item, Array):
        tensor = item._tensor.data  # the array may change before backward
    elif (
        isinstance(item, list | tuple | range | np.ndarray)
        and (values := np.array(item, order="C")).dtype.kind in "biuf"
    ):
        tensor = torch.from_numpy(values if values.dtype.kind == "b" else values.astype(np.int64, copy=False))
    else:
        raise ValueError(f"cannot index an array with {item!r}, of type {type(item).__name__}")
    if not tensor.dim() and not (masks_by_truth and tensor.dtype is torch.bool):
        return int(tensor)
    return tensor.to(device, torch.bool if tensor.dtype is torch.bool else torch.int64)


def _without_ellipsis(items: list[Any], rank: int) -> list[Any]:
    used, gap = 0, None
    for position, item in enumerate(items):
        if item is ...:
            if gap is not None:
                raise IndexError("an index can have only one '...'")
            gap = position
        elif item is not None:
            used += item.dim() if isinstance(item, Tensor) and item.dtype is torch.bool else 1
    if used > rank:
        raise IndexError(f"too many indices: {used}, for an array with {rank} axes")
    if gap is not None:
        items[gap : gap + 1] = [ALL] * (rank - used)
    return items


@dataclass(slots=True)
class Selection:
    """A key in three steps: a strided view, axes of it to reverse, and a gather from that."""

    basic: tuple[Any, ...]
    backwards: list[int]
    gather: tuple[Any, ...]  # index tensors and `:`, or empty if the key has no arrays

    def read(self, tensor: Tensor) -> Tensor:
        part = tensor[self.basic]
        if self.backwards:
            part = part.flip(self.backwards)
        if len(self.gather) == 1 and self.gather[0].dim() == 1:
            return part.index_select(0, self.gather[0])  # copies whole rows at a time
        return part[self.gather] if self.gather else part

    def write(self, tensor: Tensor, value: Any) -> None:
        view = tensor[self.basic]
        part = view.flip(self.backwards) if self.backwards else view
        if not self.gather:
            overwrite(part, value)
        elif isinstance(value, Tensor):
            try:
                part[self.gather] = value.clone() if shares_memory(value, tensor) else value
            except RuntimeError:
                raise _misfit(value, part[self.gather]) from None
        else:
            part[self.gather] = value
        if self.backwards:
            view.copy_(part.flip(self.backwards))


def select(tensor: Tensor, key: Any, masks_by_truth: bool = False) -> Selection:
    """With `masks_by_truth`, True and False are masks on a new axis, and not 1 and 0."""
    shape, device = tensor.shape, tensor.device
    if type(key) is slice and key == ALL:
        return Selection((...,), [], ())
    items = [_item(item, device, masks_by_truth) for item in (key if isinstance(key, tuple) else (key,))]
    gathers = any(isinstance(item, Tensor) for item in items)
    basic: list[Any] = []
    gather: list[Any] = []  # also counts the axes of the view
    backwards, axis = [], 0
    for item in _without_ellipsis(items, len(shape)):
        if item is None:
            basic.append(None)
            gather.append(ALL)
            continue
        if gathers and isinstance(item, Tensor) and not item.dim():
            basic.append(None)
            gather.append(torch.zeros(int(item), dtype=torch.int64, device=device))
            continue
        size = shape[axis]
        if type(item) is slice:
            start, stop, step = item.indices(size)
            if step < 0 and start + step > stop:
                backwards.append(len(gather))
            basic.append(forwards(item, size) if step < 0 else slice(start, stop, step))
            gather.append(ALL)
        elif type(item) is int:
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of range for axis {axis}, of size {size}")
            # Beside arrays, numpy counts an int as one more when it places the gathered axes. torch does not.
            basic.append(ALL if gathers else item)
            if gathers:
                gather.append(torch.tensor([item], device=device))
        elif item.dtype is torch.bool:
            if item.shape != shape[axis : axis + item.dim()]:
                raise IndexError(
                    f"a mask of shape {tuple(item.shape)} does not fit {tuple(shape)} at axis {axis}"
                )
            basic += [ALL] * item.dim()
            gather += item.nonzero(as_tuple=True)
            axis += item.dim() - 1
        else:
            basic.append(ALL)
            gather.append(item.remainder(size) if check_positions(item, size) else item)
        axis += 1
    if not gathers:
        return Selection(tuple(basic), backwards, ())
    while gather[-1] is ALL:
        gather.pop()
    if len(shapes := {item.shape for item in gather if item is not ALL}) > 1:
        np.broadcast_shapes(*shapes)  # for its ValueError
    return Selection(tuple(basic), backwards, tuple(gather))


def as_value(value: Any, target: Tensor) -> Any:
    """A number or a tensor that `target` can hold, from a number or anything that numpy can read."""
    if isinstance(value, int | float | np.number | np.bool_):
        return storable(value.item() if isinstance(value, np.generic) else value, target.dtype)
    try:
        return from_numpy(value, target.dtype).to(target.device)
    except (TypeError, ValueError) as error:
        raise TypeError(f"cannot put this {type(value).__name__} into an array: {error}") from None


def _misfit(value: Tensor, part: Tensor) -> ValueError:
    return ValueError(f"cannot broadcast a value of shape {tuple(value.shape)} to {tuple(part.shape)}")


def overwrite(part: Tensor, value: Any) -> None:
    if not isinstance(value, Tensor):
        part.fill_(value)
        return
    try:
        if value.shape != part.shape:
            extra = value.dim() - part.dim()
            value = (value.reshape(value.shape[extra:]) if extra > 0 else value).expand_as(part)
    except RuntimeError:
        raise _misfit(value, part) from None
    part.copy_(value.clone() if shares_memory(value, part) else value)
