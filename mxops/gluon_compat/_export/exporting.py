"""Exports a checkpoint, and checks the result against it."""

import contextlib
import io
import itertools
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._bridge.block_module import to_torch
from mxops.gluon_compat._bridge.checkpoint import Checkpoint
from mxops.gluon_compat._bridge.torch_operators import without_mxops
from mxops.gluon_compat._core.dtypes import dtype_name, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.nesting import take_apart
from mxops.gluon_compat._export.input_shapes import Axes, Shapes, find_shapes, resized, varying_axes
from mxops.gluon_compat._formats.atomic import replacing
from mxops.gluon_compat._graph.dtypes import infer_dtypes
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._cached_op import CachedOp

Dtypes = dict[str, torch.dtype]

# torch takes a size of 1 to be fixed, and in loops it takes sizes that are equal to be the same one.
_TRACED_SIZES = {1: (2,), 2: (11, 13)}  # by the number of free axes
_TOLERANCE, _HALF_TOLERANCE = 1e-4, 2e-2  # as shares of an output's largest value


def _by_input(option: str, values: dict[str | None, Any], inputs: list[str]) -> dict[str, Any]:
    if unknown := [name for name in values if name is not None and name not in inputs]:
        raise MXNetError(f"{option} names {unknown[0]!r}, but the inputs are {inputs}")
    return {name: value for name, value in values.items() if name is not None}


def _input_dtypes(checkpoint: Checkpoint, chosen: dict[str | None, str]) -> Dtypes:
    arrays = checkpoint.arrays
    weights = {node: arrays[node.name].handle.dtype for node in checkpoint.variables if node.name in arrays}
    try:
        known = infer_dtypes(checkpoint.graph._heads, weights)
    except MXNetError:  # running the graph will tell whether anything is wrong
        known = {}
    found = {node.name: known.get((node, 0)) for node in checkpoint.variables}
    named = _by_input("--dtype", chosen, checkpoint.inputs)
    return {n: torch_dtype(named.get(n) or chosen.get(None) or found[n]) for n in checkpoint.inputs}


def _examples(checkpoint: Checkpoint, shapes: Shapes, dtypes: Dtypes) -> tuple[Tensor, ...]:
    """Random inputs. Those that reach an Embedding or stand for lengths are whole numbers in range."""
    limits: dict[str, tuple[int, int]] = {}
    for node in checkpoint.nodes:
        for role, (source, _) in node.named_inputs():
            is_index = role == "data" and node.op and node.op.name.endswith("Embedding")
            if is_index or role.endswith("length"):
                while source.inputs:
                    source = source.inputs[0][0]
                limits[source.name] = (0, node.attributes["input_dim"]) if is_index else (1, 2)
    generator, examples = torch.Generator().manual_seed(0), []
    for name, shape in shapes.items():
        if name in limits or not dtypes[name].is_floating_point:
            values = torch.randint(*limits.get(name, (0, 100)), shape, generator=generator)
        else:
            values = torch.rand(shape, generator=generator)
        examples.append(values.to(dtypes[name]))
    return tuple(examples)


def _expected(checkpoint: Checkpoint, examples: Sequence[Tensor]) -> list[Tensor]:
    """From the graph as the file has it, with zeros as labels, if their shapes can be inferred."""
    arrays = checkpoint.arrays | dict(zip(checkpoint.inputs, map(NDArray, examples), strict=True))
    graph = checkpoint.original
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
    return [array.handle for array in CachedOp(graph)._run([arrays[name] for name in graph.list_inputs()])]


def _difference(results: Sequence[Tensor], expected: Sequence[Tensor], is_random: bool) -> float:
    """The largest, as a share of its output's scale. One that is too large raises."""
    kinds = [[(tuple(t.shape), dtype_name(t.dtype)) for t in side] for side in (results, expected)]
    if kinds[0] != kinds[1]:
        raise MXNetError(f"the exported program gives {kinds[0]} where the checkpoint gives {kinds[1]}")
    largest = 0.0
    for result, wanted in () if is_random else zip(results, expected, strict=True):
        if not wanted.numel():
            continue
        ours, theirs = result.double(), wanted.double()
        is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        scale = theirs.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)
        share = float((ours - theirs).masked_fill(is_same, 0).abs().max() / scale)
        if not share <= (_HALF_TOLERANCE if wanted.dtype.itemsize == 2 else _TOLERANCE):
            raise MXNetError(f"the exported program is off by {share:.1e} of the checkpoint's outputs")
        largest = max(largest, share)
    return largest


