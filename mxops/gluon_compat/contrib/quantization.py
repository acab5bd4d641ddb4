"""Dense layers and embeddings in eight bits, on the kernels of `mxops.quantize`.

Those scale each block of inputs as it comes, so nothing is calibrated. The arguments that choose data, ranges
and integer types are taken, and have no effect. Convolutions stay float.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from mxops._quantize.matrix import is_worth_packing
from mxops.gluon_compat import ndarray
from mxops.gluon_compat._core.context import Context, cpu
from mxops.gluon_compat._core.dtypes import TYPE_FLAGS, dtype_name
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._graph.nodes import Entry, Node, copy_graph, in_order
from mxops.gluon_compat._operators.classic.quantized_layers import PARTS, parts_of
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.gluon import SymbolBlock
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol

__all__ = [
    "CalibrationCollector",
    "calib_graph",
    "quantize_graph",
    "quantize_model",
    "quantize_model_mkldnn",
    "quantize_net",
    "quantize_net_v2",
]

Arrays = Mapping[str, NDArray]
_Model = tuple[Symbol, dict[str, NDArray], Arrays]
_QUANTIZED = {
    OPERATORS["FullyConnected"]: OPERATORS["_mxops_quantized_dense"],
    OPERATORS["Embedding"]: OPERATORS["_mxops_quantized_embedding"],
}
_CPU = cpu()


class CalibrationCollector:
    """For programs that pass their data through a model to calibrate it."""

    def collect(self, name: Any, arr: Any) -> None:
        """There are no ranges to find."""


def _names(argument: str, names: Iterable[str] | None) -> list[str]:
    if isinstance(names, str):
        raise ValueError(f"expected a list of names as {argument}, got the string {names!r}")
    return list(names or ())


def _weights_to_quantize(heads: Sequence[Entry], arrays: Arrays, left: set[str]) -> dict[Node, list[Node]]:
    """With their layers. A weight that anything else reads has to stay float, so it does for all."""
    nodes, layers = in_order(heads), defaultdict[Node, list[Node]](list)
    uses = Counter(source for node in nodes for source, _ in node.inputs) + Counter(node for node, _ in heads)
    for node in nodes:
        if node.op and node.op in _QUANTIZED and not {node.name, node.op.name} & left:
            layers[node.inputs[1][0]].append(node)
    return {
        weight: own
        for weight, own in layers.items()
        if weight.op is None and uses[weight] == len(own) and weight.name in arrays
        if (array := arrays[weight.name]).stype == "default" and array.handle.is_floating_point()
        if array.ndim == 2 and is_worth_packing(*array.shape)
    }


def _rewrite(weight: Node, layers: Sequence[Node], values: torch.Tensor) -> None:
    parts = [
        (Node(None, f"{weight.name}_quantized_{part}", {"__dtype__": str(TYPE_FLAGS[dtype])}), 0)
        for part, dtype in PARTS.items()
    ]
    settings = {"rows": values.shape[0], "columns": values.shape[1], "dtype": dtype_name(values.dtype)}
    for node in layers:
        assert node.op
        node.op = op = _QUANTIZED[node.op]
        node.text = {key: str(value) for key, value in (node.text | settings).items() if key in op.parsers}
        node.attributes, node.inputs[1:2] = op.parse(node.text), parts


def _arguments_for(graph: Symbol, arrays: Arrays) -> dict[str, NDArray]:
    """From the float model's."""
    needed, found = set(graph.list_arguments()), {}
    for name, array in arrays.items():
        if name in needed:
            found[name] = array
        elif f"{name}_quantized_codes" in needed:
            if not array.handle.isfinite().all():
                raise MXNetError(f"cannot quantize '{name}': some of its values are not finite")
            for part, values in parts_of(array.handle.cpu()).items():
                found[f"{name}_quantized_{part}"] = NDArray(values).as_in_context(array.context)
    return found


def quantize_model(
    sym: Symbol,
    arg_params: Arrays,
    aux_params: Arrays,
    data_names: Sequence[str] = ("data",),
    label_names: Sequence[str] = ("softmax_label",),
    ctx: Context = _CPU,
    excluded_sym_names: Sequence[str] | None = None,
    excluded_op_names: Sequence[str] | None = None,
    calib_mode: str = "entropy",
    calib_data: Any = None,
    num_calib_examples: int | None = None,
    quantized_dtype: str = "int8",
    quantize_mode: str = "smart",
    quantize_granularity: str = "tensor-wise",
    logger: Any = None,
) -> _Model:
    """A new graph with its arguments and states. It logs how many layers it changed, and how many it left."""
    if quantized_dtype not in ("int8", "uint8", "auto"):
        raise ValueError(f"expected the quantized_dtype 'int8', 'uint8' or 'auto', got {quantized_dtype!r}")
    left = {
        *_names("excluded_sym_names", excluded_sym_names),
        *_names("excluded_op_names", excluded_op_names),
    }
    heads = copy_graph(sym._heads)
    chosen = _weights_to_quantize(heads, arg_params, left)
    for weight, layers in chosen.items():
        _rewrite(weight, layers, arg_params[weight.name].handle)
    floats = Counter(node.op.name for node in in_order(heads) if node.op and "weight" in node.op.inputs)
    (logger or logging.getLogger(__name__)).log(
        logging.WARNING if floats else logging.INFO,
        f"Layers quantized: {sum(map(len, chosen.values()))}. "
        f"Left float: {', '.join(f'{count} {kind}' for kind, count in floats.items()) or 'none'}.",
    )
    graph = sym._kind(heads)
    return graph, _arguments_for(graph, arg_params), aux_params


