"""Functions that make symbols from something other than operators' arguments."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from mxops.gluon_compat._core.dtypes import STORAGE_FLAGS, TYPE_FLAGS, numeric_types, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._graph import serial
from mxops.gluon_compat._operators.attributes import as_text
from mxops.gluon_compat.symbol import _internal
from mxops.gluon_compat.symbol._symbol import Symbol, variable

__all__ = [
    "Group",
    "Variable",
    "arange",
    "eye",
    "full",
    "histogram",
    "hypot",
    "linspace",
    "load",
    "load_json",
    "maximum",
    "minimum",
    "ones",
    "pow",
    "power",
    "split_v2",
    "var",
    "zeros",
]


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """An input of a graph. Further attributes have names such as `__layout__`."""
    if not isinstance(name, str):
        raise TypeError(f"expected a string as a variable's name, got {name!r}")
    if plain := [key for key in kwargs if not (key.startswith("__") and key.endswith("__"))]:
        raise ValueError(f"further attributes need double underscores on both sides, unlike {plain}")
    if not all(isinstance(value, str) for value in (attr or {}).values()):
        raise ValueError(f"expected attributes that are strings, got {attr}")
    settings = {
        "__shape__": shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else TYPE_FLAGS[torch_dtype(dtype)],
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
        "__storage_type__": None if stype is None else STORAGE_FLAGS[stype],
    }
    text = {key: as_text(value) for key, value in (settings | kwargs).items() if value is not None}
    return variable(name, {**(attr or {}), **text})


Variable = var


def Group(symbols: Iterable[Symbol], create_fn: type[Symbol] = Symbol) -> Symbol:
    """One symbol with the outputs of all."""
    members = list(symbols)
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise TypeError(f"expected a list of symbols, got {members}")
    return create_fn([entry for member in members for entry in member._heads])


def load(fname: str | os.PathLike[str]) -> Symbol:
    if not isinstance(fname, str | os.PathLike):
        raise TypeError(f"expected a file name, got {type(fname).__name__}")
    try:
        with open(fname, "rb") as file:
            text = file.read()
    except OSError as error:
        raise MXNetError(f"cannot read '{fname}': {error.strerror}") from None
    return Symbol(serial.from_json(text, f"'{fname}'"))


def load_json(json_str: str) -> Symbol:
    if not isinstance(json_str, str):
        raise TypeError(f"expected JSON in a string, got {type(json_str).__name__}")
    return Symbol(serial.from_json(json_str, "the text"))


def _of_two(arithmetic: str, on_numbers: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if isinstance(left, Symbol):
        return left._binary(arithmetic, right)
    if isinstance(right, Symbol):
        return right._binary(arithmetic, left, reflected=True)
    if isinstance(left, numeric_types) and isinstance(right, numeric_types):
        return on_numbers(left, right)
    raise TypeError(f"expected symbols or numbers, got {type(left).__name__} and {type(right).__name__}")


def power(base: Any, exp: Any) -> Any:
    return _of_two("pow", lambda a, b: a**b, base, exp)


pow = power


def maximum(left: Any, right: Any) -> Any:
    return _of_two("maximum", max, left, right)


def minimum(left: Any, right: Any) -> Any:
    return _of_two("minimum", min, left, right)


def hypot(left: Any, right: Any) -> Any:
    return _of_two("hypot", np.hypot, left, right)


def _or_float32(dtype: Any) -> Any:
    return "float32" if dtype is None else dtype


def zeros(shape: Any, dtype: Any = None, **kwargs: Any) -> Symbol:
    """A size of 0 in `shape` is inferred from the graph."""
    return _internal._zeros(shape=shape, dtype=_or_float32(dtype), **kwargs)


def ones(shape: Any, dtype: Any = None, **kwargs: Any) -> Symbol:
    return _internal._ones(shape=shape, dtype=_or_float32(dtype), **kwargs)


def full(shape: Any, val: float, dtype: Any = None, **kwargs: Any) -> Symbol:
    return _internal._full(shape=shape, dtype=_or_float32(dtype), value=float(val), **kwargs)


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Symbol:
    return _internal._eye(N, M, k, dtype=_or_float32(dtype), **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = None,
) -> Symbol:
    if infer_range and stop is None:
        raise NotImplementedError("sym.arange with infer_range=True and no stop; use contrib.arange_like")
    return _internal._arange(
        start=start,
        stop=stop,
        step=step,
        repeat=repeat,
        infer_range=infer_range,
        name=name,
        dtype=_or_float32(dtype),
    )


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, name: str | None = None, dtype: Any = None
) -> Symbol:
    return _internal._linspace(
        start=start, stop=stop, num=num, endpoint=endpoint, name=name, dtype=_or_float32(dtype)
    )


def histogram(a: Symbol, bins: Symbol | int = 10, range: Any = None, **kwargs: Any) -> Symbol:
    if isinstance(bins, Symbol):
        return _internal._histogram(data=a, bins=bins, **kwargs)
    if range is None:
        raise ValueError("a number of bins needs a range, since a symbol has no values to take one from")
    return _internal._histogram(data=a, bin_cnt=bins, range=range, **kwargs)


def split_v2(ary: Symbol, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Symbol:
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)
