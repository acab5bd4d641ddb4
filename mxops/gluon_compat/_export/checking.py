"""Holds what an exported file computes against the checkpoint."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mxops.gluon_compat._core.context import cpu
from mxops.gluon_compat._core.dtypes import dtype_name, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.targets import Runner
from mxops.gluon_compat._graph.nodes import Entry, Node, copy_graph, entry_name, in_order
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._cached_op import CachedOp
from mxops.gluon_compat.symbol import Symbol

_TOLERANCE, _HALF_TOLERANCE = 1e-4, 2e-2  # as shares of an output's largest value
_SHAKES, _SHAKE_MARGIN = 3, 8
_LAST_BITS = 1e-6  # of an output's usual scale, which is all that is left where gates saturate
# Operators whose results jump, so that the last bit of an input can change them entirely.
_JUMPS = re.compile(
    r".*(nms|Detection|Proposal|Target|matching|ROI.*|topk|arg(sort|max|min).*|(greater|less|equal).*|round.*)"
    r"|(_npi_)?(floor|ceil|rint|fix|trunc|sign)|Cast|.*mod(_scalar)?"
)

_Arrays = dict[str, NDArray]


class DifferentValues(MXNetError):
    """The shapes and dtypes are right."""


def _run(graph: Symbol, arrays: _Arrays, watch: Callable[[Node, Tensor], None] | None = None) -> list[Tensor]:
    """`watch` sees each result of each node, and may change it."""
    program, inputs = CachedOp(graph), [arrays[name] for name in graph.list_inputs()]
    if watch:
        results = program._run_each_node(inputs, cpu(), lambda _, node, array: watch(node, array._dense()))
    else:
        results = program._run(inputs)
    return [array._dense() for array in results]


def _arrays(checkpoint: Checkpoint, inputs: Sequence[Tensor]) -> _Arrays:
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


def random_nodes(checkpoint: Checkpoint, inputs: Sequence[Tensor]) -> list[Node]:
    found, state = [], torch.get_rng_state()

    def watch(node: Node, _: Tensor) -> None:
        nonlocal state
        if not torch.equal(state, state := torch.get_rng_state()):
            found.append(node)

    _run(checkpoint.graph, _arrays(checkpoint, inputs), watch)
    return found


def depend_on(sources: Collection[Node], heads: Sequence[Entry]) -> list[bool]:
    reached = set(sources)
    for node in in_order(heads):
        if any(source in reached for source, _ in node.inputs):
            reached.add(node)
    return [node in reached for node, _ in heads]


def _scale(values: Tensor) -> float:
    return float(values.double().nan_to_num(0, 0, 0).abs().max()) if values.numel() else 0.0


def _gap(result: Tensor, want: Tensor) -> float:
    ours, theirs = result.double(), want.double()
    is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    return float((ours - theirs).masked_fill(is_same, 0).abs().nan_to_num(torch.inf, torch.inf).max())


def _rounding_errors(graph: Symbol, arrays: _Arrays, wanted: Sequence[Tensor]) -> list[float]:
    """How far each output moves when the last bits of all arrays change: after an overflow, any way."""
    generator, overflowed = torch.Generator().manual_seed(0), set()

    def shake(values: Tensor) -> Tensor:
        if values.is_floating_point():
            step = torch.finfo(values.dtype).eps
            may_be_index = (values == values.round()) & (values.abs() < 1 / step)
            noise = torch.randn(values.shape, generator=generator, dtype=torch.float64) * 2 * step
            values.copy_(values.where(may_be_index, values * (1 + noise)))
        return values

    def watch(node: Node, values: Tensor) -> None:
        if not (shake(values) < torch.inf).all():
            overflowed.add(node)

    errors = [0.0] * len(wanted)
    for _ in range(_SHAKES):
        shaken = {name: NDArray(shake(array._dense().clone())) for name, array in arrays.items()}
        for at, (result, want) in enumerate(zip(_run(graph, shaken, watch), wanted, strict=True)):
            if want.numel() and result.shape == want.shape:
                errors[at] = max(errors[at], _SHAKE_MARGIN * _gap(result, want))
    is_lost = depend_on(overflowed, graph._heads)
    return [torch.inf if lost else error for error, lost in zip(errors, is_lost, strict=True)]


def difference(
    heads: Sequence[Entry], results: Sequence[Tensor], wanted: Sequence[Tensor], excused: Sequence[float]
) -> float:
    """The largest, as a share of its output's scale. One that is too large, and above `excused`, raises."""
    kinds = [[(tuple(t.shape), dtype_name(t.dtype)) for t in side] for side in (results, wanted)]
    if kinds[0] != kinds[1]:
        raise MXNetError(f"the exported program gives {kinds[0]} where the checkpoint gives {kinds[1]}")
    largest = 0.0
    for head, result, want, allowed in zip(heads, results, wanted, excused, strict=True):
        if not want.numel() or (gap := _gap(result, want)) <= allowed:
            continue
        share = gap / max(_scale(want), 1e-30)
        if share > (_HALF_TOLERANCE if want.dtype.itemsize == 2 else _TOLERANCE):
            raise DifferentValues(
                f"the exported program is off by {share:.1e} of the checkpoint's {entry_name(head)}"
            )
        largest = max(largest, share)
    return largest


