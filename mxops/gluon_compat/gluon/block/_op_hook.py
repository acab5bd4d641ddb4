"""Runs a graph one operator at a time, for `register_op_hook`."""

from collections.abc import Callable, Sequence
from typing import Any

from mxops.gluon_compat._graph.nodes import entry_name
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._cached_op import CachedOp


def run_watched(
    graph: CachedOp, arrays: Sequence[NDArray], callback: Callable[..., Any], with_inputs: bool
) -> Any:
    seen: list[NDArray] = []
    outputs = graph._run_each_node(arrays, arrays[0].context, lambda _, array: seen.append(array), True)
    values = dict(zip((entry for node in graph._nodes for entry in node.results()), seen, strict=True))
    for node in graph._nodes:
        if node.op is None:
            continue
        reports = [(entry_name(entry), entry) for entry in node.results()]
        if with_inputs:
            roles = node.op.input_names(node.attributes) or [f"input{i}" for i in range(len(node.inputs))]
            reports[:0] = zip((f"{node.name}_{role}" for role in roles), node.inputs, strict=True)
        for name, entry in reports:
            callback(name.encode(), node.op.name.encode(), values[entry].detach())
    return outputs[0] if len(outputs) == 1 else outputs
