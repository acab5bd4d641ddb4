"""Nested lists of arrays or symbols, as a flat list and a format.

A format is 0 for one array or symbol, n for a symbol of n outputs, -1 for None, or a list of formats.
"""

import itertools
from collections.abc import Iterable
from typing import Any

from mxops.gluon_compat._core.nesting import as_lists
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    leaves: list[Any] = []

    def format_of(item: Any) -> int:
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

    return leaves, as_lists(format_of, args)


def _regroup(args: Iterable[Any], fmt: Any) -> Any:
    leaves = iter(args)
    return as_lists(lambda count: list(itertools.islice(leaves, count)) if count > 0 else next(leaves), fmt)
