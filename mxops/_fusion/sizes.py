"""Sizes as arithmetic on a graph's inputs, so that no tensor is kept only for its shape."""

import functools
import operator
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from mxops._fusion.nodes import aten, expression, is_tensor, shape_of, value_of

_OPERATORS: dict[str, Any] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
}


class Sizes:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._inputs = graph, graph.find_nodes(op="placeholder")
        self._start = self._inputs[-1].next if self._inputs else next(iter(graph.nodes))
        self._known = {
            expression(node): node for node in self._inputs if isinstance(value_of(node), torch.SymInt)
        }

    def node_for(self, size: Any) -> Node | int:
        """From an int or a sympy expression. Raises KeyError if the inputs do not give it."""
        if isinstance(size, int) or size.is_Integer:
            return int(size)
        if size not in self._known:
            self._known[size] = self._measured(size) if size.is_Symbol else self._computed(size)
        return self._known[size]

    def _call(self, target: Any, *args: Any) -> Node:
        with self._graph.inserting_before(self._start):
            return self._graph.call_function(target, args)

    def _measured(self, symbol: Any) -> Node:
        for node in filter(is_tensor, self._inputs):
            if symbol in shape_of(node):
                return self._call(aten.sym_size.int, node, shape_of(node).index(symbol))
        raise KeyError(symbol)

    def _computed(self, size: Any) -> Node:
        combine = functools.partial(self._call, _OPERATORS[type(size).__name__])
        return functools.reduce(combine, [self.node_for(each) for each in size.args])  # type: ignore[return-value]


def compute_sizes_from_inputs(graph: Graph) -> None:
    sizes = Sizes(graph)
    for node in list(graph.nodes):
        if node.op != "call_function" or not isinstance(value_of(node), torch.SymInt):
            continue
        try:
            size = sizes.node_for(expression(node))
        except KeyError:
            continue
        if isinstance(size, Node):
            size.meta["val"] = value_of(node)
            node.replace_all_uses_with(size)
        else:
            _put_constant(node, size)


def _put_constant(node: Node, size: int) -> None:
    for user in list(node.users):
        user.args, user.kwargs = map_arg(
            (user.args, user.kwargs), lambda each: size if each is node else each
        )
