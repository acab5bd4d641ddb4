"""Linear layers are nodes of their own while patterns add to them, and are joined at the end."""

import operator
from collections import defaultdict
from typing import Any

from torch.fx import Graph, Node

from mxops._fusion.nodes import emit, value_of
from mxops.ops._registration import ops


def layer(**arguments: Any) -> None:
    """Only a node's target: x, weights, width, bias, activation, residual, and a gate's weights and bias."""


def join_layers(graph: Graph) -> None:
    groups: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=layer):
        given = node.kwargs
        is_bare = (given["activation"], given["residual"], given["gate"]) == ("identity", None, None)
        can_move_up = all(each is given["x"] or each.op == "placeholder" for each in node.all_input_nodes)
        groups[(given["x"], node.meta["writes before"]) if is_bare and can_move_up else node].append(node)
    for members in groups.values():
        _join(members)


def _join(members: list[Node]) -> None:
    first: Any = members[0].kwargs
    parts: list[Any] = [
        (each.kwargs["weights"], each.kwargs["width"], each.kwargs["bias"]) for each in members
    ]
    if first["gate"]:
        parts.insert(0, (first["gate"][0], first["width"], first["gate"][1]))
    weights, widths, biases = zip(*parts, strict=True)
    joined = emit(
        ops._linears.default,
        *(first["x"], [each for own in weights for each in own], list(widths), list(biases)),
        *(first["activation"], first["residual"], bool(first["gate"])),
        before=members[0],
        like=[value_of(each) for each in members],
    )
    for place, member in enumerate(members):
        result = emit(operator.getitem, joined, place, before=members[0], like=member)
        result.meta = member.meta
        member.replace_all_uses_with(result)
    for member in members:
        member.graph.erase_node(member)
