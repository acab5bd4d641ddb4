"""A checkpoint, as a graph for prediction with its weights and its inputs."""

import os
import re
from collections.abc import Container, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mxops.gluon_compat import ndarray, symbol
from mxops.gluon_compat._core.context import cpu
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes, switched
from mxops.gluon_compat._graph.nodes import Entry, Node, copy_graph, in_order
from mxops.gluon_compat._graph.shapes import infer_shapes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat.gluon.block import SymbolBlock
from mxops.gluon_compat.gluon.utils import _brief_print_list
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.rnn import FusedRNNCell
from mxops.gluon_compat.symbol import Symbol

_UNCHANGED = ("LinearRegressionOutput", "MAERegressionOutput", "MakeLoss", "SVMOutput")
_WEIGHT_ROLES = ("beta", "bias", "gamma", "moving_mean", "moving_var", "parameters", "weight")


def weights_file(prefix: str, epoch: int | None) -> str:
    if epoch is not None:
        return f"{prefix}-{epoch:04d}.params"
    folder, stem = os.path.split(prefix)
    matches = [re.fullmatch(rf"{re.escape(stem)}-(\d{{4,}})\.params", n) for n in os.listdir(folder or ".")]
    if not (epochs := [match[1] for match in matches if match]):
        raise MXNetError(f"there is no file of weights such as '{prefix}-0000.params'")
    return f"{prefix}-{max(epochs, key=int)}.params"


def _prediction(node: Node) -> Symbol | None:
    """What an output layer gives, without its label."""
    kind, data = node.op and node.op.name, Symbol(node.inputs[:1])
    if kind in _UNCHANGED:
        return symbol.identity(data)
    if kind == "LogisticRegressionOutput":
        return data.sigmoid()
    if kind != "SoftmaxOutput":
        return None
    if node.setting("multi_output") or node.setting("preserve_shape"):
        return data.softmax(axis=1 if node.setting("multi_output") else -1)
    return data.flatten().softmax().reshape_like(data)


def _without_labels(graph: Symbol) -> Symbol:
    heads = copy_graph(graph._heads)
    for node in in_order(heads):
        if (prediction := _prediction(node)) is not None:
            new = prediction._heads[0][0]
            node.op, node.text, node.attributes, node.inputs = new.op, new.text, new.attributes, new.inputs
    return Symbol(heads)


def _packed(nodes: Sequence[Node], arrays: dict[str, NDArray]) -> dict[str, NDArray]:
    """`save_rnn_checkpoint` stores a fused cell's weights gate by gate."""
    for node in nodes:
        name = node.inputs[1][0].name if node.op and node.op.name == "RNN" else ""
        prefix = name.removesuffix("parameters")
        if (
            node.op
            and name != prefix
            and name not in arrays
            and any(key.startswith(f"{prefix}l0_i2h") for key in arrays)
        ):
            options = SimpleNamespace(**node.op.defaults | node.attributes)
            cell = FusedRNNCell(
                options.state_size, options.num_layers, options.mode, options.bidirectional, prefix=prefix
            )
            try:
                arrays = cell.pack_weights(arrays)
            except KeyError as error:
                raise MXNetError(f"the weights of {node} lack {error}") from None
    return arrays


class Checkpoint:
    """Each of `graph` and `weights` is the thing itself or the name of its file."""

    def __init__(self, graph: Any, weights: Any) -> None:
        self.files = [os.fspath(part) for part in (graph, weights) if isinstance(part, str | os.PathLike)]
        is_file = not isinstance(graph, Symbol)
        self.symbol_name = f"'{graph}'" if is_file else "the symbol"
        self.weights_name = "the parameters" if isinstance(weights, dict | list) else f"'{weights}'"
        with switched(numpy_shapes=False):
            self.original = symbol.load(graph) if is_file else graph.as_nd_ndarray()
        if not len(self.original):
            raise MXNetError(f"{self.symbol_name} has no outputs")
        self.numpy_shapes = b'"is_np_shape"' in Path(graph).read_bytes() if is_file else modes.numpy_shapes
        with switched(numpy_shapes=True):  # which reads weights in either format
            arrays = weights if isinstance(weights, dict | list) else ndarray.load(weights)
        if arrays and not isinstance(arrays, dict):
            if not all(isinstance(part, dict) for part in arrays):  # the arguments, and the states
                raise MXNetError(f"{self.weights_name} holds a list of arrays, without names")
            arrays = {name: array for part in arrays for name, array in part.items()}
        self.arrays: dict[str, NDArray] = {
            re.sub("^(arg|aux):", "", name): array.as_nd_ndarray().as_in_context(cpu())
            if array.stype == "default"
            else array.tostype("default")
            for name, array in dict(arrays or {}).items()
        }
        self.graph = _without_labels(self.original)
        self.nodes = in_order(self.graph._heads)
        self.arrays = _packed(self.nodes, self.arrays)
        self.variables = [node for node in self.nodes if node.op is None]
        for node in self.variables:
            node.text.pop("__storage_type__", None)
        needed = dict.fromkeys(node.name for node in self.variables)
        self.labels = [name for name in self.original.list_inputs() if name not in needed]
        self.inputs = [name for name in needed if name not in self.arrays]

    def check_weights(self, named_inputs: Container[str | None]) -> None:
        """A variable without a value is an input, unless the graph uses or describes it as a weight."""
        weights = {node.name for node in self.variables if "__lr_mult__" in node.text}
        for node in self.nodes:
            weights.update(source.name for role, (source, _) in node.named_inputs() if role in _WEIGHT_ROLES)
        weights.update(name for name in self.inputs if name.endswith(("_weight", "_bias")))
        if missing := [name for name in self.inputs if name in weights and name not in named_inputs]:
            raise MXNetError(
                f"{self.weights_name} lacks {_brief_print_list(missing)}, which {self.symbol_name} needs"
            )
        if not self.inputs:
            raise MXNetError(f"{self.symbol_name} has no inputs")

    def all_shapes(self, given: dict[str, Shape]) -> dict[Entry, Shape]:
        """As far as they follow. Shapes that do not fit raise MXNetError."""
        shapes = {name: array.shape for name, array in self.arrays.items()} | given
        fixed = {node: shapes[node.name] for node in self.variables if node.name in shapes}
        return infer_shapes(self.graph._heads, fixed, {n: None for n in self.variables if n not in fixed})

    def complete_shapes(self, given: dict[str, Shape]) -> dict[str, Shape]:
        """Those of the inputs."""
        known = self.all_shapes(given)
        found = {node.name: known[node, 0] for node in self.variables if (node, 0) in known}
        return {name: found[name] for name in self.inputs if name in found}

    def block(self, heads: Sequence[Entry]) -> SymbolBlock:
        block = SymbolBlock(Symbol(heads), [symbol.var(name) for name in self.inputs])
        block._reg_params = dict(block.params.items())  # by their whole names
        for name, parameter in block.params.items():
            parameter._load_init(self.arrays[name], None, cast_dtype=True, dtype_source="saved")
        return block
