"""From a function of tensors to a tidy graph of torch's operators."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from mxops._fusion import nodes
from mxops._fusion.nodes import Uncapturable, arguments_of, aten, is_tensor, name_of, storages_of, value_of
from mxops._fusion.sizes import compute_sizes_from_inputs

_MAY_DO_NOTHING = {
    "to",
    "type_as",
    "contiguous",
    "alias",
    "view",
    "reshape",
    "expand",
    "slice",
    "flatten",
    "detach_",
}
_ALSO_POINTWISE = {
    f"{name}_" for name in ("hardswish", "hardsigmoid", "hardtanh", "relu6", "leaky_relu", "masked_fill")
}


def fakes_of(captured: GraphModule) -> list[Any]:
    """The inputs with which Dynamo made a graph."""
    if any(
        node.op == "get_attr" and isinstance(getattr(captured, node.target), GraphModule)
        for node in captured.graph.nodes
    ):
        raise Uncapturable("it has a graph within its graph, as torch.cond makes")
    return [node.meta["example_value"] for node in captured.graph.find_nodes(op="placeholder")]


def trace(function: Callable[..., Any], fake_inputs: Sequence[Any]) -> GraphModule:
    """Operators stay whole, as `linear` and `scaled_dot_product_attention` are called."""
    tensors: list[Any] = [x for x in fake_inputs if isinstance(x, torch.Tensor)]
    if not all(type(x) is FakeTensor and x.is_cpu for x in tensors):
        raise Uncapturable("not all of its tensors are plain and on the CPU")
    with tensors[0].fake_mode if tensors else FakeTensorMode():
        module = make_fx(lambda *inputs: function(*inputs), pre_dispatch=True, _allow_non_fake_inputs=True)(
            *fake_inputs
        )
    graph = module.graph
    _remove_mode_switches(graph)
    for node in filter(is_tensor, graph.nodes):
        value = value_of(node)
        if not value.is_cpu or value.layout != torch.strided or value.is_nested:
            raise Uncapturable("not all of its tensors are dense and on the CPU")
    if any(
        has_free_unbacked_symbols(x)
        for x in map(value_of, graph.nodes)
        if isinstance(x, (torch.Tensor, *nodes.SYMBOLIC))
    ):
        raise Uncapturable("it takes a number or a size from a tensor's values")
    if any(isinstance(getattr(module, node.target), FakeTensor) for node in graph.find_nodes(op="get_attr")):
        raise Uncapturable("it makes a tensor in a way that torch's tracer does not follow")
    compute_sizes_from_inputs(graph)
    for node in list(graph.nodes):
        if _does_nothing(node) and all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    nodes.remove_dead(graph)
    _write_out_of_place(graph)
    return module


def _remove_mode_switches(graph: Graph) -> None:
    for node in list(reversed(graph.nodes)):
        name = name_of(node)
        if name == "_set_grad_enabled" and node.args[0]:
            raise Uncapturable("it turns gradients on")
        if name == "_enter_autocast" and node.args[0] == "cpu" and node.args[2]:
            raise Uncapturable("it turns autocast on")
        if name in ("_set_grad_enabled", "_enter_autocast", "_exit_autocast", "_assert_tensor_metadata"):
            graph.erase_node(node)


def _does_nothing(node: Node) -> bool:
    if not nodes.is_operator(node) or not is_tensor(node):
        return False
    if name_of(node).removesuffix("_") in ("dropout", "feature_dropout", "alpha_dropout"):
        return not arguments_of(node)["train"]
    if name_of(node) == "detach":  # gradients are off
        return True
    if name_of(node) not in _MAY_DO_NOTHING or not nodes.are_alike(node, node.args[0]):
        return False
    before, after = ([nodes.expression(each) for each in value_of(x).stride()] for x in (node.args[0], node))
    is_same = all(size == 1 or a == b for size, a, b in zip(nodes.shape_of(node), before, after, strict=True))
    # The stride of an axis of size 1 can decide the layout of later results, so outputs may depend on it.
    return storages_of(node) == storages_of(node.all_input_nodes[0]) and (
        before == after or (is_same and name_of(node) == "reshape")
    )


def _write_out_of_place(graph: Graph) -> None:
    """`y += x` and `relu_`, where nothing else can see the write. Patterns then need no second spelling."""
    places, sharers = {node: place for place, node in enumerate(graph.nodes)}, defaultdict(list)
    for node in graph.nodes:
        for storage in storages_of(node):
            sharers[storage].append(node)
    for node in graph.nodes:
        if not node.args or nodes.written_by(node) != [node.args[0]] or not is_tensor(node.args[0]):
            continue
        overload = getattr(
            getattr(aten, name_of(node).removesuffix("_"), None), node.target._overloadname, None
        )
        earlier = [x for storage in storages_of(node) for x in sharers[storage] if places[x] < places[node]]
        if (
            overload is not None
            and (torch.Tag.pointwise in overload.tags or name_of(node) in _ALSO_POINTWISE)
            and not overload._schema.is_mutable
            and all(nodes.dtype_of(x) in (None, nodes.dtype_of(node)) for x in node.all_input_nodes)
            and all(
                x.op == "call_function" and max(map(places.__getitem__, x.users), default=0) <= places[node]
                for x in earlier
            )
        ):
            node.target, node.meta["is relaid"] = overload, True
