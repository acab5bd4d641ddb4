"""Puts torch's own operators in the place of those of mxops, in an exported program."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram


def _softmax(
    log: bool, x: Tensor, dim: int = -1, temperature: float = 1.0, length: Tensor | None = None
) -> Tensor:
    normalise = torch.log_softmax if log else torch.softmax
    x = x if temperature == 1 else x / temperature
    if length is None:
        return normalise(x, dim)
    dim %= x.dim()
    positions = torch.arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (x.dim() - 1 - dim))
    beyond = positions >= length.unsqueeze(dim)
    return normalise(x.masked_fill(beyond, -torch.inf), dim).masked_fill(beyond, -torch.inf if log else 0)


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, ...]:
    """By a stable sort, since torch's topk breaks ties as it likes."""
    return tuple(part.narrow(dim, 0, k) for part in x.sort(dim=dim, descending=largest, stable=True))


def _dropout(x: Tensor, seed: Tensor, p: float, axes: Sequence[int]) -> Tensor:
    shared = [axis % x.dim() for axis in axes]
    mask = x.new_ones([1 if axis in shared else size for axis, size in enumerate(x.shape)])
    return x * torch.dropout(mask, p, True)


_IN_TORCH: dict[str, Callable[..., Any]] = {
    "_seeded_dropout": _dropout,
    "broadcast_add": torch.add,
    "broadcast_div": torch.div,
    "broadcast_hypot": torch.hypot,
    "broadcast_maximum": torch.maximum,
    "broadcast_minimum": torch.minimum,
    "broadcast_mul": torch.mul,
    "broadcast_power": torch.pow,
    "broadcast_sub": torch.sub,
    "fast_exp": torch.exp,
    "fast_log_softmax": partial(_softmax, True),
    "fast_softmax": partial(_softmax, False),
    "topk": _topk,
}


def _own_operators(program: ExportedProgram) -> set[str]:
    graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
    targets = [node.target for graph in graphs for node in graph.nodes]
    return {str(target) for target in targets if getattr(target, "namespace", None) == "mxops"}


def without_mxops(program: ExportedProgram) -> ExportedProgram:
    if _own_operators(program):
        table = {getattr(torch.ops.mxops, name).default: function for name, function in _IN_TORCH.items()}
        program = program.run_decompositions(table)
    if left := _own_operators(program):
        raise NotImplementedError(f"torch has no operator for {', '.join(sorted(left))}")
    return program
