"""A symbol as a table, or as a drawing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat._graph.nodes import Entry, Node, in_order
from mxops.gluon_compat.symbol import Symbol

__all__ = ["plot_network", "print_summary"]

_COUNTED = ("BatchNorm", "Convolution", "Embedding", "FullyConnected")
_WEIGHT_ENDINGS = (
    *("_weight", "_bias", "_beta", "_gamma"),
    *("_moving_var", "_moving_mean", "_running_var", "_running_mean"),
)
_COLOURS = {
    "null": "#8dd3c7",
    "BatchNorm": "#bebada",
    "Pooling": "#80b1d3",
    "Softmax": "#b3de69",
    **dict.fromkeys(["Convolution", "FullyConnected"], "#fb8072"),
    **dict.fromkeys(["Activation", "LeakyReLU"], "#ffffb3"),
    **dict.fromkeys(["Concat", "Flatten", "Reshape"], "#fdb462"),
}


def _inferred(symbol: Symbol, what: str, given: Mapping[str, Any] | None) -> dict[Entry, Any]:
    """The shape or the type of every result, or of none if nothing is given."""
    if not isinstance(symbol, Symbol):
        raise TypeError(f"expected a Symbol, got {type(symbol).__name__}")
    if given is None:
        return {}
    internals = symbol.get_internals()
    _, found, _ = getattr(internals, f"infer_{what}")(**given)
    if found is None:
        raise ValueError(f"{dict(given)} does not fix the {what} of every layer")
    return dict(zip(internals._heads, found, strict=True))


def _kind(node: Node) -> str:
    return node.op.name if node.op else "null"


def _crossed(sizes: Any) -> str:
    return "x".join(map(str, sizes))


def _parameter_count(node: Node, shapes: Mapping[Entry, Any]) -> int:
    if _kind(node) not in _COUNTED:
        return 0
    own = {name: entry for name, entry in node.named_inputs() if name in ("weight", "bias", "gamma", "beta")}
    if shapes:
        return sum(math.prod(shapes[entry]) for entry in own.values())
    sizes = node.attributes  # without shapes, only what they fix can be counted
    if _kind(node) == "Embedding":
        return sizes["input_dim"] * sizes["output_dim"]
    return sizes.get("num_filter") or sizes["num_hidden"] if "bias" in own else 0


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Any] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = [0.44, 0.64, 0.74, 1.0],
) -> None:
    """A row for each layer. `positions` are where the columns end, as shares of the line or in characters."""
    shapes = _inferred(symbol, "shape", shape)
    ends = [int(line_length * end if positions[-1] <= 1 else end) for end in positions]

    def row(*cells: Any) -> str:
        line = ""
        for cell, end in zip(cells, ends, strict=False):
            line = f"{line}{cell}"[:end].ljust(end)
        return line

    layers = [node for at, node in enumerate(in_order(symbol._heads)) if node.op or at == 0]
    counts = [_parameter_count(node, shapes) for node in layers]
    blocks = []
    for node, count in zip(layers, counts, strict=True):
        sources = [source.name for source, _ in node.inputs if source.op or source is layers[0]] or [""]
        size = _crossed(shapes.get((node, 0), ())[1:]) if len(node.output_names) == 1 else ""
        title = f"{node.name}({_kind(node)})"
        blocks.append([row(title, size, count, sources[0]), *(row("", "", "", name) for name in sources[1:])])
    thin, thick = "_" * line_length, "=" * line_length
    header = row("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    body = f"\n{thin}\n".join(map("\n".join, blocks))
    print(thin, header, thick, body, thick, f"Total params: {sum(counts)}", thin, sep="\n")


def _label(node: Node) -> str:
    kind, given = _kind(node), node.attributes
    window = f"{_crossed(given.get('kernel', ()))}/{_crossed(given.get('stride') or [1])}"
    match kind:
        case "Convolution":
            return f"{kind}\n{window}, {given['num_filter']}"
        case "FullyConnected":
            return f"{kind}\n{given['num_hidden']}"
        case "Activation" | "LeakyReLU":
            return f"{kind}\n{node.setting('act_type')}"
        case "Pooling":
            return f"{kind}\n{node.setting('pool_type')}, {window}"
        case "Custom":
            return node.text["op_type"]
    return node.name


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Any] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] = {},
    hide_weights: bool = True,
) -> Any:
    """A `graphviz.Digraph`. With `shape` or `dtype` for the inputs, the edges show them."""
    try:
        from graphviz import Digraph  # type: ignore[import-untyped]
    except ImportError as error:
        raise ImportError("plot_network needs graphviz: pip install graphviz") from error
    shapes, dtypes = _inferred(symbol, "shape", shape), _inferred(symbol, "type", dtype)
    style = {"shape": "box", "fixedsize": "true", "width": "1.3", "height": "0.8034", "style": "filled"}
    drawing, nodes = Digraph(name=title, format=save_format), in_order(symbol._heads)
    hidden = {node for node in nodes if hide_weights and not node.op and node.name.endswith(_WEIGHT_ENDINGS)}
    for node in nodes:
        if node not in hidden:
            look = {"fillcolor": _COLOURS.get(_kind(node), "#fccde5")}
            look |= {} if node.op else {"shape": "oval"}
            drawing.node(node.name, _label(node), **(style | dict(node_attrs) | look))
    for node in nodes:
        for entry in node.inputs:
            if entry[0] not in hidden:
                label = _crossed(shapes.get(entry, ())[1:])
                label += f"({np.dtype(dtypes[entry]).name})" if dtypes else ""
                drawing.edge(node.name, entry[0].name, label, dir="back", arrowtail="open")
    return drawing
