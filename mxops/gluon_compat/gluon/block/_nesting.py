"""Nested lists of arrays or symbols, as a flat list and a format.

A format is 0 for one array or symbol, n for a symbol of n outputs, -1 for None, or a list of formats.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    leaves: list[Any] = []

    def visit(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [visit(part) for part in item]
        leaves.append(item)
        if isinstance(item, NDArray):
            return 0
        if isinstance(item, Symbol):
            count = len(item.list_outputs())
            return count if count > 1 else 0
        if item is None:
            return -1
        raise ValueError(
            f"to be traced, a HybridBlock's {inout_str} must be arrays, symbols, None or lists of those; "
            f"got {item!r} of type {type(item).__name__}"
        )

    return leaves, visit(args)


def _regroup(args: Iterable[Any], fmt: Any) -> Any:
    return _take(iter(args), fmt)


def _take(leaves: Iterator[Any], fmt: Any) -> Any:
    if isinstance(fmt, list | tuple):
        return [_take(leaves, part) for part in fmt]
    return list(itertools.islice(leaves, fmt)) if fmt > 0 else next(leaves)


def leaves_of(nested: Iterable[Any]) -> Iterator[Any]:
    """Of any type."""
    for item in nested:
        if isinstance(item, list | tuple):
            yield from leaves_of(item)
        else:
            yield item
