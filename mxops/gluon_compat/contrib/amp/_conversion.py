"""Writes the casts of mixed precision into a graph."""

from collections.abc import Mapping
from typing import Any

from mxops.gluon_compat import gluon
from mxops.gluon_compat._core.dtypes import TYPE_FLAGS, dtype_name
from mxops.gluon_compat._graph.nodes import Entry, Node, copy_graph, entry_name, in_order
from mxops.gluon_compat._operators.precision import WIDEST
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.contrib.amp.lists import _narrow_dtype, _precision
from mxops.gluon_compat.module import BucketingModule
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol

_Names = list[str] | None
_Arrays = Mapping[str, NDArray]


def _cast_inputs(node: Node, target: Any, casts: dict[tuple[Entry, Any], Entry]) -> None:
    assert node.op
    free = {at for at, (name, _) in enumerate(node.named_inputs()) if name in node.op.free_inputs}
    places = [at for at in range(len(node.inputs)) if at not in free]
    if target != WIDEST:
        for at in places:
            if (key := (node.inputs[at], target)) not in casts:
                name, text = f"{entry_name(key[0])}_amp_cast_{dtype_name(target)}", dtype_name(target)
                casts[key] = Node(OPERATORS["amp_cast"], name, {"dtype": text}, [key[0]]), 0
            node.inputs[at] = casts[key]
    elif len(places) > 1:
        inputs, count = [node.inputs[at] for at in places], {"num_outputs": str(len(places))}
        widest = Node(OPERATORS["amp_multicast"], f"{node.name}_amp_multicast", count, inputs)
        for at, entry in zip(places, widest.results(), strict=True):
            node.inputs[at] = entry


def _only_read_as(heads: list[Entry], dtype: Any) -> list[Node]:
    """The variables that go nowhere but into a cast to `dtype`."""
    nodes = in_order(heads)
    others = [
        node for node in nodes if not (node.op is OPERATORS["amp_cast"] and node.setting("dtype") == dtype)
    ]
    read = {source for source, _ in (*heads, *(entry for node in others for entry in node.inputs))}
    return [node for node in nodes if node.op is None and node not in read]


def convert_symbol(
    sym: Symbol,
    target_dtype: Any = "float16",
    target_dtype_ops: _Names = None,
    fp32_ops: _Names = None,
    conditional_fp32_ops: Any = None,
    excluded_sym_names: _Names = None,
    data_names: _Names = None,
    cast_optional_params: bool = False,
) -> Symbol:
    """`cast_optional_params` narrows the variables outside `data_names` that are only read narrow."""
    if not isinstance(sym, Symbol):
        raise AssertionError(f"expected a Symbol, got {type(sym).__name__}")
    rules = _precision(target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops)
    heads, casts = copy_graph(sym._heads), dict[tuple[Entry, Any], Entry]()
    for node in in_order(heads):
        if node.op and (target := rules.target(node.op, node.attributes)) is not None:
            is_excluded = target == rules.dtype and node.name in (excluded_sym_names or ())
            _cast_inputs(node, WIDEST if is_excluded else target, casts)
    for variable in _only_read_as(heads, rules.dtype) if cast_optional_params and data_names else ():
        if variable.name not in (data_names or ()):
            variable.text["__dtype__"] = str(TYPE_FLAGS[rules.dtype])
    return sym._kind(heads)


def _as_declared(sym: Symbol, arrays: _Arrays, target_dtype: Any) -> dict[str, NDArray]:
    dtype, attributes = _narrow_dtype(target_dtype), sym.attr_dict()
    flags = {name: attributes.get(name, {}).get("__dtype__") for name in arrays}
    return {
        name: x.astype(dtype) if flags[name] == str(TYPE_FLAGS[dtype]) else x for name, x in arrays.items()
    }


def convert_model(
    sym: Symbol,
    arg_params: _Arrays,
    aux_params: _Arrays,
    target_dtype: Any = "float16",
    target_dtype_ops: _Names = None,
    fp32_ops: _Names = None,
    conditional_fp32_ops: Any = None,
    excluded_sym_names: _Names = None,
    cast_optional_params: bool = False,
) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    inputs = [name for name in sym.list_inputs() if name not in arg_params and name not in aux_params]
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    sym = convert_symbol(sym, target_dtype, *lists, inputs, cast_optional_params)
    return sym, _as_declared(sym, arg_params, target_dtype), _as_declared(sym, aux_params, target_dtype)


def convert_hybrid_block(
    block: gluon.HybridBlock,
    target_dtype: Any = "float16",
    target_dtype_ops: _Names = None,
    fp32_ops: _Names = None,
    conditional_fp32_ops: Any = None,
    excluded_sym_names: _Names = None,
    ctx: Any = None,
    cast_optional_params: bool = False,
) -> gluon.SymbolBlock:
    """A new block with copies of the weights, on `ctx` or where they are."""
    if not isinstance(block, gluon.HybridBlock):
        raise AssertionError(f"expected a HybridBlock, got {type(block).__name__}")
    if not block._cached_graph:
        raise RuntimeError("there is no graph to convert yet: call hybridize(), then run the block once")
    inputs, output = block._cached_graph
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    output = convert_symbol(output, target_dtype, *lists, [x.name for x in inputs], cast_optional_params)
    converted, originals = gluon.SymbolBlock(output, inputs), block._parameters_by_name()
    converted._in_format, converted._out_format = block._in_format, block._out_format
    arrays = _as_declared(
        output, {name: originals[name]._reduce() for name in converted.params}, target_dtype
    )
    for name, parameter in converted.params.items():
        parameter._load_init(arrays[name], ctx or originals[name].list_ctx(), True, "saved")
    return converted


def convert_bucketing_module(
    bucketing_mod: BucketingModule,
    target_dtype: Any = "float16",
    target_dtype_ops: _Names = None,
    fp32_ops: _Names = None,
    conditional_fp32_ops: Any = None,
    excluded_sym_names: _Names = None,
    cast_optional_params: bool = False,
) -> BucketingModule:
    """Of the buckets that the module has met. The result has to be bound."""
    if not (isinstance(bucketing_mod, BucketingModule) and bucketing_mod.params_initialized):
        raise AssertionError("expected a BucketingModule whose parameters are initialized")
    symbols, weights = {}, bucketing_mod.get_params()
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    for key, module in bucketing_mod._buckets.items():
        symbols[key], arguments, states = convert_model(
            module.symbol, *weights, target_dtype, *lists, cast_optional_params
        )
    return BucketingModule.load_dict(
        symbols, bucketing_mod._sym_gen, bucketing_mod._default_bucket_key, arguments, states
    )
