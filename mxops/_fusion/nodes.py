"""What is known of a graph's nodes, from the fake tensors that were traced."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

aten = torch.ops.aten
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Uncapturable(Exception):
    """Its text says why, for `explain`."""


def value_of(x: Any) -> Any:
    return x.meta.get("val") if isinstance(x, Node) else x


def is_tensor(x: Any) -> bool:
    return isinstance(x, Node) and isinstance(value_of(x), Tensor)


def expression(size: Any) -> Any:
    """An int or a sympy expression. Comparing these adds no guard."""
    if not isinstance(size := value_of(size), SYMBOLIC):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else size.node.expr


def shape_of(x: Any) -> tuple[Any, ...]:
    return tuple(map(expression, value_of(x).shape))


def dtype_of(x: Any) -> torch.dtype | None:
    return value_of(x).dtype if is_tensor(x) else None


def are_alike(a: Any, b: Any) -> bool:
    return is_tensor(a) and dtype_of(a) == dtype_of(b) and shape_of(a) == shape_of(b)


def broadcasts_to(x: Node, shape: tuple[Any, ...]) -> bool:
    own = shape_of(x)
    return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))


def memory_order(x: Any) -> list[int]:
    """Its axes from the outermost in, as they were traced."""
    strides = [each.node.hint if isinstance(each, torch.SymInt) else each for each in value_of(x).stride()]
    return sorted(range(len(strides)), key=lambda axis: (-strides[axis], shape_of(x)[axis] == 1))


def is_contiguous(x: Any) -> bool:
    order = [axis for axis in memory_order(x) if shape_of(x)[axis] != 1]
    return order == sorted(order)


def storages_of(node: Node) -> set[Hashable]:
    values = value if isinstance(value := value_of(node), list | tuple) else [value]
    return {each.untyped_storage()._cdata for each in values if isinstance(each, Tensor)}


def name_of(node: Node) -> str:
    """Without the overload."""
    target: Any = getattr(node.target, "overloadpacket", node.target)
    return target.__name__ if node.op == "call_function" else node.op


def is_operator(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def arguments_of(node: Node) -> dict[str, Any]:
    """All of them, in the order of the operator's schema."""
    if not is_operator(node):
        return dict(node.kwargs) or {str(place): each for place, each in enumerate(node.args)}
    parameters = node.target._schema.arguments  # type: ignore[union-attr]
    given = dict(zip((each.name for each in parameters), node.args, strict=False)) | node.kwargs
    return {each.name: given.get(each.name, each.default_value) for each in parameters}


def written_by(node: Node) -> list[Node]:
    if not is_operator(node):
        return []
    given = arguments_of(node)
    # Norms do not declare that they update their statistics.
    if given.get("training") or given.get("use_input_stats"):
        return [each for name, each in given.items() if name.startswith("running_") and each is not None]
    targets = [given[each.name] for each in node.target._schema.arguments if each.is_write]  # type: ignore[union-attr]
    return [
        x for each in targets for x in (each if isinstance(each, list | tuple) else [each]) if x is not None
    ]


def emit(target: Any, *args: Any, before: Node, like: Any = None, **kwargs: Any) -> Node:
    """A new node, whose value is that of `like`, or else is computed."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args, kwargs)
    if like is None:
        with value_of(args[0]).fake_mode:
            like = target(*torch.fx.map_arg(args, value_of), **kwargs)
    node.meta = {"val": value_of(like), "writes before": before.meta.get("writes before")}
    return node


def draws(node: Node) -> bool:
    is_random = is_operator(node) and torch.Tag.nondeterministic_seeded in node.target.tags  # type: ignore[union-attr]
    return is_random and arguments_of(node).get("dropout_p") != 0


def erase_unused(node: Node) -> None:
    """And what only it has used. A node that writes, draws or checks stays."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if (
            node.users
            or node._erased
            or node.op in ("placeholder", "output")
            or written_by(node)
            or draws(node)
        ):
            continue
        if not is_operator(node) or node.target._schema.returns:  # type: ignore[union-attr]
            waiting += node.all_input_nodes
            node.graph.erase_node(node)


def remove_dead(graph: torch.fx.Graph) -> None:
    for node in list(graph.nodes):
        erase_unused(node)
