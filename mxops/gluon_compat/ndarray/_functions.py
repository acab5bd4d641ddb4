"""The functions of `nd` that are more than one operator: most take an array or a number on either side."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mxops.gluon_compat._core.dtypes import integer_types, numeric_types
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.ndarray._array import NDArray, make_function
from mxops.gluon_compat.ndarray._creation import array

__all__ = [
    "add",
    "all_finite",
    "divide",
    "equal",
    "greater",
    "greater_equal",
    "histogram",
    "lesser",
    "lesser_equal",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "modulo",
    "multi_all_finite",
    "multiply",
    "not_equal",
    "power",
    "subtract",
    "true_divide",
]

_OnNumbers = Callable[[Any, Any], Any]


def _either_side(name: str, arithmetic: str, on_numbers: _OnNumbers) -> Callable[[Any, Any], Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        """Element by element, with broadcasting. Either side may be a number, and two numbers give one."""
        if isinstance(lhs, NDArray):
            return lhs._binary(arithmetic, rhs)
        if isinstance(rhs, NDArray):
            return rhs._binary(arithmetic, lhs, True)
        if not isinstance(lhs, numeric_types) or not isinstance(rhs, numeric_types):
            raise TypeError(
                f"{name}: expected arrays or numbers, got {type(lhs).__name__} and {type(rhs).__name__}"
            )
        return on_numbers(lhs, rhs)

    function.__name__ = function.__qualname__ = name
    return function


def _test(name: str, arithmetic: str, holds: _OnNumbers) -> Callable[[Any, Any], Any]:
    return _either_side(name, arithmetic, lambda lhs, rhs: int(holds(lhs, rhs)))


add = _either_side("add", "add", operator.add)
subtract = _either_side("subtract", "sub", operator.sub)
multiply = _either_side("multiply", "mul", operator.mul)
divide = _either_side("divide", "truediv", operator.truediv)
true_divide = _either_side("true_divide", "truediv", operator.truediv)
modulo = _either_side("modulo", "mod", operator.mod)
maximum = _either_side("maximum", "maximum", max)
minimum = _either_side("minimum", "minimum", min)
equal = _test("equal", "eq", operator.eq)
not_equal = _test("not_equal", "ne", operator.ne)
greater = _test("greater", "gt", operator.gt)
greater_equal = _test("greater_equal", "ge", operator.ge)
lesser = _test("lesser", "lt", operator.lt)
lesser_equal = _test("lesser_equal", "le", operator.le)
logical_and = _test("logical_and", "logical_and", np.logical_and)
logical_or = _test("logical_or", "logical_or", np.logical_or)
logical_xor = _test("logical_xor", "logical_xor", np.logical_xor)

_power = _either_side("power", "pow", operator.pow)
_histogram = make_function("_histogram", OPERATORS["_histogram"])


def power(base: Any, exp: Any) -> Any:
    """Element by element, with broadcasting. Either side may be a number."""
    return _power(base, exp)


def histogram(a: NDArray, bins: "int | NDArray" = 10, range: tuple[float, float] | None = None) -> Any:
    """Counts and edges. `bins` holds the edges, or is a number of even bins over `range`.

    The counts are int64, but with a number of bins and no range both results are float32.
    """
    if isinstance(bins, NDArray):
        return _histogram(a, bins)
    if not isinstance(bins, integer_types):
        raise ValueError(f"histogram: expected an integer or an NDArray as bins, got {type(bins).__name__}")
    if range is not None:
        return _histogram(a, bin_cnt=bins, range=range)
    counts, edges = np.histogram(a.asnumpy(), bins)
    return array(counts), array(edges)


def _accumulating(name: str) -> Callable[..., Any]:
    """Adds `init_output=False`, with which a 0 that is already in `out` stays."""
    check = make_function(name, OPERATORS[name])

    @functools.wraps(check, assigned=("__name__", "__qualname__", "__doc__"))
    def function(*args: Any, init_output: bool = True, out: Any = None, **kwargs: Any) -> Any:
        if init_output:
            return check(*args, out=out, **kwargs)
        if out is None:
            raise MXNetError(f"{name}: init_output=False needs the earlier result as out")
        return out._binary("mul", check(*args, **kwargs), out=out)

    return function


all_finite, multi_all_finite = _accumulating("all_finite"), _accumulating("multi_all_finite")
