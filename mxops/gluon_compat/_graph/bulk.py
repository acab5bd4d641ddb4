"""Runs a lowered graph's inference as `mxops.hybridize` would: fused, and from C++."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from mxops._loader import native
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._graph.lowering import Lowered
from mxops.gluon_compat._graph.nodes import Node
from mxops.gluon_compat._operators.table import INPUT_ERRORS

# Tracing takes seconds, so it waits until calls of one shape have done about as much work. That is counted in
# the inputs' elements, not timed, so that a program's results repeat.
_WORK_BEFORE_TRACING, _WORK_OF_A_NODE, _MOST_SHAPES = 10**8, 20_000, 64


class Bulk:
    def __init__(self, nodes: Sequence[Node], is_asked_for: bool) -> None:
        self._is_asked_for = is_asked_for
        # The user's own operators have to run each time.
        self._is_possible = not any(node.subgraphs or (node.op and node.op.has_instances) for node in nodes)
        self._work_of_nodes = _WORK_OF_A_NODE * sum(node.op is not None for node in nodes)
        self._work: dict[Hashable, int] = {}
        self._programs: dict[Hashable, Lowered] = {}

    def run(self, function: Lowered, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self._is_possible or modes.recording or modes.training or modes.precision:
            return function(*tensors)
        kind = (modes.numpy_shapes, *[(x.shape, x.stride(), x.dtype, x.is_cpu) for x in tensors])
        program = self._programs.get(kind) or self._traced_if_due(kind, function, tensors)
        if program:
            with torch.no_grad(), suppress(*INPUT_ERRORS):  # which the plain function words better
                if not native.objection_to_programs():
                    return program(*tensors)
        return function(*tensors)

    def _traced_if_due(self, kind: Hashable, function: Lowered, tensors: Sequence[Tensor]) -> Lowered | None:
        if len(self._work) >= 16 * _MOST_SHAPES:
            self._work.clear()
        before = self._work.get(kind, 0)
        self._work[kind] = before + self._work_of_nodes + sum(x.numel() for x in tensors)
        is_due = before >= (1 if self._is_asked_for or modes.bulk_size > 1 else _WORK_BEFORE_TRACING)
        if not is_due or len(self._programs) >= _MOST_SHAPES:
            return None
        from mxops._hybridize.program import program_for  # torch's tracer takes seconds to import

        try:
            with torch.no_grad():
                if not native.objection_to_programs():
                    self._programs[kind] = program_for(function, tensors).run
        except Exception:  # as for an operator that reads its input's values
            self._is_possible = False
        return self._programs.get(kind)
