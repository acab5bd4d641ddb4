"""Arguments and results that are nested in lists, tuples and dictionaries.

torch's pytrees would take a program's own subclass of list for a leaf, and cost more than a small operator.
"""

from collections.abc import Callable, Sequence
from typing import Any


def leaves_of(nested: Any) -> list[Any]:
    """MXNet looks into lists and tuples only."""
    return (
        [leaf for item in nested for leaf in leaves_of(item)]
        if isinstance(nested, list | tuple)
        else [nested]
    )


def as_lists(function: Callable[[Any], Any], nested: Any) -> Any:
    """The function of each of those leaves. As in MXNet, tuples become lists."""
    return (
        [as_lists(function, item) for item in nested]
        if isinstance(nested, list | tuple)
        else function(nested)
    )


def mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, dict):
        return {key: mapped(function, item) for key, item in nested.items()}
    if isinstance(nested, list):
        return [mapped(function, item) for item in nested]
    if isinstance(nested, tuple):
        items = [mapped(function, item) for item in nested]
        return type(nested)(*items) if hasattr(nested, "_fields") else tuple(items)
    return function(nested)


def take_apart(nested: Any) -> tuple[list[Any], Any]:
    """The leaves that are not None, and an outline with their positions in their places."""
    leaves: list[Any] = []

    def place(leaf: Any) -> int | None:
        if leaf is None:
            return None
        leaves.append(leaf)
        return len(leaves) - 1

    return leaves, mapped(place, nested)


def put_together(leaves: Sequence[Any], outline: Any) -> Any:
    return mapped(lambda position: None if position is None else leaves[position], outline)
