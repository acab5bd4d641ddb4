"""Graphs as MXNet's JSON, in and out. What comes in is not trusted."""

import json
import re
from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._graph.nodes import Entry, Node, in_order
from mxops.gluon_compat._graph.optimized import Unfolder
from mxops.gluon_compat._operators.table import HINTS, INPUT_ERRORS, OPERATORS

_VERSION = 10901
_UNVERSIONED = 800
# Names that MXNet has dropped. Others, such as MultiBoxPrior, have only moved into contrib.
_RETIRED = {
    "CuDNNBatchNorm": "BatchNorm",
    "_CrossDeviceCopy": "_copy",
    "_sample_gennegbinomial": "_random_generalized_negative_binomial",
    "_sample_negbinomial": "_random_negative_binomial",
}
_MAX_NESTING = 20  # of loops and branches
MAX_RESULTS = 1 << 20  # of all nodes together, beyond one each: a count in a file must not exhaust memory


def _describe(heads: Sequence[Entry]) -> dict[str, Any]:
    nodes = in_order(heads)
    numbers = {node: number for number, node in enumerate(nodes)}
    described, row_starts = [], [0]
    for node in nodes:
        if node.op and node.op.name not in OPERATORS:
            raise NotImplementedError(
                f"{node} has no form in MXNet's files; use save_parameters, or to_torch and torch.export"
            )
        item: dict[str, Any] = {"op": node.op.name if node.op else "null", "name": node.name}
        if node.text:
            item["attrs"] = dict(sorted(node.text.items()))
        states = node.auxiliary_inputs()
        item["inputs"] = [[numbers[entry[0]], entry[1], int(entry in states)] for entry in node.inputs]
        if node.subgraphs:
            item["subgraphs"] = [_describe(inner) for inner in node.subgraphs]
        described.append(item)
        row_starts.append(row_starts[-1] + len(node.output_names))
    return {
        "nodes": described,
        "arg_nodes": [numbers[node] for node in nodes if node.op is None],
        "node_row_ptr": row_starts,
        "heads": [[numbers[node], index, 0] for node, index in heads],
    }


def to_json(heads: Sequence[Entry]) -> str:
    """With a line for each node."""
    settings = {"is_np_shape": ["int", 1]} if modes.numpy_shapes else {}
    graph = _describe(heads) | {"attrs": settings | {"mxnet_version": ["int", _VERSION]}}
    nodes = ",\n".join(f"    {json.dumps(node, ensure_ascii=False)}" for node in graph.pop("nodes"))
    rest = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in graph.items())
    return f'{{\n  "nodes": [\n{nodes}\n  ],\n{rest}\n}}'


def _field(item: Any, key: str, kind: type, default: Any = None) -> Any:
    value = item.get(key, default) if isinstance(item, dict) else None
    if not isinstance(value, kind):
        raise MXNetError(f"expected an object with a {kind.__name__} as '{key}'")
    return value


