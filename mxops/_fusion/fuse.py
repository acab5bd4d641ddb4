"""The pass itself."""

import torch
from torch.fx import Graph

from mxops._fusion import nodes
from mxops._fusion.layers import join_layers
from mxops._fusion.matching import Pattern, matches_at
from mxops._fusion.patterns import activations, attention, convolutions, epilogues, norms, products
from mxops._fusion.patterns.rules import Replace

_RULES = [
    rule
    for family in (activations, norms, products, convolutions, epilogues, attention)
    for rule in family.RULES
]
_KERNELS_TAKE = (torch.float32, torch.float16, torch.bfloat16)


def fuse(graph: Graph, grows_caches: bool = False) -> None:
    """For a graph from `trace`. `restore_layouts` has to follow."""
    writes = 0
    for node in graph.nodes:
        node.meta["writes before"] = writes
        writes += bool(nodes.written_by(node))
    for pattern, replace in _RULES + attention.FOR_PROGRAMS * grows_caches:
        _apply(pattern, replace, graph)
    join_layers(graph)
    nodes.remove_dead(graph)


def _apply(pattern: Pattern, replace: Replace, graph: Graph) -> None:
    for root in list(graph.nodes):
        if nodes.dtype_of(root) not in _KERNELS_TAKE or not root.users:
            continue
        for found in matches_at(pattern, root):
            if 0 not in nodes.shape_of(root) and (result := replace(root, **found)) is not None:
                root.replace_all_uses_with(result)
                nodes.erase_unused(root)
                break
