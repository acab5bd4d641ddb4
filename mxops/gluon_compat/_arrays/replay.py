"""Turns the notes on the tape back into a graph."""

from typing import Any

from mxops.gluon_compat._arrays.tape import Origin, Variable
from mxops.gluon_compat._core.dtypes import dtype_name
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._graph.nodes import Entry, Node, copy_graph, variables
from mxops.gluon_compat._operators.attributes import as_text
from mxops.gluon_compat._operators.table import OPERATORS, Operator


def _node(op: Operator, name: str, attributes: dict[str, Any], inputs: list[Entry]) -> list[Entry]:
    plain: dict[str, Any] = {
        key: tuple(value) if isinstance(value, tuple) else value for key, value in attributes.items()
    }
    text = {key: dtype_name(value) if "dtype" in key else as_text(value) for key, value in plain.items()}
    return Node(
        op, name, text | ({op.count_attribute: str(len(inputs))} if op.count_attribute else {}), inputs
    ).results()


def _results(called: Any, name: str, attributes: dict[str, Any], inputs: list[Entry]) -> list[Entry]:
    """`called` is an operator, the heads of a graph, or a key of integers and slices."""
    if isinstance(called, Operator) and called.name in OPERATORS:
        return _node(called, name, attributes, inputs)
    if isinstance(called, list):
        return copy_graph(
            called, {(node, 0): entry for node, entry in zip(variables(called), inputs, strict=True)}
        )
    if isinstance(called, Operator):
        raise NotImplementedError(
            f"autograd.get_symbol: {called.name} has a symbol only when it is hybridized"
        )
    ranges = [slice(item, item + 1 or None) if type(item) is int else item for item in called]
    if bounds := [(item.start, item.stop, item.step) for item in ranges if isinstance(item, slice)]:
        region = dict(zip(("begin", "end", "step"), zip(*bounds, strict=True), strict=True))
        inputs = _node(OPERATORS["slice"], f"{name}_slice", region, inputs)
    return _node(OPERATORS["Reshape"], name, attributes, inputs)


def graph_of(origin: Origin) -> Entry:
    """Variables are called var0, var1 and so on. Arrays that were not recorded become null0, null1."""
    if not origin:
        raise MXNetError("get_symbol: the array is not in a recorded graph, or backward has freed that")
    entries: dict[int, Entry] = {}
    calls: dict[int, list[Entry]] = {}
    pending: list[Any] = [origin]

    def key(source: Any) -> int:
        return source if type(source) is int else id(source)

    while pending:  # a loop, since a recording may be deeper than Python's stack
        if key(source := pending.pop()) in entries:
            continue
        if type(source) in (int, Variable):
            stem = "var" if type(source) is Variable else "null"
            entries[key(source)] = Node(None, f"{stem}{len(entries) - len(calls)}", {}), 0
            continue
        if not source or type(source[-1]) is not tuple:
            raise NotImplementedError(
                "autograd.get_symbol: the recording has a step without a symbol, such as a Function, "
                "an assignment, a sparse operator or indexing by arrays"
            )
        called, attributes, inputs, index = source[-1]
        if waiting := [item for item in inputs if key(item) not in entries]:
            pending += [source, *reversed(waiting)]
            continue
        if id(inputs) not in calls:
            calls[id(inputs)] = _results(
                called, f"node_{len(calls)}", attributes, [entries[key(item)] for item in inputs]
            )
        entries[id(source)] = calls[id(inputs)][index]
    return entries[id(origin)]
