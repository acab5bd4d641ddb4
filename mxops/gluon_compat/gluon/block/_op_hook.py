"""Runs a graph one operator at a time, for `register_op_hook`."""

from collections.abc import Callable, Sequence
from typing import Any

from mxops.gluon_compat._graph.nodes import Node
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._cached_op import CachedOp


def run_watched(
    graph: CachedOp, arrays: Sequence[NDArray], callback: Callable[..., Any], with_inputs: bool
) -> Any:
    def report(name: str, node: Node, array: NDArray) -> None:
        if node.op:
            callback(name.encode(), node.op.name.encode(), array.detach())

    outputs = graph._run_each_node(arrays, arrays[0].context, report, with_inputs)
    return outputs[0] if len(outputs) == 1 else outputs
