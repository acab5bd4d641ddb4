"""Holds written source against its checkpoint: outputs at several sizes, and a step of training."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat._export import checking
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.source import runner
from mxops.gluon_compat._export.source.steps import Weight
from mxops.gluon_compat._export.source.text import WEIGHTS_SUFFIX
from mxops.gluon_compat._graph.nodes import copy_graph, in_order, variables
from mxops.gluon_compat.ndarray._cached_op import CachedOp
from mxops.gluon_compat.symbol import Symbol

Inputs = Sequence[Tensor]
# In float64 the error is far smaller, but for the odd value that a shortened constant moves across a kink.
_TOLERANCE, _NEGLIGIBLE = 1e-2, 1e-6


def _doubled(tensor: Tensor) -> Tensor:
    return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


def _ask(text: str, weights: bytes, question: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "written.py").write_text(text)
        Path(folder, f"written{WEIGHTS_SUFFIX}").write_bytes(weights)
        torch.save(question, Path(folder, "question.pt"))
        start = "import runpy, sys; sys.path.insert(0, '.'); runpy.run_path(sys.argv[1], run_name='__main__')"
        done = subprocess.run(
            [sys.executable, "-c", start, runner.__file__], cwd=folder, capture_output=True, text=True
        )
        if done.returncode == -signal.SIGKILL:
            raise MXNetError("the check was killed, probably for lack of memory; give a smaller --shape")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            raise MXNetError(f"the written source does not run: {cause}")
        return torch.load(Path(folder, "answer.pt"))


class _Precise:
    """The checkpoint in float64, and without dropout."""

    def __init__(self, checkpoint: Checkpoint, inputs: Inputs) -> None:
        heads = copy_graph(checkpoint.graph._heads)
        for node in in_order(heads):
            node.text.pop("__dtype__", None)
            if node.op and getattr(node.setting("dtype"), "is_floating_point", False):
                node.text["dtype"] = "float64"
            if node.op and node.op.name in ("Dropout", "RNN"):
                node.text["p"] = "0"
        heads = copy_graph(heads)
        tensors = {name: array._dense() for name, array in checkpoint.arrays.items()}
        tensors |= dict(zip(checkpoint.inputs, inputs, strict=True))
        self.tensors = {node.name: _doubled(tensors[node.name]) for node in variables(heads)}
        self._arguments = [self.tensors[node.name] for node in variables(heads)]
        self._function = CachedOp(Symbol(heads))._lowered(self._arguments)
        self._trained = [name for name in Symbol(heads).list_arguments() if name in checkpoint.arrays]

    def outputs(self) -> Sequence[Tensor]:
        return self._function(*self._arguments)

    def gradients(self) -> dict[str, Tensor]:
        for name in self._trained:
            self.tensors[name].requires_grad_(self.tensors[name].is_floating_point())
        with torch.enable_grad(), switched(training=True):
            runner.probe_loss(self.outputs()).backward()
        return {
            name: torch.zeros_like(x) if x.grad is None else x.grad.to_dense()
            for name, x in self.tensors.items()
        }


def _compare(what: str, got: Mapping[str, Tensor | None], wanted: Mapping[str, Tensor]) -> None:
    floor = _NEGLIGIBLE * max((float(want.nan_to_num().norm()) for want in wanted.values()), default=0)
    for name, want in wanted.items():
        own = got[name]
        gap = (want if own is None else own.nan_to_num() - want.nan_to_num()).norm()
        if not gap <= _TOLERANCE * want.nan_to_num().norm() + floor:
            raise MXNetError(
                f"in training, the written source's {what} of {name} differs from the checkpoint's"
            )


def check(
    checkpoint: Checkpoint,
    text: str,
    stored: bytes,
    weights: Mapping[str, Weight],
    trials: Sequence[Inputs],
    for_training: Inputs,
    indices: Collection[str],
) -> str:
    """Says in words what held, or raises."""

    def as_source_takes(inputs: Inputs) -> list[Tensor]:
        return [x.long() if name in indices else x for name, x in zip(checkpoint.inputs, inputs, strict=True)]

    heads, exact = checkpoint.graph._heads, [0.0] * len(checkpoint.graph._heads)
    answer = _ask(
        text, stored, (list(map(as_source_takes, trials)), list(map(_doubled, as_source_takes(for_training))))
    )
    precise, largest, has_ties = _Precise(checkpoint, for_training), 0.0, False
    checking.difference(heads, answer["precise outputs"], precise.outputs(), exact)
    for inputs, outputs in zip(trials, answer["outputs"], strict=True):
        try:
            largest = max(
                largest, checking.difference(heads, outputs, checking.expected(checkpoint, inputs), exact)
            )
        except checking.DifferentValues:
            if not (has_ties := bool(checking._jumping(heads))):
                raise
    gradients, means = answer["gradients"], answer["means"]
    found = precise.gradients()
    _compare("gradient", gradients, {name: weights[name].of(found) for name in gradients})
    _compare("update", means, {name: weights[name].of(precise.tensors) for name in means})
    outputs = f"its outputs are within {largest:.0e} of the checkpoint's at {len(trials)} sizes"
    if has_ties:
        outputs = "its outputs agree in float64 (in float32, rounding reorders scores that nearly tie)"
    return f"in a process without mxops, {outputs}, and its gradients in training agree"
