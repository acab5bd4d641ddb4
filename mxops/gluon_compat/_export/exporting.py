"""Exports a checkpoint with as many free axes as it can, and keeps the file only if it passes the check."""

import contextlib
import io
import itertools
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._bridge.block_module import to_torch
from mxops.gluon_compat._core.dtypes import dtype_name, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat._core.unstable import sizes_left_open
from mxops.gluon_compat._export import checking, targets
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.examples import Dtypes, examples
from mxops.gluon_compat._export.free_axes import Free, free_axes, traced_shapes, trial_shapes
from mxops.gluon_compat._export.input_shapes import GUESSED, Shapes, find_shapes
from mxops.gluon_compat._export.portable import made_portable
from mxops.gluon_compat._formats.atomic import replacing
from mxops.gluon_compat._graph.dtypes import infer_dtypes
from mxops.gluon_compat._graph.nodes import Entry, entry_name

Report = Callable[[str], None]


def _by_input(option: str, values: dict[str | None, Any], inputs: list[str]) -> dict[str, Any]:
    if unknown := [name for name in values if name is not None and name not in inputs]:
        raise MXNetError(f"{option} names {unknown[0]!r}, but the inputs are {inputs}")
    return {name: value for name, value in values.items() if name is not None}


def _input_dtypes(checkpoint: Checkpoint, chosen: dict[str | None, Any]) -> Dtypes:
    arrays = checkpoint.arrays
    weights = {node: arrays[node.name].handle.dtype for node in checkpoint.variables if node.name in arrays}
    try:
        known = infer_dtypes(checkpoint.graph._heads, weights)
    except MXNetError:  # running the graph will tell whether anything is wrong
        known = {}
    found = {node.name: known.get((node, 0)) for node in checkpoint.variables}
    named = _by_input("--dtype", chosen, checkpoint.inputs)
    return {n: torch_dtype(named.get(n) or chosen.get(None) or found[n]) for n in checkpoint.inputs}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """torch logs, and prints whole graphs, when an attempt fails."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _innermost(error: BaseException) -> str:
    while error.__cause__ and not isinstance(error, MXNetError):
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


@dataclass
class Job:
    checkpoint: Checkpoint
    for_onnx: bool
    dtypes: Dtypes
    report: Report

    def write(
        self, heads: Sequence[Entry], inputs: Sequence[Tensor], free: Sequence[Free]
    ) -> tuple[bytes, targets.Runner]:
        names = self.checkpoint.inputs
        axes = {name: {one.axes[name]: one.name for one in free if name in one.axes} for name in names}
        dynamic = tuple(dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC) for name in names)
        module = to_torch(self.checkpoint.block(made_portable(heads, self.for_onnx))).eval()
        with sizes_left_open(
            has_sequences=any(node.op and node.op.name == "RNN" for node in self.checkpoint.nodes)
            and len(free) > 1
        ):
            program = torch.export.export(module, tuple(inputs), dynamic_shapes=(dynamic,) if free else None)
            described = targets.Names(names, list(map(entry_name, heads)), axes)
            return (targets.as_onnx if self.for_onnx else targets.as_pt2)(program, described)

    def attempt(self, shapes: Shapes, free: Sequence[Free]) -> tuple[bytes, str]:
        """The file's contents, and in words how they were checked."""
        checkpoint, heads = self.checkpoint, self.checkpoint.graph._heads
        traced = examples(checkpoint, traced_shapes(checkpoint, shapes, free), self.dtypes)
        content, run = self.write(heads, traced, free)
        largest, is_random, run_probed = 0.0, False, None
        for number, trial in enumerate(trial_shapes(checkpoint, shapes, free)):
            inputs, random_state = examples(checkpoint, trial, self.dtypes), torch.get_rng_state()
            try:
                wanted = checking.expected(checkpoint, inputs)
            except MXNetError:
                if not number:
                    raise
                continue  # the graph itself refuses these values
            self.report(f"Checking it on {', '.join(map(str, trial.values()))}.")
            is_random |= not torch.equal(random_state, torch.get_rng_state())
            try:
                largest = max(largest, checking.difference(run(*inputs), wanted, is_random))
            except checking.DifferentValues:
                if not (probes := checking.probes(heads)):
                    raise
                run_probed = run_probed or self.write([*heads, *probes], traced, free)[1]
                results = run_probed(*inputs)
                wanted = checking.expected_in_stages(checkpoint, inputs, results[len(heads) :])
                largest = max(largest, checking.difference(results, wanted))
        if is_random:
            return (
                content,
                "the graph draws random numbers, so only the outputs' shapes and dtypes were compared",
            )
        stages = ", stage by stage, since rounding reorders scores that nearly tie" if run_probed else ""
        return content, f"on random inputs it is within {largest:.0e} of the checkpoint's outputs{stages}"

    def best(
        self, shapes: Shapes, candidates: list[Free], is_guess: bool
    ) -> tuple[bytes, Sequence[Free], str]:
        """Height and width go free together or not at all, which keeps the attempts few."""
        image = [one for one in candidates if one.is_spatial]
        groups = [[one] for one in candidates if not one.is_spatial] + [image] * bool(image)
        choices = [
            list(itertools.chain(*chosen))
            for n in range(len(groups), -1, -1)
            for chosen in itertools.combinations(groups, n)
        ]
        for free in choices:
            if is_guess and image and image[0] not in free:
                continue
            self.report(f"Tracing with {', '.join(one.name for one in free) or 'no axis'} free.")
            try:
                content, check = self.attempt(shapes, free)
            except Exception as error:  # torch's compiler raises errors of many types
                cause = _innermost(error)
                self.report(f"That failed: {cause:.200}")
            else:
                return content, free, check
        advice = "; the weights admit several sizes, so give the one that you need with --shape" * (
            is_guess and bool(image)
        )
        raise MXNetError(f"cannot export {self.checkpoint.symbol_name}: {cause}{advice}")


