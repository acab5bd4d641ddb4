"""How these functions reach an operator, and the arguments that many of them refuse."""

from typing import Any

import numpy as np

from mxops.gluon_compat._graph.expression import Expression, wrong_kind
from mxops.gluon_compat._operators.table import OPERATORS

Value = Any  # an array, or a symbol
Axes = int | tuple[int, ...] | None
NUMBERS = (float, int, np.generic)
# The options of a ufunc, and their other legal values.
_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}
_CHOICES = {"casting": ("no", "equiv", "safe", "unsafe"), "order": ("C", "F", "A")}


def run(name: str, *inputs: Value, out: Value = None, **attributes: Any) -> Value:
    if not inputs:
        raise ValueError(f"{name}: expected at least one array")
    first, op = inputs[0], OPERATORS[name]
    for item in inputs:
        if not isinstance(item, Expression):  # MXNet's functions assert this
            raise AssertionError(f"{name}: expected mx.np arrays, got {type(item).__name__}")
        if not item._is_numpy or item._kind is not first._kind:
            raise wrong_kind(name, item)
    return first._apply(op, inputs, op.parse(attributes) if attributes else attributes, out)


def make(kind: Any, name: str, *inputs: Value, out: Value = None, **attributes: Any) -> Value:
    """`run`, for an operator that may have no inputs. A `dtype` or `ctx` of None is the operator's own."""
    given = {k: value for k, value in attributes.items() if value is not None or k not in ("dtype", "ctx")}
    if inputs:
        return run(name, *inputs, out=out, **given)
    return kind._apply(OPERATORS[name], (), OPERATORS[name].parse(given), out)


def as_list(results: Value) -> list[Value]:
    return results if isinstance(results, list) else [results]


def unsupported(function: str, **options: Any) -> None:
    """For numpy's arguments that MXNet names but does not implement."""
    for name, value in options.items():
        if value is not None:
            raise NotImplementedError(f"mxnet.np.{function}: as in MXNet, {name}={value!r} is not supported")


def in_c_order(function: str, order: str | None) -> None:
    if order != "C":
        unsupported(function, order=order)


def check_options(name: str, options: dict[str, Any]) -> None:
    for key, value in options.items():
        if key not in _DEFAULTS:
            raise TypeError(f"{name} got the unknown keyword '{key}'")
        if value is _DEFAULTS[key] or (isinstance(value, str) and value == _DEFAULTS[key]):
            continue
        if key == "dtype":
            np.dtype(value)  # for its TypeError
        elif (key in _CHOICES and value not in _CHOICES[key]) or (key == "subok" and value is not False):
            raise TypeError(f"{name}: {value!r} is not a value of {key}")
        unsupported(name, **{key: value})