def _jumping(heads: Sequence[Entry]) -> list[Node]:
    return [node for node in in_order(heads) if node.op and _JUMPS.fullmatch(node.op.name)]


@dataclass
class Check:
    """Of one file. `export` makes another like it, with other outputs."""

    checkpoint: Checkpoint
    run: Runner
    export: Callable[[Sequence[Entry]], Runner]
    largest: float = 0.0
    random: list[Node] = field(default_factory=list)
    has_ties: bool = False
    _usual_scales: dict[str, float] = field(default_factory=dict)
    _staged: dict[tuple[Entry, ...], Runner] = field(default_factory=dict)

    def on(self, inputs: Sequence[Tensor], is_extreme: bool = False) -> None:
        """Extreme inputs can amplify rounding, so on those the checkpoint's own error is allowed too."""
        checkpoint, state = self.checkpoint, torch.get_rng_state()
        try:
            wanted = expected(checkpoint, inputs)
        except MXNetError:
            return  # the graph itself refuses these values
        if not torch.equal(state, torch.get_rng_state()):
            self.random = list(dict.fromkeys([*self.random, *random_nodes(checkpoint, inputs)]))
        arrays = _arrays(checkpoint, inputs)
        try:
            self._compare(checkpoint.graph, arrays, self.run(*inputs), wanted, self.random, is_extreme)
        except DifferentValues:
            if not _jumping(checkpoint.graph._heads):
                raise
            self.has_ties = True
        else:
            if not self.random:
                return
        self._in_stages(inputs, is_extreme)

    def _compare(
        self,
        graph: Symbol,
        arrays: _Arrays,
        results: Sequence[Tensor],
        wanted: Sequence[Tensor],
        random: Collection[Node],
        is_extreme: bool,
    ) -> None:
        heads = graph._heads
        excused = [torch.inf if is_random else 0.0 for is_random in depend_on(random, heads)]
        if not is_extreme:
            self._usual_scales |= {
                entry_name(head): _scale(want) for head, want in zip(heads, wanted, strict=True)
            }
        try:
            self.largest = max(self.largest, difference(heads, results, wanted, excused))
        except DifferentValues:
            if not is_extreme:
                raise
            floors = [_LAST_BITS * self._usual_scales.get(entry_name(head), 0) for head in heads]
            errors = _rounding_errors(graph, arrays, wanted)
            difference(heads, results, wanted, list(map(max, excused, floors, errors)))

    def _in_stages(self, inputs: Sequence[Tensor], is_extreme: bool) -> None:
        """The checkpoint goes on from the file's random numbers, and from what the file gives each jump."""
        heads = self.checkpoint.graph._heads
        drawn = [entry for node in self.random for entry in node.results()]
        cuts = [*_jumping(heads), *self.random]
        probes = list(dict.fromkeys(entry for node in cuts for entry in node.inputs if entry[0].op))
        if (outputs := (*heads, *probes, *drawn)) not in self._staged:
            self._staged[outputs] = self.export(outputs)
        results = self._staged[outputs](*inputs)
        variables = [Node(None, f"probe {at}", {}) for at in range(len(outputs))]
        given = {node.name: NDArray(tensor) for node, tensor in zip(variables, results, strict=True)}
        copies = copy_graph(
            outputs, {e: (node, 0) for e, node in zip(outputs, variables, strict=True) if e in drawn}
        )
        probed = dict(zip(copies[len(heads) :], variables[len(heads) :], strict=True))
        for node in _jumping(copies):
            node.inputs = [(probed[entry], 0) if entry in probed else entry for entry in node.inputs]
        graph, arrays = Symbol(copies), _arrays(self.checkpoint, inputs) | given
        self._compare(graph, arrays, results, _run(graph, arrays), (), is_extreme)

    def __str__(self) -> str:
        parts = [f"on random inputs it is within {self.largest:.0e} of the checkpoint's outputs"]
        parts += ["stage by stage, since rounding reorders scores that nearly tie"] * self.has_ties
        parts += [f"given the numbers that it draws at {', '.join(map(str, self.random))}"] * bool(
            self.random
        )
        return ", ".join(parts)