def _freedom(name: str, free: Sequence[Free]) -> str:
    own = [one for one in free if name in one.axes]
    plain, image = (
        " and ".join(str(one.axes[name]) for one in own if one.is_spatial == kind) for kind in (False, True)
    )
    parts = [f"Any size on axis {plain}."] * bool(plain) + [
        f"On axis {image}, any that the graph takes."
    ] * bool(image)
    return " ".join(parts) or "The shape is fixed."


def _check_output(output: str, checkpoint: Checkpoint) -> None:
    if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or "."):
        raise MXNetError(f"expected a file in a folder that exists as the output, got '{output}'")
    if os.path.exists(output) and any(os.path.samefile(output, source) for source in checkpoint.files):
        raise MXNetError(f"the output '{output}' is a file of the checkpoint")


def convert(
    checkpoint: Checkpoint,
    output: str,
    for_onnx: bool,
    given_shapes: dict[str | None, tuple[int, ...]],
    given_dtypes: dict[str | None, Any],
    report: Report,
    wanted: set[tuple[str, int]] | None = None,
) -> None:
    """In both dictionaries, None is the key of a value without a name.

    `wanted` has the inputs' axes that have to be free. Without it, all are that can be.
    """
    _check_output(output, checkpoint)
    if for_onnx:
        targets.require_onnx()
    checkpoint.check_weights(set(given_shapes))
    made_portable(checkpoint.graph._heads, for_onnx)  # for its refusals, before the slow part
    given = _by_input("--shape", given_shapes, checkpoint.inputs)
    if None in given_shapes:
        given.setdefault(checkpoint.inputs[0], given_shapes[None])
    with (
        _quietly(),
        torch.no_grad(),
        switched(numpy_shapes=checkpoint.numpy_shapes, numpy_arrays=False, precision=None),
    ):
        job = Job(checkpoint, for_onnx, _input_dtypes(checkpoint, given_dtypes), report)
        shapes, sources = find_shapes(checkpoint, given)
        candidates = [] if wanted == set() else free_axes(checkpoint, shapes)
        candidates = [one for one in candidates if wanted is None or wanted & one.axes.items()]
        tried = trial_shapes(checkpoint, shapes, candidates)[0]
        # Our own run comes first, since its errors are clearer than torch's.
        checking.expected(checkpoint, examples(checkpoint, tried, job.dtypes))
        content, free, check = job.best(shapes, candidates, GUESSED in sources.values())
    if fixed := (wanted or set()) - {pair for one in free for pair in one.axes.items()}:
        raise MXNetError(f"cannot keep these axes of the inputs free: {sorted(fixed)}")
    with replacing(output) as target:
        target.write(content)
    for name, shape in shapes.items():
        report(
            f"Input {name}: {dtype_name(job.dtypes[name])} {shape}, {sources[name]}. {_freedom(name, free)}"
        )
    if checkpoint.labels:
        report(f"Left out {', '.join(checkpoint.labels)}, which only training needs.")
    report(f"Outputs: {', '.join(checkpoint.original.list_outputs())}.")
    report(f"Wrote {output}; {check}.")
    opening = (
        f"onnxruntime.InferenceSession({output!r})" if for_onnx else f"torch.export.load({output!r}).module()"
    )
    report(f"To run it without mxops: {opening}")
