"""Writes a checkpoint as source, and keeps the file only if it passes the check."""

import hashlib
import io
import math
import os
import pickle
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.dtypes import dtype_name
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat._export import checking
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.destination import check_output
from mxops.gluon_compat._export.examples import PLAIN, Dtypes, Spread, examples, roles_of
from mxops.gluon_compat._export.exporting import Report, by_input, input_dtypes
from mxops.gluon_compat._export.free_axes import Free, free_axes, trial_shapes
from mxops.gluon_compat._export.input_shapes import Shapes, find_shapes, fit
from mxops.gluon_compat._export.source import classes, grouping, text
from mxops.gluon_compat._export.source.call import Facts
from mxops.gluon_compat._export.source.checking import check
from mxops.gluon_compat._export.source.steps import Scope
from mxops.gluon_compat._export.source.translating import index_inputs, translate
from mxops.gluon_compat._formats.atomic import replacing, together
from mxops.gluon_compat._graph.nodes import Entry, Node, in_order

_MANY_VALUES = 10**7
_SIGNED = Spread(1, True)
_LOSSES = {
    "SoftmaxOutput": "Probabilities. To train, give F.cross_entropy the scores before the softmax.",
    "LogisticRegressionOutput": "Probabilities. It was trained with F.binary_cross_entropy.",
    "LinearRegressionOutput": "It was trained with half of F.mse_loss.",
    "MAERegressionOutput": "It was trained with F.l1_loss.",
    "SVMOutput": "It was trained with a hinge loss; the nearest is F.multi_margin_loss.",
    "MakeLoss": "An output is itself the loss: call backward on its sum.",
    "make_loss": "An output is itself the loss: call backward on its sum.",
}


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()


def _refuse_edited(output: Path, weights: Path) -> None:
    """People go on to edit the source and to train the weights, so only untouched ones may be replaced."""
    if not (existing := [path for path in (output, weights) if path.is_file() and path.stat().st_size]):
        return
    try:
        recorded = torch.load(weights, weights_only=True, mmap=True)._metadata["source"]["sha256"]
    except (OSError, RuntimeError, AttributeError, KeyError, pickle.UnpicklingError):
        recorded = None
    if recorded is None or (output in existing and recorded != _digest(output.read_bytes())):
        raise MXNetError(
            f"'{existing[0]}' exists, and is not as convert wrote it; move it, or choose another name"
        )


def _examples(checkpoint: Checkpoint, shapes: Shapes, dtypes: Dtypes, spread: Spread) -> list[Tensor]:
    """A vector beside a batch of sequences is likely their lengths, and lengths of 1 would test little."""
    inputs, roles = list(examples(checkpoint, shapes, dtypes, spread)), roles_of(checkpoint)
    first = next(iter(shapes.values()))
    for at, (name, shape) in enumerate(shapes.items()):
        role = roles.get(name, ("length",))[0]
        if at and len(shape) == 1 < len(first) and shape[0] in first[:2] and role == "length":
            steps = first[1] if shape[0] == first[0] else first[0]
            inputs[at] = (steps - 2 * torch.arange(shape[0]) % steps).to(inputs[at].dtype)
    return inputs


def _sample(checkpoint: Checkpoint, inputs: Sequence[Tensor]) -> dict[Entry, Tensor]:
    arrays = checking._arrays(checkpoint, inputs)
    sample = {(node, 0): arrays[node.name]._dense().to("meta") for node in checkpoint.variables}

    def watch(node: Node, values: Tensor) -> None:
        if node.op:
            sample[next(entry for entry in node.results() if entry not in sample)] = values.to("meta")

    checking._run(checkpoint.graph, arrays, watch)
    return sample


def _with_a_batch(checkpoint: Checkpoint, shapes: Shapes, free: Sequence[Free]) -> Shapes:
    """Three samples. A large graph gets as few as its batch norms can train on: float64 is slow."""
    known = checkpoint.all_shapes(shapes)
    norms = [node for node in checkpoint.nodes if node.op and "BatchNorm" in node.op.name]
    has_lone_values = any(known[n.inputs[1]] == (math.prod(known.get(n.inputs[0], ())),) for n in norms)
    count = 3 if sum(map(math.prod, known.values())) < _MANY_VALUES else 1 + has_lone_values
    for one in free:
        if not one.is_spatial and one.size < count and fit(checkpoint, larger := one.resized(shapes, count)):
            shapes = larger
    return shapes


