"""Functions that rearrange, join, split, pick from or pad arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat._graph.expression import Expression
from mxops.gluon_compat._numpy.calling import (
    NUMBERS,
    Axes,
    Value,
    as_list,
    in_c_order,
    make,
    run,
    unsupported,
)


def reshape(a: Value, newshape: Axes, order: str = "C", out: Value = None) -> Value:
    in_c_order("reshape", order)
    return run("_np_reshape", a, newshape=newshape, out=out)


def ravel(x: Value, order: str = "C") -> Value:
    return np.ravel(x) if isinstance(x, NUMBERS) else reshape(x, -1, order)


def transpose(a: Value, axes: Axes = None) -> Value:
    return run("_np_transpose", a, axes=axes)


def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    return run("SwapAxis", a, dim1=axis1, dim2=axis2)


def moveaxis(a: Value, source: Axes, destination: Axes) -> Value:
    return run("_np_moveaxis", a, source=source, destination=destination)


def expand_dims(a: Value, axis: int) -> Value:
    return run("expand_dims", a, axis=axis)


def squeeze(a: Value, axis: Axes = None, out: Value = None) -> Value:
    return run("_np_squeeze", a, axis=axis, out=out)


def atleast_1d(*arys: Value) -> Value:
    return run("_np_atleast_1d", *arys, num_args=len(arys))


def atleast_2d(*arys: Value) -> Value:
    return run("_np_atleast_2d", *arys, num_args=len(arys))


def atleast_3d(*arys: Value) -> Value:
    return run("_np_atleast_3d", *arys, num_args=len(arys))


def flip(m: Value, axis: Axes = None, out: Value = None) -> Value:
    return np.flip(m, axis) if isinstance(m, NUMBERS) else run("_npi_flip", m, axis=axis, out=out)


def flipud(m: Value) -> Value:
    return flip(m, 0)


def fliplr(m: Value) -> Value:
    return flip(m, 1)


def rot90(m: Value, k: int = 1, axes: Axes = (0, 1)) -> Value:
    return run("_npi_rot90", m, k=k, axes=axes)


def roll(a: Value, shift: Axes, axis: Axes = None) -> Value:
    return run("_np_roll", a, shift=shift, axis=axis)


def tile(A: Value, reps: Axes) -> Value:
    return np.tile(A, reps or ()) if isinstance(A, NUMBERS) else run("tile", A, reps=reps)


def repeat(a: Value, repeats: int, axis: int | None = None) -> Value:
    return run("repeat", a, repeats=repeats, axis=axis)


def resize(a: Value, new_shape: Any) -> Value:
    count = math.prod(np.atleast_1d(new_shape).astype(int).tolist())
    places = make(a._kind, "_npi_arange", start=0, stop=count, dtype="int64", ctx=getattr(a, "ctx", None))
    # A zero goes after the values, and is reached only if there are none.
    padded = pad(reshape(a, -1), ((0, 1),))
    return take(padded, places % run("size_array", a).clip(1, count or 1), mode="clip").reshape(new_shape)


def diag(array: Value, k: int = 0) -> Value:
    return run("_np_diag", array, k=k)


def diagflat(array: Value, k: int = 0) -> Value:
    return run("_np_diagflat", array, k=k)


def diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return run("_np_diagonal", a, offset=offset, axis1=axis1, axis2=axis2)


def tril(m: Value, k: int = 0) -> Value:
    return run("_npi_tril", m, k=k)


def diag_indices_from(arr: Value) -> Value:
    rows = run("_npi_diag_indices_from", arr)
    return tuple(rows) if hasattr(rows, "shape") else rows


def unravel_index(indices: Value, shape: Sequence[int], order: str = "C") -> Value:
    in_c_order("unravel_index", order)
    if isinstance(indices, NUMBERS):
        return np.unravel_index(indices, shape)  # type: ignore[arg-type]
    rows = run("_unravel_index", indices, shape=shape)
    return tuple(rows) if hasattr(rows, "shape") else rows


def concatenate(seq: Sequence[Value], axis: int | None = 0, out: Value = None) -> Value:
    return run("_npi_concatenate", *seq, axis=axis, out=out)


def append(arr: Value, values: Value, axis: int | None = None) -> Value:
    return concatenate([arr, values], axis)


def stack(arrays: Sequence[Value], axis: int = 0, out: Value = None) -> Value:
    return run("_npi_stack", *arrays, axis=axis, out=out)


def vstack(arrays: Sequence[Value], out: Value = None) -> Value:
    return run("_npi_vstack", *arrays, out=out)


row_stack = vstack


def hstack(arrays: Sequence[Value]) -> Value:
    return run("_npi_hstack", *arrays)


def dstack(arrays: Sequence[Value]) -> Value:
    return run("_npi_dstack", *arrays)


def column_stack(tup: Sequence[Value]) -> Value:
    return run("_npi_column_stack", *tup)


def _split(name: str, ary: Value, cuts: Any, axis: int, evenly: bool = True) -> list[Value]:
    if isinstance(cuts, list | tuple | set | np.ndarray):
        return as_list(run(name, ary, indices=[0, *cuts], axis=axis))
    if not isinstance(cuts, int | np.integer) or cuts < 1:
        raise ValueError(f"expected a number of sections or a list of indices, got {cuts!r}")
    if evenly and -(rank := getattr(ary, "ndim", 0)) <= axis < rank and ary.shape[axis] % cuts:
        raise ValueError(f"cannot split an axis of size {ary.shape[axis]} into {cuts} equal parts")
    return as_list(run(name, ary, indices=(), sections=cuts, axis=axis))


def split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    return _split("_split_v2", ary, indices_or_sections, axis)


def array_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    return _split("_split_v2", ary, indices_or_sections, axis, evenly=False)


def _with_rank(function: str, ary: Value, least: int) -> Value:
    if getattr(ary, "ndim", least) < least:
        raise ValueError(f"{function}: expected at least {least} axes, got the shape {ary.shape}")
    return ary


def vsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return split(_with_rank("vsplit", ary, 2), indices_or_sections)


def hsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    axis = int(getattr(_with_rank("hsplit", ary, 1), "ndim", 2) > 1)
    return _split("_npi_hsplit", ary, indices_or_sections, axis)


def dsplit(ary: Value, indices_or_sections: Any) -> list[Value]:
    return _split("_npi_dsplit", _with_rank("dsplit", ary, 3), indices_or_sections, 2)


def take(a: Value, indices: Value, axis: int | None = None, mode: str = "raise", out: Value = None) -> Value:
    if mode not in ("wrap", "clip", "raise"):
        unsupported("take", mode=mode)
    return run("take", reshape(a, -1) if axis is None else a, indices, axis=axis or 0, mode=mode, out=out)


def _places(function: str, obj: Any) -> tuple[str, list[Value], dict[str, Any]]:
    """How the operators take a slice, an index or an array of them."""
    if isinstance(obj, slice):
        return (
            "slice",
            [],
            {"start": obj.start, "stop": obj.stop, "step": 1 if obj.step is None else obj.step},
        )
    if isinstance(obj, int | np.integer):
        return "scalar", [], {"int_ind": obj}
    if isinstance(obj, Expression):
        return "tensor", [obj], {}
    raise TypeError(f"{function}: expected a slice, an int or an mx.np array, got {type(obj).__name__}")


def delete(arr: Value, obj: Any, axis: int | None = None) -> Value:
    _, inputs, attributes = _places("delete", obj)
    return run("_npi_delete", arr, *inputs, axis=axis, **attributes)


def insert(arr: Value, obj: Any, values: Value, axis: int | None = None) -> Value:
    form, inputs, attributes = _places("insert", obj)
    if isinstance(values, NUMBERS):
        return run(f"_npi_insert_{form}", arr, *inputs, val=values, axis=axis, **attributes)
    return run(f"_npi_insert_{form}", arr, values, *inputs, axis=axis, **attributes)


def pad(x: Value, pad_width: Any = None, mode: str = "constant", **kwargs: Any) -> Value:
    known = {"constant": "constant_values", "reflect": "reflect_type", "symmetric": "reflect_type"}
    if mode not in (*known, "edge", "maximum", "minimum"):
        raise ValueError(f"pad: as in MXNet, the mode {mode!r} is not supported")
    if unknown := kwargs.keys() - {known.get(mode)}:
        raise ValueError(f"pad: the mode {mode!r} does not take {sorted(unknown)}")
    if kwargs.get("reflect_type", "even") != "even":
        raise ValueError("pad: as in MXNet, the only reflect_type is 'even'")
    if (widths := np.asarray(pad_width)).dtype.kind != "i":
        raise TypeError(f"pad: expected integers as pad_width, got {pad_width!r}")
    text = str(widths.tolist()).replace("[", "(").replace("]", ")")
    return run("_npi_pad", x, pad_width=text, mode=mode, constant_value=kwargs.get("constant_values") or 0)


def diff(a: Value, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Value:
    unsupported("diff", prepend=prepend, append=append)
    return run("_npi_diff", a, n=n, axis=axis)


def ediff1d(ary: Value, to_end: Value = None, to_begin: Value = None) -> Value:
    inputs, attributes = [ary], dict[str, Any]()
    for name, end in ("to_begin", to_begin), ("to_end", to_end):
        is_array = isinstance(end, Expression)
        inputs += [end] * is_array
        attributes |= {f"{name}_arr_given": is_array, f"{name}_scalar": None if is_array else end}
    return run("_npi_ediff1d", *inputs, **attributes)


def shares_memory(a: Value, b: Value, max_work: Any = None) -> Value:
    answer = run("_npi_share_memory", a, b)
    return answer.item() if hasattr(answer, "shape") else answer


may_share_memory = shares_memory
