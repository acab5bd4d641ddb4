"""Reads the nodes of MXNet's fused and int8 graphs as plain operators.

An int8 operator becomes its float one, between `dequantize` and `quantize_v2`. Activations are then rounded
where MXNet rounded them, but products are summed in floats.
"""

from collections.abc import Sequence

import torch

from mxops.gluon_compat._core.dtypes import TYPE_FLAGS
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._graph.nodes import Entry, Node, copy_graph, in_order
from mxops.gluon_compat._operators.table import OPERATORS

_FUSED = {"_sg_mkldnn_conv", "_sg_mkldnn_fully_connected"}
_FLOAT_FORMS = {
    "_contrib_quantized_act": "Activation",
    "_contrib_quantized_batch_norm": "BatchNorm",
    "_contrib_quantized_concat": "Concat",
    "_contrib_quantized_conv": "Convolution",
    "_contrib_quantized_elemwise_add": "elemwise_add",
    "_contrib_quantized_elemwise_mul": "elemwise_mul",
    "_contrib_quantized_embedding": "Embedding",
    "_contrib_quantized_flatten": "Flatten",
    "_contrib_quantized_fully_connected": "FullyConnected",
    "_contrib_quantized_pooling": "Pooling",
    "_contrib_requantize": "_copy",
}
_RANGE = ("min_calib_range", "max_calib_range")
_ROUNDING = ("_contrib_quantize", "_contrib_quantize_v2")


def check_backend(caller: str, backend: object) -> None:
    if backend not in ("MKLDNN", "MKLDNN_QUANTIZE"):
        raise NotImplementedError(f"{caller}: there is no graph backend {backend!r}")


def _is_set(text: dict[str, str], key: str) -> bool:
    return text.get(key, "").lower() in ("true", "1")


def _in_mxnets_order(heads: Sequence[Entry]) -> list[Entry]:
    """The subgraph's variables as the fused node takes them: layer by layer, and what is added comes last."""
    nodes = sorted(
        (node for node in in_order(heads) if node.op), key=lambda node: str(node).startswith("elemwise_add")
    )
    return list(dict.fromkeys(entry for node in nodes for entry in node.inputs if entry[0].op is None))


class Unfolder:
    """For the nodes of one file, in order."""

    def __init__(self) -> None:
        # Where MXNet has int32, or moves its input's levels as they are.
        self._unrounded: dict[Node, Entry] = {}

    def takes(self, kind: str, inputs: Sequence[Entry]) -> bool:
        is_of_ours = kind == "_contrib_dequantize" and bool(inputs) and inputs[0][0] in self._unrounded
        return is_of_ours or kind in _FUSED or kind in _FLOAT_FORMS

    def _as_floats(self, name: str, arrays: Sequence[Entry], ranges: Sequence[Entry]) -> list[Entry]:
        """`ranges` has a pair for each array of levels, in order. The others are floats, or indices."""
        pairs, floats = list(zip(ranges[::2], ranges[1::2], strict=True)), []
        for at, entry in enumerate(arrays):
            source = entry[0]
            is_rounded = source.op is not None and source.op.name in _ROUNDING
            is_stored = (
                source.op is None and bool(pairs) and pairs[0][0][0].name.startswith(f"{source.name}_m")
            )
            if is_stored:
                source.text["__dtype__"] = str(TYPE_FLAGS[torch.int8])
            if source in self._unrounded:
                entry = self._unrounded[source]
            elif is_rounded or is_stored:
                ends = [(source, 1), (source, 2)] if is_rounded else pairs[0]
                entry = Node(OPERATORS["_contrib_dequantize"], f"{name}_input{at}", {}, [entry, *ends]), 0
            pairs = pairs[is_rounded or is_stored :]
            floats.append(entry)
        if pairs:
            raise MXNetError(
                f"it has a range, {pairs[0][0][0].name!r:.80}, that belongs to none of its inputs"
            )
        return floats

    def node(
        self,
        kind: str,
        name: str,
        text: dict[str, str],
        inputs: list[Entry],
        subgraphs: Sequence[Sequence[Entry]],
    ) -> Node:
        if kind == "_contrib_dequantize":
            return Node(OPERATORS["_copy"], name, {}, [self._unrounded[inputs[0][0]]])
        result = (
            self._fused(name, inputs, subgraphs) if kind in _FUSED else self._plain(kind, name, text, inputs)
        )
        if _is_set(text, "enable_float_output") or (kind in _FUSED and not _is_set(text, "quantized")):
            result.name = name
            return result
        calibrated = {key: text[key] for key in _RANGE if text.get(key, "None") != "None"}
        settings = calibrated | {"out_type": text.get("out_type", "auto") if calibrated else "int8"}
        rounded = Node(OPERATORS["_contrib_quantize_v2"], name, settings, [(result, 0)])
        if not calibrated and kind != "_contrib_requantize":
            self._unrounded[rounded] = result, 0
        return rounded

    def _fused(self, name: str, inputs: list[Entry], subgraphs: Sequence[Sequence[Entry]]) -> Node:
        if len(subgraphs) != 1 or len(subgraphs[0]) != 1 or subgraphs[0][0][0].op is None:
            raise MXNetError("expected one subgraph, with one result")
        variables = _in_mxnets_order(subgraphs[0])
        floats = self._as_floats(name, inputs[: len(variables)], inputs[len(variables) :])
        return copy_graph(subgraphs[0], dict(zip(variables, floats, strict=True)))[0][0]

    def _plain(self, kind: str, name: str, text: dict[str, str], inputs: list[Entry]) -> Node:
        op = OPERATORS[_FLOAT_FORMS[kind]]
        own = {key: value for key, value in text.items() if key in op.parsers or key == op.count_attribute}
        count = len(inputs) // 3 if op.variadic else len(op.input_names(op.parse(own)))
        floats = self._as_floats(name, inputs[:count], inputs[count:])
        op.arrange(floats, op.parse(own))
        return Node(op, f"{name}_float", own, floats)