def _described(name: str, shapes: Shapes, dtype: torch.dtype, free: Sequence[Free]) -> str:
    axes = {one.axes[name] for one in free if name in one.axes}
    sizes = ", ".join("any" if axis in axes else str(size) for axis, size in enumerate(shapes[name]))
    return f"{dtype_name(dtype)} of shape ({sizes})" + f", such as {shapes[name]}" * bool(axes)


def _stored(state: Mapping[str, Tensor], source: str) -> bytes:
    stored: Any = OrderedDict(state)
    stored._metadata = {"source": {"sha256": _digest(source.encode())}}
    torch.save(stored, file := io.BytesIO())
    return file.getvalue()


def write_source(
    checkpoint: Checkpoint,
    output: str,
    given_shapes: Shapes,
    given_dtypes: dict[str | None, Any],
    report: Report,
    paths: Mapping[str, tuple[Scope, ...]] = {},
    frozen: Collection[str] = (),
) -> None:
    """For a live block, `paths` has its nesting, and `frozen` the weights that it does not train."""
    weights_path = Path(output).with_suffix(text.WEIGHTS_SUFFIX)
    for path in output, os.fspath(weights_path):
        check_output(path, checkpoint)
    _refuse_edited(Path(output), weights_path)
    checkpoint.check_weights(set(given_shapes))
    with (
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        switched(
            numpy_shapes=checkpoint.numpy_shapes,
            numpy_arrays=False,
            precision=None,
            training=False,
            recording=False,
        ),
    ):
        dtypes, indices = input_dtypes(checkpoint, given_dtypes), index_inputs(checkpoint)
        shapes, _ = find_shapes(checkpoint, by_input("--shape", given_shapes, checkpoint.inputs))
        free = free_axes(checkpoint, shapes)
        sizes = trial_shapes(checkpoint, shapes, free)
        trials = [
            _examples(checkpoint, one, dtypes, _SIGNED if at % 2 else PLAIN) for at, one in enumerate(sizes)
        ]
        tensors = {name: array._dense() for name, array in checkpoint.arrays.items()}
        entries = {node.name: (node, 0) for node in checkpoint.variables}
        facts = Facts(
            tensors, [_sample(checkpoint, one) for one in trials], [entries[n] for n in checkpoint.inputs]
        )

        steps, inputs, outputs = translate(checkpoint, facts, paths)
        if not paths:
            grouping.find_blocks(steps, outputs)
        grouping.open_around_shared_layers(steps)
        made = classes.build(steps, inputs, outputs, has_names=bool(paths))
        described = [
            _described(n, shapes, torch.int64 if n in indices else dtypes[n], free) for n in checkpoint.inputs
        ]
        kinds = {node.op.name for node in in_order(checkpoint.original._heads) if node.op}
        notes = list(dict.fromkeys(note for kind, note in _LOSSES.items() if kind in kinds))
        source = text.source(made, described, notes, frozen)

        weights = {".".join(path): weight for path, weight in text.weights_of(made[-1]).items()}
        state = {name: weight.of(tensors) for name, weight in weights.items()}
        counts = [
            name.replace("running_mean", "num_batches_tracked")
            for name in state
            if name.endswith("running_mean")
        ]
        stored = _stored(state | {name: torch.tensor(0) for name in counts}, source)
        report("Checking its outputs and gradients.")
        for_training = _examples(checkpoint, _with_a_batch(checkpoint, shapes, free), dtypes, _SIGNED)
        verdict = check(checkpoint, source, stored, weights, trials, for_training, indices)
    with together():
        for path, content in (output, source.encode()), (os.fspath(weights_path), stored):
            with replacing(path) as file:
                file.write(content)
    if checkpoint.labels:
        report(f"Left out {', '.join(checkpoint.labels)}, which only training needs.")
    report(f"Wrote {output} and {weights_path}; {verdict}.")
    report("Import it and call load(). It needs only torch.")
