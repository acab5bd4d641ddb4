"""Fused operators lay their results out as suits them. The model must not be able to tell."""

from torch.fx import Graph, Node

from mxops._fusion import nodes
from mxops._fusion.nodes import aten, emit, is_tensor, name_of, storages_of
from mxops._fusion.sizes import Sizes

_SET_THEIR_OWN = {"_linears", "_normalize", "_rotate", "_attend", "contiguous"}
_SEE_LAYOUTS = {"output", "as_strided", "sym_stride", "view_as_complex", "sym_storage_offset", "view_as"}


def restore_layouts(graph: Graph) -> None:
    written = {storage for node in graph.nodes for x in nodes.written_by(node) for storage in storages_of(x)}
    relaid = _find_relaid(graph)
    exposed = {
        _root_of(each)
        for node in graph.nodes
        if _sees_layouts(node) or storages_of(node) & written
        for each in node.all_input_nodes
        if each in relaid and is_tensor(each)
    }
    sizes = Sizes(graph)
    for node in list(graph.nodes):
        if node in exposed and node in relaid and name_of(node) != "_append":
            _restore(node, sizes)
        if node.target is aten.view.default and node.args[0] in relaid:
            node.target = aten.reshape.default


def _sees_layouts(node: Node) -> bool:
    # Random numbers are dealt out in the order of memory.
    return node.target is aten.view.dtype or name_of(node) in _SEE_LAYOUTS or nodes.draws(node)


def _find_relaid(graph: Graph) -> set[Node]:
    """The nodes whose strides may differ from the traced ones."""
    relaid: set[Node] = set()
    for node in graph.nodes:
        inherits = name_of(node) not in _SET_THEIR_OWN and not relaid.isdisjoint(node.all_input_nodes)
        if inherits or node.meta.get("is relaid"):
            relaid.add(node)
    return relaid


def _root_of(view: Node) -> Node:
    """The node that made its memory."""
    node = root = view
    while node.args and isinstance(base := node.args[0], Node) and storages_of(view) <= storages_of(base):
        if node.meta.get("is relaid"):
            break
        node, root = base, base if is_tensor(base) else root
    return root


def _restore(node: Node, sizes: Sizes) -> None:
    order, users, after = nodes.memory_order(node), list(node.users), node.next
    dense = emit(aten.permute.default, node, order, before=after) if order != sorted(order) else node
    result = emit(aten.contiguous.default, dense, before=after, like=node)
    # The stride of an axis of size 1 is free, and yet decides the layout of later results.
    if dense is not node or 1 in nodes.shape_of(node):
        layout = nodes.shape_of(node), map(nodes.expression, nodes.value_of(node).stride())
        result = emit(
            aten.as_strided.default,
            result,
            *([*map(sizes.node_for, each)] for each in layout),
            before=after,
            like=node,
        )
    for user in users:
        user.replace_input_with(node, result)
