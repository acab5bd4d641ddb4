"""numpy's universal functions, and others that go element by element. Plain numbers go to numpy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mxops.gluon_compat._graph.expression import Expression, wrong_kind
from mxops.gluon_compat._numpy.calling import NUMBERS, Value, check_options, run
from mxops.gluon_compat._operators.numpy.elementwise import AS_CLASSIC, COMPARISONS, TESTS
from mxops.gluon_compat._operators.table import OPERATORS

_NO_ATTRIBUTES: dict[str, Any] = {}


def _refusal(name: str, item: Any) -> TypeError:
    if isinstance(item, Expression):
        return wrong_kind(name, item)
    return TypeError(f"{name}: expected mx.np arrays or numbers, got {type(item).__name__}")


def _enter(name: str, function: Callable[..., Value]) -> None:
    function.__name__ = function.__qualname__ = name
    globals()[name] = function


def _enter_unary(name: str, operator_name: str) -> None:
    op = OPERATORS[f"_npi_{operator_name}"]

    def function(x: Value, out: Value = None, **kwargs: Any) -> Value:
        if kwargs:
            check_options(name, kwargs)
        if isinstance(x, Expression) and x._is_numpy:
            return x._apply(op, (x,), _NO_ATTRIBUTES, out)
        if isinstance(x, NUMBERS):
            return getattr(np, name)(x)
        raise _refusal(name, x)

    _enter(name, function)


def _enter_binary(name: str, of_two: str, with_number: str, reflected: str) -> None:
    pair, right, left = OPERATORS[of_two], OPERATORS[with_number], OPERATORS[reflected]

    def function(x1: Value, x2: Value, out: Value = None, **kwargs: Any) -> Value:
        if kwargs:
            check_options(name, kwargs)
        if isinstance(x1, Expression) and x1._is_numpy:
            if isinstance(x2, x1._kind):
                return x1._apply(pair, (x1, x2), _NO_ATTRIBUTES, out)
            array, number, op = x1, x2, right
        elif isinstance(x2, Expression) and x2._is_numpy:
            array, number, op = x2, x1, left
        elif isinstance(x1, NUMBERS) and isinstance(x2, NUMBERS):
            return getattr(np, name)(x1, x2)
        else:
            raise _refusal(name, x2 if isinstance(x1, NUMBERS) else x1)
        if type(number) is not float and type(number) is not int:
            if not isinstance(number, NUMBERS):
                raise _refusal(name, number)
            number = (number.item() if isinstance(number, np.generic) else number) + 0  # True is 1
        return array._apply(op, (array,), {"scalar": number}, out)

    _enter(name, function)


_SYNONYMS = {
    "abs": "absolute",
    "fabs": "absolute",
    "invert": "bitwise_not",
    "deg2rad": "radians",
    "rad2deg": "degrees",
    "divide": "true_divide",
    "remainder": "mod",
}
for _name in (*AS_CLASSIC, *TESTS, "absolute", "bitwise_not", "abs", "fabs", "invert", "deg2rad", "rad2deg"):
    _enter_unary(_name, _SYNONYMS.get(_name, _name))

_SYMMETRIC = ["add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor", "lcm"]
_MIRRORED = {"greater": "less", "less": "greater"}
for _name in (*_SYMMETRIC, *COMPARISONS):
    _first, _between, _rest = _name.partition("_")
    _mirror = _MIRRORED.get(_first, _first) + _between + _rest
    _enter_binary(_name, f"_npi_{_name}", f"_npi_{_name}_scalar", f"_npi_{_mirror}_scalar")
for _name in "subtract", "true_divide", "divide", "mod", "remainder", "power", "arctan2", "copysign", "ldexp":
    _stem = _SYNONYMS.get(_name, _name)
    _enter_binary(_name, f"_npi_{_stem}", f"_npi_{_stem}_scalar", f"_npi_r{_stem}_scalar")
_enter_binary("hypot", "_npi_hypot", "_hypot_scalar", "_hypot_scalar")
for _name in "maximum", "minimum":
    _enter_binary(_name, f"broadcast_{_name}", f"_{_name}_scalar", f"_{_name}_scalar")


def around(x: Value, decimals: int = 0, out: Value = None, **kwargs: Any) -> Value:
    if isinstance(x, NUMBERS):
        return np.around(x, decimals)
    return run("_npi_around", x, decimals=decimals, out=out)


round = round_ = around


def clip(a: Value, a_min: float | None, a_max: float | None, out: Value = None) -> Value:
    """The bounds are numbers."""
    if a_min is None and a_max is None:
        raise ValueError("clip: expected a_min, a_max or both")
    if isinstance(a, NUMBERS):
        return np.clip(a, a_min, a_max)
    low, high = -np.inf if a_min is None else a_min, np.inf if a_max is None else a_max
    return run("clip", a, a_min=low, a_max=high, out=out)


def nan_to_num(
    x: Value, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if isinstance(x, NUMBERS):
        return np.nan_to_num(x, copy, nan, posinf, neginf)
    return run("_npi_nan_to_num", x, nan=nan, posinf=posinf, neginf=neginf, out=None if copy else x)


def nonzero(a: Value) -> tuple[Value, ...]:
    return tuple(run("_npx_nonzero", a).transpose())


def where(condition: Value, x: Value = None, y: Value = None) -> Value:
    if x is None and y is None:
        return nonzero(condition)
    if isinstance(condition, NUMBERS):
        return x if condition else y
    if isinstance(x, NUMBERS) and isinstance(y, NUMBERS):
        return run("_npi_where_scalar2", condition, x=x, y=y)
    if isinstance(x, NUMBERS):
        return run("_npi_where_lscalar", condition, y, scalar=x)
    if isinstance(y, NUMBERS):
        return run("_npi_where_rscalar", condition, x, scalar=y)
    return run("_npi_where", condition, x, y)


def polyval(p: Value, x: Value) -> Value:
    if isinstance(p, Expression) != isinstance(x, Expression):
        raise _refusal("polyval", x if isinstance(p, Expression) else p)
    return run("_npi_polyval", p, x) if isinstance(p, Expression) else np.polyval(p, x)


def copy(a: Value, out: Value = None) -> Value:
    return run("_np_copy", a, out=out)
