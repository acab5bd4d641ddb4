"""Exports a checkpoint with as many free axes as it can, and keeps the file only if it passes the check."""

import contextlib
import io
import itertools
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mxops.gluon_compat._bridge.block_module import to_torch
from mxops.gluon_compat._core.dtypes import dtype_name, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat._core.unstable import SizeFormulas, size_formulas, sizes_left_open
from mxops.gluon_compat._export import checking, targets
from mxops.gluon_compat._export.assumptions import edge_shapes
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.destination import check_output
from mxops.gluon_compat._export.examples import EXTREMES, Dtypes, examples
from mxops.gluon_compat._export.free_axes import (
    Asked,
    Free,
    asked_axes,
    free_axes,
    traced_shapes,
    trial_shapes,
)
from mxops.gluon_compat._export.input_shapes import GUESSED, Shapes, find_shapes
from mxops.gluon_compat._export.portable import made_portable
from mxops.gluon_compat._formats.atomic import replacing, together
from mxops.gluon_compat._graph.dtypes import infer_dtypes
from mxops.gluon_compat._graph.nodes import Entry, entry_name

Report = Callable[[str], None]


def by_input(option: str, values: Mapping[Any, Any], inputs: list[str]) -> dict[str, Any]:
    if unknown := [name for name in values if name is not None and name not in inputs]:
        raise MXNetError(f"{option} names {unknown[0]!r}, but the inputs are {inputs}")
    return {name: value for name, value in values.items() if name is not None}


def input_dtypes(checkpoint: Checkpoint, chosen: dict[str | None, Any]) -> Dtypes:
    arrays = checkpoint.arrays
    weights = {node: arrays[node.name].handle.dtype for node in checkpoint.variables if node.name in arrays}
    try:
        known = infer_dtypes(checkpoint.graph._heads, weights)
    except MXNetError:  # running the graph will tell whether anything is wrong
        known = {}
    found = {node.name: known.get((node, 0)) for node in checkpoint.variables}
    named = by_input("--dtype", chosen, checkpoint.inputs)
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


class Written(NamedTuple):
    content: targets.Files
    run: targets.Runner
    formulas: SizeFormulas


@dataclass
class Job:
    checkpoint: Checkpoint
    for_onnx: bool
    dtypes: Dtypes
    report: Report
    names_outputs_by_node: bool = False  # as MXNet's exporter does: fc, not fc_output
    file_name: str = "model.onnx"
    has_weights_apart: bool = False

    def output_name(self, head: Entry) -> str:
        node, index = head
        if not self.names_outputs_by_node:
            return entry_name(head)
        return f"{node.name}{index}" if len(node.output_names) > 1 else node.name

    def write(self, heads: Sequence[Entry], inputs: Sequence[Tensor], free: Sequence[Free]) -> Written:
        names = self.checkpoint.inputs
        axes = {
            name: {one.axes[name]: one.label or one.name for one in free if name in one.axes}
            for name in names
        }
        dynamic = tuple(dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC) for name in names)
        module = to_torch(self.checkpoint.block(made_portable(heads, self.for_onnx))).eval()
        with sizes_left_open(
            has_sequences=any(node.op and node.op.name == "RNN" for node in self.checkpoint.nodes)
            and len(free) > 1
        ):
            program = torch.export.export(module, tuple(inputs), dynamic_shapes=(dynamic,) if free else None)
            described = targets.Names(
                names, list(map(self.output_name, heads)), axes, self.file_name, self.has_weights_apart
            )
            content, run = (targets.as_onnx if self.for_onnx else targets.as_pt2)(program, described)
        return Written(content, run, size_formulas(program))

    def attempt(self, shapes: Shapes, free: Sequence[Free]) -> tuple[targets.Files, str]:
        """The file's contents, and in words how they were checked."""
        checkpoint, traced = self.checkpoint, traced_shapes(self.checkpoint, shapes, free)
        inputs = examples(checkpoint, traced, self.dtypes)
        content, run, formulas = self.write(checkpoint.graph._heads, inputs, free)
        trials = [*trial_shapes(checkpoint, shapes, free), *edge_shapes(checkpoint, traced, free, formulas)]
        check = checking.Check(checkpoint, run, lambda heads: self.write(heads, inputs, free).run)
        for sizes, trial in {tuple(trial.values()): trial for trial in trials}.items():
            self.report(f"Checking it on {', '.join(map(str, sizes))}.")
            check.on(examples(checkpoint, trial, self.dtypes))
        for name, spread in EXTREMES.items():
            self.report(f"Checking it on {name} values.")
            check.on(examples(checkpoint, trials[0], self.dtypes, spread), is_extreme=True)
        return content, str(check)

    def exactly(self, shapes: Shapes, free: Sequence[Free]) -> tuple[targets.Files, str]:
        try:
            return self.attempt(shapes, free)
        except Exception as error:  # torch's compiler raises errors of many types
            axes = " and ".join(f"axis {axis} of {name!r}" for one in free for name, axis in one.axes.items())
            raise MXNetError(
                f"cannot export {self.checkpoint.symbol_name}{f' with {axes} free' * bool(free)}: "
                f"{_innermost(error)}"
            ) from error

    def best(
        self, shapes: Shapes, candidates: Sequence[Free], is_guess: bool
    ) -> tuple[targets.Files, Sequence[Free], str]:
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


