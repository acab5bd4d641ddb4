"""Operators that add elements to an axis, or take some away. numpy says which element goes where."""

import re
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import same_dtype, wrap_axis
from mxops.gluon_compat._operators.classic._numbers import not_boolean
from mxops.gluon_compat._operators.classic.creation import storable
from mxops.gluon_compat._operators.table import Attributes, operator


def _along(data: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (data.reshape(-1), 0) if axis is None else (data, wrap_axis(axis, data.dim()))


def _picked(data: Tensor, axis: int, places: np.ndarray) -> Tensor:
    return data.index_select(axis, torch.as_tensor(places, device=data.device))


def _check_places(places: np.ndarray, size: int, last: int) -> None:
    if places.size and not -size <= places.min() <= places.max() <= last:
        raise MXNetError(f"expected indices in [{-size}, {last}], got {places.tolist()}")


@operator(
    "_npi_delete",
    optional={"obj": lambda attributes: attributes["step"] is None and attributes["int_ind"] is None},
    free_inputs=["obj"],
    shaped_by_values=["obj"],
)
def delete(
    arr: Tensor,
    obj: Tensor | None = None,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Tensor:
    """Indices in `obj` that are negative or too large delete nothing."""
    arr, axis = _along(arr, axis)
    places = np.arange(size := arr.shape[axis])
    if obj is not None:
        return _picked(arr, axis, np.setdiff1d(places, obj.long().numpy(force=True)))
    if int_ind is not None:
        _check_places(np.array(int_ind), size, size - 1)
    return _picked(arr, axis, np.delete(places, slice(start, stop, step) if int_ind is None else int_ind))


def _inserted(arr: Tensor, values: Tensor, places: np.ndarray, axis: int) -> Tensor:
    size = arr.shape[axis]
    _check_places(places, size, size)
    values = values.to(arr.dtype).reshape((1,) * (arr.dim() - values.dim()) + values.shape)
    values = values if places.ndim else values.movedim(0, axis)
    count = values.shape[axis] if places.size == 1 else places.size
    values = values.expand(*arr.shape[:axis], count, *arr.shape[axis + 1 :])
    order = np.insert(np.arange(size), places, np.arange(size, size + count))
    return _picked(torch.cat([arr, values], axis), axis, order)


def _enter_insertion(name: str, takes_array: bool) -> None:
    @operator(
        name,
        optional={"values": lambda attributes: attributes["val"] is None, "obj": lambda _: takes_array},
        free_inputs=["values", "obj"],
    )
    def insert(
        arr: Tensor,
        values: Tensor | None = None,
        obj: Tensor | None = None,
        *,
        val: float | None = None,
        start: int | None = None,
        stop: int | None = None,
        step: int | None = None,
        int_ind: int | None = None,
        axis: int | None = None,
    ) -> Tensor:
        arr, axis = _along(arr, axis)
        if obj is not None:
            places = np.zeros(obj.shape, int) if obj.is_meta else obj.long().numpy(force=True)
        elif int_ind is None:
            places = np.arange(*slice(start, stop, step).indices(arr.shape[axis]))
        else:
            places = np.array(int_ind)
        new = arr.new_full((), storable(val or 0, arr.dtype)) if values is None else values
        return _inserted(arr, new, places, axis)


_enter_insertion("_npi_insert_scalar", False)
_enter_insertion("_npi_insert_slice", False)
_enter_insertion("_npi_insert_tensor", True)


@operator("_npi_pad")
def pad(
    data: Tensor,
    *,
    pad_width: str,
    mode: Literal["constant", "edge", "maximum", "minimum", "reflect", "symmetric"] = "constant",
    constant_value: float = 0,
    reflect_type: Literal["even"] = "even",
) -> Tensor:
    """`pad_width` has a before and an after for each axis, or one pair or number for all."""
    widths = [int(width) for width in re.findall(r"-?\d+", pad_width)]
    if len(widths) not in (1, 2, 2 * data.dim()) or min(widths) < 0:
        raise MXNetError(f"expected two widths of 0 or more for each of {data.dim()} axes, got {pad_width}")
    pairs = np.resize(widths, (data.dim(), 2)).tolist()
    if mode == "constant":
        flat = [width for pair in pairs[::-1] for width in pair]
        return torch.nn.functional.pad(data, flat, value=storable(constant_value, data.dtype))
    for axis, pair in enumerate(pairs):
        places = np.arange(size := data.shape[axis])
        if mode in ("maximum", "minimum"):
            data = torch.cat([data, (data.amax if mode == "maximum" else data.amin)(axis, True)], axis)
            data = _picked(data, axis, np.pad(places, pair, constant_values=size))
        else:
            data = _picked(data, axis, np.pad(places, pair, mode))
    return data


@operator("_npi_diff")
def diff(a: Tensor, *, n: int = 1, axis: int = -1) -> Tensor:
    not_boolean(a)
    return a.diff(n, wrap_axis(axis, a.dim()))


def _ends(attributes: Attributes) -> list[str]:
    return ["data", *(end for end in ("to_begin", "to_end") if attributes[f"{end}_arr_given"])]


@operator("_npi_ediff1d", variadic_names=_ends, needs_one_dtype=True)
def ediff1d(
    *inputs: Tensor,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: float | None = None,
    to_end_scalar: float | None = None,
) -> Tensor:
    same_dtype(*inputs)
    data, *arrays = (tensor.reshape(-1) for tensor in inputs)
    first, last = (
        arrays.pop(0) if given else data.new_full((int(number is not None),), number or 0)
        for given, number in ((to_begin_arr_given, to_begin_scalar), (to_end_arr_given, to_end_scalar))
    )
    return torch.cat([first, diff(data), last])
