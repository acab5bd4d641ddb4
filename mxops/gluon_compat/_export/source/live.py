"""Source for a block that is in memory, with the names and the nesting of its classes."""

import bisect
import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

from mxops.gluon_compat import symbol
from mxops.gluon_compat._core.nesting import leaves_of, put_together, take_apart
from mxops.gluon_compat._core.paths import PACKAGE, publish
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.source.steps import Scope
from mxops.gluon_compat._export.source.translating import SCOPE
from mxops.gluon_compat._export.source.writing import write_source
from mxops.gluon_compat._graph.nodes import NUMBERS, copy_graph, in_order
from mxops.gluon_compat.gluon.block import Block, HybridBlock, SymbolBlock
from mxops.gluon_compat.gluon.nn import Activation, HybridSequential
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._numpy_array import as_active
from mxops.gluon_compat.symbol import Symbol

_OWN_LAYERS = tuple(f"{PACKAGE}.gluon.{part}" for part in ("nn", "rnn", "contrib", "block"))


def _is_container(block: Block) -> bool:
    return type(block).hybrid_forward is HybridSequential.hybrid_forward  # type: ignore[attr-defined]


def _names(block: Block, prefix: str = "") -> Iterator[tuple[Block, str]]:
    """A container's children are named after it, since a parent may call them one by one."""
    for key, child in block._children.items():
        name = f"{prefix}_{key}" if key.isdigit() and prefix else key
        yield child, name
        yield from _names(child, name if _is_container(child) else "")


@contextlib.contextmanager
def _noting_calls(block: Block) -> Iterator[list[tuple[int, tuple[Scope, ...]]]]:
    """Gives the blocks that are being called, from each of the nodes' numbers on."""
    changes: list[tuple[int, tuple[Scope, ...]]] = [(next(NUMBERS), ())]
    names = dict(reversed(list(_names(block))))

    def enter(child: Block, _: Any) -> None:
        is_layer = type(child).__module__.startswith(_OWN_LAYERS) and all(
            isinstance(part, Activation) for part in child._children.values()
        )
        name = "" if names[child].isdigit() else names[child]
        scope = Scope(type(child).__name__, name, _is_container(child), is_layer)
        changes.append((next(NUMBERS), (*changes[-1][1], scope)))

    def leave(*_: Any) -> None:
        changes.append((next(NUMBERS), changes[-1][1][:-1]))

    with contextlib.ExitStack() as hooks:
        for child in names:
            hooks.callback(child.register_forward_pre_hook(enter).detach)
            hooks.callback(child.register_forward_hook(leave).detach)
        if _is_container(block):
            changes.append((next(NUMBERS), (Scope("", "layers", is_container=True),)))
        yield changes


def to_source(block: HybridBlock, path: str | os.PathLike[str], *inputs: NDArray) -> None:
    """Writes `block` as PyTorch source, as `mxops convert -o model.py` does for a checkpoint.

    `inputs` are an example of the block's own. The file keeps its classes' names and their nesting.
    """
    if not isinstance(block, HybridBlock):
        raise TypeError(f"to_source: expected a HybridBlock, got {type(block).__name__}")
    if not os.fspath(path).endswith(".py"):
        raise ValueError(f"to_source: expected a path that ends in .py, got '{path}'")
    arrays, outline = take_apart(inputs)
    if not arrays or not all(isinstance(array, NDArray) for array in arrays):
        raise TypeError("to_source: expected the block's example inputs as NDArrays, after the path")
    block(*inputs)  # which settles any deferred shapes
    names = ["data"] if len(arrays) == 1 else [f"data{at}" for at in range(len(arrays))]
    symbols = put_together([as_active(symbol.var(name)) for name in names], outline)
    with _noting_calls(block) as changes:
        heads = symbol.Group(leaves_of(block(*symbols)))._heads
    starts, copies = [start for start, _ in changes], copy_graph(heads)
    for node, twin in zip(in_order(heads), in_order(copies), strict=True):
        twin.text[SCOPE] = str(bisect.bisect(starts, node.number) - 1)
    used = set(Symbol(copies).list_inputs())
    parameters = {name: p for name, p in block._parameters_by_name().items() if name in used}
    checkpoint = Checkpoint(Symbol(copies), {name: p._reduce() for name, p in parameters.items()})
    given = {name: array for name, array in zip(names, arrays, strict=True) if name in checkpoint.inputs}
    checkpoint.inputs = list(given)
    write_source(
        checkpoint,
        os.fspath(path),
        {name: array.shape for name, array in given.items()},
        {name: array.dtype for name, array in given.items()},
        logging.getLogger(__name__).info,
        {} if isinstance(block, SymbolBlock) else {str(at): scopes for at, (_, scopes) in enumerate(changes)},
        {name for name, p in parameters.items() if p.grad_req == "null" and p._differentiable},
    )


publish(PACKAGE, to_source)
