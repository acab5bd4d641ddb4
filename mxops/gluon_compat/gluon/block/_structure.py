"""The JSON of `Block.save`: a tree of names, with the graphs that have been traced."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from mxops.gluon_compat import symbol


def _key(block: Any, numbers: Iterator[int]) -> str:
    return f"{type(block).__name__.lower()}{next(numbers)}"


def describe(block: Any, numbers: Iterator[int] | None = None) -> dict[str, Any]:
    numbers = numbers or itertools.count()
    key, entry = _key(block, numbers), {"orig_name": block.name}
    if graph := getattr(block, "_cached_graph", None):
        entry |= {"in_format": block._in_format, "out_format": block._out_format}
        entry |= {"inputs": [variable.tojson() for variable in graph[0]], "symbol": graph[1].tojson()}
    if graph is not None:
        entry["hybridized"] = bool(graph)
    entry["children"] = {child.name: attribute for attribute, child in block._children.items()}
    for child in block._children.values():
        entry |= describe(child, numbers)
    return {key: entry}


def match(block: Any, tree: dict[str, Any], numbers: Iterator[int] | None = None) -> list[tuple[Any, Any]]:
    """Each block with its entry."""
    numbers = numbers or itertools.count()
    if (key := _key(block, numbers)) not in tree:
        raise KeyError(f"the saved model has no {key} where this one has '{block.name}'")
    pairs = [(block, tree[key])]
    for child in block._children.values():
        pairs += match(child, tree[key], numbers)
    return pairs


@contextlib.contextmanager
def children_renamed(pairs: list[tuple[Any, Any]]) -> Iterator[None]:
    """Children registered under their numbered names get those of the saved model, unless it fails."""
    before = [(block, block._children) for block, _ in pairs]
    try:
        for block, entry in pairs:
            block._children = (
                type(block._children)(zip(entry["children"].values(), block._children.values(), strict=False))
                if len(entry["children"]) == len(block._children)
                else block._children
            )
        yield
    except BaseException:
        for block, children in before:
            block._children = children
        raise


def restore(block: Any, entry: dict[str, Any]) -> None:
    block._name = entry["orig_name"]
    if not entry.get("hybridized"):
        return
    block._active = True
    block._clear_cached_op()
    inputs, output = list(map(symbol.load_json, entry["inputs"])), symbol.load_json(entry["symbol"])
    # If the parameters have other names now, the next call traces the block again.
    if set(output.list_inputs()) <= {*block._parameters_by_name(), *(variable.name for variable in inputs)}:
        block._cached_graph = inputs, output
        block._in_format, block._out_format = entry["in_format"], entry["out_format"]