@contextlib.contextmanager
def _any_sequence_length() -> Iterator[None]:
    """torch otherwise unrolls an LSTM or a GRU to find its shapes, which fixes the number of steps."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, AttributeError):  # they are not public
            from torch.export import _patches

            stack.enter_context(_patches.register_lstm_while_loop_decomposition())
            stack.enter_context(_patches.register_gru_while_loop_decomposition())
        yield


def _attempt(
    checkpoint: Checkpoint, module: torch.nn.Module, shapes: Shapes, dtypes: Dtypes, free: Sequence[Axes]
) -> tuple[io.BytesIO, str]:
    """The file's contents, and in words how they were checked."""
    traced, other, least = shapes, shapes, shapes
    for offset, axes in enumerate(free):
        name, axis = next(iter(axes.items()))
        size = max(shapes[name][axis], _TRACED_SIZES[len(free)][offset])
        traced, other = resized(traced, axes, size), resized(other, axes, shapes[name][axis] + 1 + offset)
        least = least if offset else resized(least, axes, 1)
    dynamic = tuple({a[name]: torch.export.Dim.DYNAMIC for a in free if name in a} for name in shapes)
    with _any_sequence_length() if len(free) > 1 else contextlib.nullcontext():
        program = torch.export.export(
            module, _examples(checkpoint, traced, dtypes), dynamic_shapes=(dynamic,) if free else None
        )
        program = without_mxops(program)
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    loaded = torch.export.load(file).module()
    largest, is_random = 0.0, False
    for trial in {tuple(trial.values()): trial for trial in (shapes, other, least)}.values():
        examples, random_state = _examples(checkpoint, trial, dtypes), torch.get_rng_state()
        try:
            expected = _expected(checkpoint, examples)
        except MXNetError:
            if trial is least and least != shapes:  # the graph itself may need more than one
                continue
            raise
        is_random |= not torch.equal(random_state, torch.get_rng_state())
        largest = max(largest, _difference(take_apart(loaded(*examples))[0], expected, is_random))
    if is_random:
        return file, "the graph draws random numbers, so only the outputs' shapes and dtypes were compared"
    return file, f"on random inputs it is within {largest:.0e} of the checkpoint's outputs"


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


def _export(checkpoint: Checkpoint, shapes: Shapes, dtypes: Dtypes) -> tuple[io.BytesIO, Sequence[Axes], str]:
    """With as many free axes as torch can keep free."""
    module, varying = to_torch(checkpoint.block()).eval(), varying_axes(checkpoint, shapes)
    choices = [free for n in range(len(varying), -1, -1) for free in itertools.combinations(varying, n)]
    for free in choices:
        try:
            file, check = _attempt(checkpoint, module, shapes, dtypes, free)
        except Exception as error:  # torch's compiler raises errors of many types
            cause = error
        else:
            return file, free, check
    raise MXNetError(f"cannot export '{checkpoint.symbol_file}': {cause}")


def _check_output(output: str, checkpoint: Checkpoint) -> None:
    if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or "."):
        raise MXNetError(f"expected a file in a folder that exists as the output, got '{output}'")
    sources = checkpoint.symbol_file, checkpoint.weights_file
    if os.path.exists(output) and any(os.path.samefile(output, source) for source in sources):
        raise MXNetError(f"the output '{output}' is a file of the checkpoint")


def convert(
    prefix: str,
    epoch: int | None,
    output: str | None,
    given_shapes: dict[str | None, tuple[int, ...]],
    given_dtypes: dict[str | None, str],
) -> list[str]:
    """Returns the lines of a report. In both dictionaries, None is the key of a value without a name."""
    prefix = prefix.removesuffix("-symbol.json")
    checkpoint, output = Checkpoint(prefix, epoch), output or f"{prefix}.pt2"
    _check_output(output, checkpoint)
    checkpoint.check_weights(set(given_shapes))
    given = _by_input("--shape", given_shapes, checkpoint.inputs)
    if None in given_shapes:
        given.setdefault(checkpoint.inputs[0], given_shapes[None])
    with _quietly(), torch.no_grad():
        dtypes = _input_dtypes(checkpoint, given_dtypes)
        shapes, sources = find_shapes(checkpoint, given)
        _expected(checkpoint, _examples(checkpoint, shapes, dtypes))  # its errors are clearer than torch's
        file, free, check = _export(checkpoint, shapes, dtypes)
    with replacing(output) as target:
        target.write(file.getbuffer())
    report = [f"Read {checkpoint.symbol_file} and {checkpoint.weights_file}."]
    for name, shape in shapes.items():
        axes = " and ".join(str(axes[name]) for axes in free if name in axes)
        freedom = f"Any size on axis {axes}." if axes else "The shape is fixed."
        report.append(f"Input {name}: {dtype_name(dtypes[name])} {shape}, {sources[name]}. {freedom}")
    if checkpoint.labels:
        report.append(f"Left out {', '.join(checkpoint.labels)}, which only training needs.")
    report.append(f"Outputs: {', '.join(checkpoint.original.list_outputs())}.")
    report.append(f"Wrote {output}; {check}.")
    report.append(f"To run it without mxops: torch.export.load({output!r}).module()")
    return report
