"""From a graph to the steps that csrc/hybridize/program.cpp runs."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.fx import Graph, GraphModule, Node, map_arg

from mxops._fusion import nodes
from mxops._fusion.fuse import fuse
from mxops._fusion.layouts import restore_layouts
from mxops._fusion.nodes import Uncapturable, name_of, storages_of
from mxops._fusion.tracing import trace
from mxops._hybridize.padding import skip_padding
from mxops._loader import native


class Program(NamedTuple):
    run: Callable[..., tuple[Any, ...]]
    traced: int  # operators on tensors
    operators: Counter[str]  # those that are left
    remark: str | None


def program_of(
    function: Callable[..., Any], fake_inputs: Sequence[Any], skips_padding: bool = False
) -> Program:
    """`function` returns a flat sequence."""
    module = trace(function, fake_inputs)
    graph, traced = module.graph, _operators_in(module).total()
    fuse(graph, grows_caches=True)
    _refuse_dequantized_products(graph)
    remark = skip_padding(graph) if skips_padding else None
    restore_layouts(graph)
    nodes.remove_dead(graph)
    return Program(_assembled(module), traced, _operators_in(module), remark)


def program_for(function: Callable[..., Any], tensors: Sequence[Tensor]) -> Program:
    """For a function of nothing but its tensors, and for those of these shapes, strides and dtypes."""
    with FakeTensorMode():
        fakes = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device) for x in tensors]
    return program_of(function, fakes)


def _refuse_dequantized_products(graph: Graph) -> None:
    """Outside a graph they reach the quantized kernel, which is far faster."""
    tables = [node for node in graph.nodes if name_of(node) == "quantized_rows"]
    dequantized = {
        storage
        for node in tables
        if name_of(node.all_input_nodes[0]) == "arange"
        for storage in storages_of(node)
    }
    for node in graph.nodes:
        is_product = name_of(node) in ("_linears", "linear", "matmul", "mm", "addmm", "bmm", "einsum")
        if is_product and any(storages_of(each) & dequantized for each in node.all_input_nodes[1:]):
            raise Uncapturable("it multiplies by a part of a quantized weight")


def _operators_in(module: GraphModule) -> Counter[str]:
    return Counter(
        name_of(node)
        for node in module.graph.nodes
        if nodes.is_operator(node) and name_of(node) != "sym_size"
    )


def _assembled(module: GraphModule) -> Callable[..., tuple[Any, ...]]:
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    registers = {node: number for number, node in enumerate(dict.fromkeys([*inputs, *graph.nodes]))}
    last_users = {each: node for node in graph.nodes for each in node.all_input_nodes}
    given = {storage for node in inputs for storage in storages_of(node)}
    returned = {storage for node in graph.output_node().all_input_nodes for storage in storages_of(node)}

    def argument(node: Node) -> Any:
        return (
            operator.attrgetter(str(node.target))(module)
            if node.op == "get_attr"
            else range(registers[node], 0)
        )

    steps = []
    for node in graph.nodes:
        if node.op != "call_function" or node.target is operator.getitem:
            continue
        # Autograd has to count writes, and to know which results are views of the caller's tensors.
        is_unseen = not nodes.written_by(node) and not storages_of(node) & given & returned
        dying = [registers[each] for each in node.all_input_nodes if last_users[each] is node]
        arguments = map_arg(list(nodes.arguments_of(node).values()), argument)
        steps.append((*_names_of(node), arguments, _results_of(node, registers), dying, is_unseen))
    results = list(map_arg(graph.output_node().args[0], argument))  # type: ignore[arg-type]
    try:
        return native.new_program(len(inputs), len(registers), steps, results)
    except NotImplementedError as error:
        raise Uncapturable(str(error)) from None


def _names_of(node: Node) -> tuple[str, str]:
    schema = getattr(node.target, "_schema", None)
    return (schema.name, schema.overload_name) if schema else (name_of(node), "")


def _results_of(node: Node, registers: dict[Node, int]) -> list[int]:
    parts: dict[Any, Node] = {user.args[1]: user for user in node.users if user.target is operator.getitem}
    if not parts:
        return [registers[node]] if node.users else []
    if len(parts) < len(node.users):
        raise Uncapturable(f"it passes on the results of {name_of(node)} as one")
    return [registers[parts[place]] if place in parts else -1 for place in range(max(parts) + 1)]