quantize_model_mkldnn = quantize_model


def quantize_graph(
    sym: Symbol,
    arg_params: Arrays,
    aux_params: Arrays,
    ctx: Context = _CPU,
    excluded_sym_names: Sequence[str] | None = None,
    excluded_op_names: Sequence[str] | None = None,
    calib_mode: str = "entropy",
    quantized_dtype: str = "int8",
    quantize_mode: str = "full",
    quantize_granularity: str = "tensor-wise",
    LayerOutputCollector: Any = None,
    logger: Any = None,
) -> tuple[Symbol, dict[str, NDArray], Arrays, Any]:
    """`quantize_model`'s results, and a collector unless `calib_mode` is 'none'."""
    model = quantize_model(
        sym,
        arg_params,
        aux_params,
        excluded_sym_names=excluded_sym_names,
        excluded_op_names=excluded_op_names,
        quantized_dtype=quantized_dtype,
        logger=logger,
    )
    return *model, None if calib_mode in (None, "none") else LayerOutputCollector or CalibrationCollector()


def calib_graph(
    qsym: Symbol,
    arg_params: Arrays,
    aux_params: Arrays,
    collector: Any,
    calib_mode: str = "entropy",
    quantized_dtype: str = "int8",
    logger: Any = logging,
) -> _Model:
    """The graph of `quantize_graph`, with its arguments made from the float ones."""
    return qsym, _arguments_for(qsym, arg_params), aux_params


def _run_once(network: Any, calib_data: Any, data_shapes: Sequence[Any] | None) -> None:
    """To trace it. A loader's batch does not say where its labels begin."""
    if described := data_shapes or getattr(calib_data, "provide_data", None):
        batch = [ndarray.ones(one[1], dtype=getattr(one, "dtype", None)) for one in described]
    elif calib_data is None:
        raise ValueError("expected data_shapes or calib_data, to know the network's inputs")
    else:
        first = next(iter(calib_data))
        batch = list(first) if isinstance(first, list | tuple) else [first]
    for count in range(len(batch), 0, -1):
        try:
            network(*batch[:count])
            return
        except (TypeError, ValueError):
            if count == 1:
                raise


def quantize_net_v2(
    network: Any,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    quantize_granularity: str = "tensor-wise",
    exclude_layers: Sequence[str] | None = None,
    exclude_layers_match: Sequence[str] | None = None,
    exclude_operators: Sequence[str] | None = None,
    calib_data: Any = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str = "none",
    num_calib_examples: int | None = None,
    ctx: Context = _CPU,
    LayerOutputCollector: Any = None,
    logger: Any = None,
) -> SymbolBlock:
    """`quantize_model` for a `HybridBlock`, which it hybridizes. The result has its own parameters."""
    network.hybridize()
    _run_once(network, calib_data, data_shapes)
    inputs, output = network._cached_graph
    pieces = _names("exclude_layers_match", exclude_layers_match)
    matched = [node.name for node in in_order(output._heads) if any(piece in node.name for piece in pieces)]
    used = set(output.list_inputs())
    arrays = {name: one._reduce() for name, one in network._parameters_by_name().items() if name in used}
    graph, arguments, _ = quantize_model(
        output,
        arrays,
        {},
        excluded_sym_names=_names("exclude_layers", exclude_layers) + matched,
        excluded_op_names=exclude_operators,
        quantized_dtype=quantized_dtype,
        logger=logger,
    )
    block, values = SymbolBlock(graph, inputs), arrays | arguments
    for name, parameter in block.params.items():
        parameter.grad_req = "null"
        parameter._load_init(values[name], ctx, cast_dtype=True, dtype_source="saved")
    return block


def quantize_net(
    network: Any,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    exclude_layers: Sequence[str] | None = None,
    exclude_layers_match: Sequence[str] | None = None,
    exclude_operators: Sequence[str] | None = None,
    calib_data: Any = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str = "none",
    num_calib_examples: int | None = None,
    ctx: Context = _CPU,
    logger: Any = None,
) -> SymbolBlock:
    return quantize_net_v2(**locals())
