"""Turns an attribute, given as a Python value or as the text in a graph file, into its declared type."""

import re
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.dtypes import torch_dtype

Shape = tuple[int, ...]
Floats = tuple[float, ...]
Bounds = tuple[int | None, ...]
Parser = Callable[[Any], Any]

_INTEGER = re.compile(r"[+-]?\d+L?")  # Python 2 wrote 3L
_CONTEXT = re.compile(r"(\w+)\((\d+)\)")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def is_none(value: Any) -> bool:
    return value is None or (type(value) is str and value == "None")


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    is_one_value = isinstance(value, str) or getattr(value, "shape", None) == ()
    if is_one_value and _INTEGER.fullmatch(str(value).strip()):
        return int(str(value).strip().rstrip("L"))
    raise ValueError("an integer")


def _real(value: Any) -> float:
    if type(value) is float:
        return value
    try:
        if isinstance(value, int | float | str | np.generic) or getattr(value, "shape", None) == ():
            return float(value)
    except (ValueError, TypeError):
        pass
    raise ValueError("a number")


def _number(value: Any) -> int | float:
    """Integers stay exact, which as floats they would not beyond 2^53."""
    try:
        return _integer(value)
    except ValueError:
        return _real(value)


def _truth(value: Any) -> bool:
    if type(value) is bool:
        return value
    if (text := str(value).strip().lower()) not in _TRUTH:
        raise ValueError("True or False")
    return _TRUTH[text]


def _context(value: Any) -> Context | None:
    if isinstance(value, Context):
        return value
    if value == "":
        return None
    match = _CONTEXT.fullmatch(str(value))
    if not match or match[1] not in Context.devstr2type:
        raise ValueError("a context")
    return Context(match[1], int(match[2]))


def _tuple_of(element: Parser) -> Parser:
    def parse(value: Any) -> tuple:
        if isinstance(value, str):
            inner = "" if is_none(value) else value.strip().strip("()[]").strip().removesuffix(",")
            value = [part.strip() for part in inner.split(",")] if inner else ()
        elif isinstance(value, np.ndarray) and value.ndim == 1:
            value = value.tolist()
        elif isinstance(value, range):
            value = tuple(value)
        elif not isinstance(value, tuple | list):
            value = () if value is None else (value,)
        try:
            return tuple(map(element, value))
        except ValueError as error:
            raise ValueError(f"a tuple in which each item is {error}") from None

    return parse


def _one_of(choices: tuple) -> Parser:
    def parse(value: Any) -> Any:
        if is_none(value) and None in choices:
            return None
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"one of {', '.join(map(repr, choices))}")
        return value

    return parse


_PLAIN: dict[Any, Parser] = {
    int: _integer,
    float: _real,
    int | float: _number,
    bool: _truth,
    str: str,
    torch.dtype: torch_dtype,
    Context: _context,
    Any: lambda value: value,
}


def parser_for(annotation: Any) -> Parser:
    """The parser raises a ValueError whose text says what it expected."""
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return _one_of(parts)
    if origin is tuple:
        return _tuple_of(parser_for(parts[0]))
    if origin in (types.UnionType, typing.Union) and parts[1:] == (types.NoneType,):
        parse = parser_for(parts[0])
        return lambda value: None if is_none(value) else parse(value)
    raise TypeError(f"no parser for attributes of type {annotation}")


def as_text(value: Any) -> str:
    """An attribute as MXNet writes it in a graph."""
    if isinstance(value, np.generic):
        return str(value)
    if isinstance(value, tuple | list):
        plain = [item.item() if isinstance(item, np.generic) else item for item in value]
        return str(tuple(plain) if isinstance(value, tuple) else plain)
    return str(value)