def convert(
    checkpoint: Checkpoint,
    output: str,
    for_onnx: bool,
    given_shapes: Shapes,
    given_dtypes: dict[str | None, Any],
    report: Report,
    asked: Asked | None = None,
    **options: bool,
) -> None:
    """In `given_dtypes`, None stands for all inputs. Without `asked`, all axes are free that can be.

    `options` are fields of `Job`.
    """
    check_output(output, checkpoint)
    if for_onnx:
        targets.require_onnx()
    checkpoint.check_weights(set(given_shapes))
    made_portable(checkpoint.graph._heads, for_onnx)  # for its refusals, before the slow part
    given = by_input("--shape", given_shapes, checkpoint.inputs)
    with (
        _quietly(),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        switched(numpy_shapes=checkpoint.numpy_shapes, numpy_arrays=False, precision=None),
    ):
        dtypes = input_dtypes(checkpoint, given_dtypes)
        job = Job(checkpoint, for_onnx, dtypes, report, file_name=os.path.basename(output), **options)
        shapes, sources = find_shapes(checkpoint, given)
        free: Sequence[Free] = (
            free_axes(checkpoint, shapes) if asked is None else asked_axes(checkpoint, shapes, asked)
        )
        tried = trial_shapes(checkpoint, shapes, free)[0]
        # Our own run comes first, since its errors are clearer than torch's.
        checking.expected(checkpoint, examples(checkpoint, tried, job.dtypes))
        if asked is None:
            content, free, check = job.best(shapes, free, GUESSED in sources.values())
        else:
            content, check = job.exactly(shapes, free)
    with together():
        for ending, part in content.items():
            check_output(output + ending, checkpoint)
            with replacing(output + ending) as target:
                target.write(part)
    for name, shape in shapes.items():
        report(
            f"Input {name}: {dtype_name(job.dtypes[name])} {shape}, {sources[name]}. {_freedom(name, free)}"
        )
    if checkpoint.labels:
        report(f"Left out {', '.join(checkpoint.labels)}, which only training needs.")
    report(f"Outputs: {', '.join(checkpoint.original.list_outputs())}.")
    report(f"Wrote {' and '.join(output + ending for ending in sorted(content))}; {check}.")
    opening = (
        f"onnxruntime.InferenceSession({output!r})" if for_onnx else f"torch.export.load({output!r}).module()"
    )
    report(f"To run it without mxops: {opening}")
