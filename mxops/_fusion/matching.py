"""Patterns over a graph, written as the expressions that they match."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.fx import Node

from mxops._fusion.nodes import arguments_of, is_tensor, name_of, value_of

Found = dict[str, Any]
_INNER = "inner"  # in `Found`, the nodes that calls have matched


class Pattern:
    def matches(self, value: Any, found: Found) -> Iterator[Found]:
        raise NotImplementedError

    def __or__(self, other: "Pattern") -> "Pattern":
        return _Either(self, other)

    def __add__(self, other: Any) -> "Pattern":
        return Call("add", self, other, 1) | Call("add", other, self, 1)

    def __sub__(self, other: Any) -> "Pattern":
        return Call("sub", self, other, 1)

    def __mul__(self, other: Any) -> "Pattern":
        return Call("mul", self, other) | Call("mul", other, self)

    def __truediv__(self, other: Any) -> "Pattern":
        return Call("div", self, other, None)

    def __pow__(self, exponent: int) -> "Pattern":
        return Call("pow", self, exponent) | (
            self * self | Call("square", self) if exponent == 2 else self * self**2
        )


class Named(Pattern):
    """Anything that fits, and the same wherever the name comes again."""

    def __init__(self, name: str, fits: Callable[[Any], bool] | Pattern = lambda _: True) -> None:
        self.name, self.fits = name, fits

    def matches(self, value: Any, found: Found) -> Iterator[Found]:
        if found.get(self.name, value) != value:
            return
        if isinstance(self.fits, Pattern):
            yield from self.fits.matches(value, found | {self.name: value})
        elif self.fits(value):
            yield found | {self.name: value}


class Call(Pattern):
    """Any overload of the operators in `names`, with these as its first arguments."""

    def __init__(self, names: str, *arguments: Any, fits: Callable[[Node], bool] = bool) -> None:
        self.names, self.arguments, self.fits = names.split(), arguments, fits

    def matches(self, value: Any, found: Found) -> Iterator[Found]:
        if isinstance(value, Node) and name_of(value) in self.names and self.fits(value):
            given = [*arguments_of(value).values(), *[None] * len(self.arguments)]
            yield from _match_all(self.arguments, given, found | {_INNER: (*found.get(_INNER, ()), value)})


class Axis(Pattern):
    """An axis of the tensor called `of`, counted from either end."""

    def __init__(self, of: str, number: int) -> None:
        self.of, self.number = of, number

    def matches(self, value: Any, found: Found) -> Iterator[Found]:
        rank = value_of(found[self.of]).dim()
        if isinstance(value, int) and rank and value % rank == self.number % rank:
            yield found


class _Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices

    def matches(self, value: Any, found: Found) -> Iterator[Found]:
        for choice in self.choices:
            yield from choice.matches(value, found)


def tensor(name: str) -> Named:
    return Named(name, is_tensor)


def number(name: str) -> Named:
    return Named(name, lambda value: type(value) in (int, float))


def _match(pattern: Any, value: Any, found: Found) -> Iterator[Found]:
    if isinstance(pattern, Pattern):
        yield from pattern.matches(value, found)
    elif isinstance(pattern, list):
        if isinstance(value, list | tuple) and len(value) == len(pattern):
            yield from _match_all(pattern, value, found)
    elif isinstance(pattern, float):  # within float32's rounding
        if type(value) in (int, float) and math.isclose(pattern, value, rel_tol=1e-7):
            yield found
    elif pattern is ... or pattern == value:
        yield found


def _match_all(patterns: Sequence[Any], values: Sequence[Any], found: Found) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for more in _match(patterns[0], values[0], found):
        yield from _match_all(patterns[1:], values[1:], more)


def matches_at(pattern: Pattern, root: Node) -> Iterator[Found]:
    """What replaces a match runs where its root did, so no write in place may lie within it."""
    for found in pattern.matches(root, {}):
        if all(node.meta["writes before"] == root.meta["writes before"] for node in found.pop(_INNER, ())):
            yield found