class _Reader:
    def __init__(self, version: int, numpy_shapes: bool) -> None:
        self.version, self.numpy_shapes = version, numpy_shapes
        self.spare_results, self.unfolder = MAX_RESULTS, Unfolder()

    def graph(self, graph: Any, depth: int) -> list[Entry]:
        if depth > _MAX_NESTING:
            raise MXNetError(f"loops and branches are nested more than {_MAX_NESTING} deep")
        nodes: list[Node] = []
        for item in _field(graph, "nodes", list):
            try:
                nodes.append(self.node(item, nodes, depth))
            except INPUT_ERRORS as error:
                name = item.get("name") if isinstance(item, dict) else None
                raise MXNetError(f"node {len(nodes)} ({name!r:.80}): {error}") from None
        return [self.entry(head, nodes) for head in _field(graph, "heads", list)]

    def entry(self, reference: Any, earlier: list[Node]) -> Entry:
        if (
            not isinstance(reference, list)
            or len(reference) not in (2, 3)
            or set(map(type, reference)) != {int}
        ):
            raise MXNetError(f"expected a reference such as [3, 0, 0], got {reference!r:.80}")
        number, index = reference[:2]
        if not 0 <= number < len(earlier):
            raise MXNetError(
                f"it uses node {number}, which does not come before it: a cycle or a missing node"
            )
        if not 0 <= index < len(earlier[number].output_names):
            raise MXNetError(f"it uses result {index} of {earlier[number]}, which has no such result")
        return earlier[number], index

    def node(self, item: Any, earlier: list[Node], depth: int) -> Node:
        kind, name = _field(item, "op", str), _field(item, "name", str)
        text: dict[str, str] = {}
        for spelling in ("param", "attr", "attrs"):  # of MXNet 0.8, 0.9 and 1.0
            text |= _field(item, spelling, dict, {})
        if not all(isinstance(value, str) for value in text.values()):
            raise MXNetError("expected attributes that are strings")
        if "param" in item:  # "attr" then held the user's own
            own = [key for key in _field(item, "attr", dict, {}) if not key.endswith((*HINTS, "__"))]
            text = {
                f"__{key}__" if key in own and kind != "null" else key: value for key, value in text.items()
            }
        text = {f"__{key}__" if key in HINTS else key: value for key, value in text.items()}
        inputs = [self.entry(reference, earlier) for reference in _field(item, "inputs", list)]
        if kind == "null":
            if inputs:
                raise MXNetError("a variable cannot have inputs")
            if modes.numpy_shapes and not self.numpy_shapes and "__shape__" in text:
                text["__shape__"] = re.sub(r"\b0\b", "-1", text["__shape__"])  # either means "unknown"
            return Node(None, name, text)
        if self.unfolder.takes(kind, inputs):
            fused = [self.graph(inner, depth + 1) for inner in _field(item, "subgraphs", list, [])]
            return self.unfolder.node(kind, name, text, inputs, fused)
        if kind.startswith("_sample_") and not inputs and f"_random_{kind[8:]}" in OPERATORS:
            kind = f"_random_{kind[8:]}"  # until 0.11; the name now takes its parameters as arrays
        if (op := OPERATORS.get(_RETIRED.get(kind, kind)) or OPERATORS.get(f"_contrib_{kind}")) is None:
            raise MXNetError(f"mxops.gluon_compat does not have the operator {kind!r:.80}")
        # Such as weight_lr_mult, which was for the input called weight.
        for_inputs = {
            (key.removesuffix(f"_{hint}"), f"__{hint}__"): text.pop(key)
            for key in list(text)
            for hint in HINTS
            if key.endswith(f"_{hint}") and key not in op.parsers
        }
        if self.version < 905 and kind in ("argmax", "argmin") and text.get("axis") == "-1":
            del text["axis"]  # it meant all axes then
        if "subgraphs" in text:
            raise MXNetError("'subgraphs' is not an attribute")
        self.count_results(op.parse(text))
        subgraphs = [self.graph(inner, depth + 1) for inner in _field(item, "subgraphs", list, [])]
        if len(subgraphs) != (
            len(op.subgraph_inputs(op.defaults | op.parse(text))) if op.subgraph_inputs else 0
        ):
            raise MXNetError(f"{op.name} cannot have {len(subgraphs)} subgraphs")
        node = Node(op, name, text, inputs, subgraphs)
        if self.version < 900:  # states were not written as inputs then
            states = op.auxiliary_names(node.attributes)
            missing = [state for state in op.input_names(node.attributes)[len(inputs) :] if state in states]
            hints = {key: value for key, value in text.items() if key.strip("_") in HINTS}
            starts = {"moving_mean": '["zero", {}]', "moving_var": '["one", {}]'}
            for state in missing:
                start = {"__init__": starts[state]} if state in starts else {}
                node.inputs.append((Node(None, f"{name}_{state}", hints | start), 0))
        op.arrange(node.inputs, node.attributes)
        named = dict(node.named_inputs())
        for (input_name, key), value in for_inputs.items():
            if input_name in named:
                named[input_name][0].text[key] = value
        return node

    def count_results(self, attributes: dict[str, Any]) -> None:
        counts = [attributes.get(key) for key in ("num_outputs", "sections", "num_weights", "num_tensors")]
        self.spare_results -= max(
            (count - 1 for count in counts if isinstance(count, int) and count), default=0
        )
        if not 0 <= self.spare_results <= MAX_RESULTS:
            raise MXNetError(f"expected between 1 and {MAX_RESULTS} results")


def from_json(text: str | bytes, source: str) -> list[Entry]:
    """`source` names the file in errors."""
    try:
        graph = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        raise MXNetError(f"{source} is not JSON, or is cut short: {error}") from None
    try:
        settings = _field(graph, "attrs", dict, {})
        version = _field(settings, "mxnet_version", list, ["int", _UNVERSIONED])
        if len(version) != 2 or not isinstance(version[1], int):
            raise MXNetError("expected a number as mxnet_version")
        return _Reader(version[1], settings.get("is_np_shape") == ["int", 1]).graph(graph, 0)
    except MXNetError as error:
        raise MXNetError(f"{source} is not a usable symbol: {error}") from None
