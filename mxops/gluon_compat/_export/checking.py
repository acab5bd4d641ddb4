"""Holds what an exported file computes against the checkpoint."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from mxops.gluon_compat._core.dtypes import dtype_name, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._graph.nodes import Entry, Node, copy_graph, in_order
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._cached_op import CachedOp
from mxops.gluon_compat.symbol import Symbol

_TOLERANCE, _HALF_TOLERANCE = 1e-4, 2e-2  # as shares of an output's largest value
# Operators whose results jump, so that the last bit of an input can change them entirely.
_JUMPS = re.compile(
    r".*(nms|Detection|Proposal|Target|matching|ROI.*|topk|arg(sort|max|min).*|(greater|less|equal).*|round.*)"
    r"|(_npi_)?(floor|ceil|rint|fix|trunc|sign)"
)


class DifferentValues(MXNetError):
    """The shapes and dtypes are right."""


def _run(graph: Symbol, arrays: dict[str, NDArray]) -> list[Tensor]:
    return [array._dense() for array in CachedOp(graph)._run([arrays[name] for name in graph.list_inputs()])]


def _arrays(checkpoint: Checkpoint, inputs: Sequence[Tensor]) -> dict[str, NDArray]:
    return checkpoint.arrays | dict(zip(checkpoint.inputs, map(NDArray, inputs), strict=True))


def expected(checkpoint: Checkpoint, inputs: Sequence[Tensor]) -> list[Tensor]:
    """From the graph as the file has it, with zeros as labels, if their shapes can be inferred."""
    arrays, graph = _arrays(checkpoint, inputs), checkpoint.original
    if labels := [name for name in checkpoint.labels if name not in arrays]:
        known = {name: arrays[name] for name in graph.list_inputs() if name in arrays}
        try:
            shapes = graph.infer_shape_partial(**{name: array.shape for name, array in known.items()})[0]
            dtypes = graph.infer_type_partial(**{name: array.dtype for name, array in known.items()})[0]
            for name, shape, dtype in zip(graph.list_arguments(), shapes, dtypes, strict=True):
                if name in labels and shape and all(shape):
                    arrays[name] = NDArray(torch.zeros(shape, dtype=torch_dtype(dtype)))
        except MXNetError:
            pass
        graph = graph if all(name in arrays for name in labels) else checkpoint.graph
    return _run(graph, arrays)


def _jumping(heads: Sequence[Entry]) -> list[Node]:
    return [node for node in in_order(heads) if node.op and _JUMPS.fullmatch(node.op.name)]


def probes(heads: Sequence[Entry]) -> list[Entry]:
    """What the graph computes and then gives to an operator that jumps."""
    return list(dict.fromkeys(entry for node in _jumping(heads) for entry in node.inputs if entry[0].op))


def expected_in_stages(
    checkpoint: Checkpoint, inputs: Sequence[Tensor], probed: Sequence[Tensor]
) -> list[Tensor]:
    """The outputs and then the probes, where each jump starts from the values `probed` and not from ours."""
    heads = copy_graph(checkpoint.graph._heads)
    variables = {entry: Node(None, f"probe {at}", {}) for at, entry in enumerate(probes(heads))}
    for node in _jumping(heads):
        node.inputs = [(variables[entry], 0) if entry in variables else entry for entry in node.inputs]
    given = {node.name: NDArray(tensor) for node, tensor in zip(variables.values(), probed, strict=True)}
    return _run(Symbol([*heads, *variables]), _arrays(checkpoint, inputs) | given)


def difference(results: Sequence[Tensor], wanted: Sequence[Tensor], is_random: bool = False) -> float:
    """The largest, as a share of its output's scale. One that is too large raises."""
    kinds = [[(tuple(t.shape), dtype_name(t.dtype)) for t in side] for side in (results, wanted)]
    if kinds[0] != kinds[1]:
        raise MXNetError(f"the exported program gives {kinds[0]} where the checkpoint gives {kinds[1]}")
    largest = 0.0
    for result, want in () if is_random else zip(results, wanted, strict=True):
        if not want.numel():
            continue
        ours, theirs = result.double(), want.double()
        is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        scale = theirs.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)
        share = float((ours - theirs).masked_fill(is_same, 0).abs().max() / scale)
        if not share <= (_HALF_TOLERANCE if want.dtype.itemsize == 2 else _TOLERANCE):
            raise DifferentValues(f"the exported program is off by {share:.1e} of the checkpoint's outputs")
        largest = max(largest, share)
    return largest
