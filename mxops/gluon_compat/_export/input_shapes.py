"""Finds the shapes of a checkpoint's inputs, which its files rarely state."""

import itertools
import math
from collections.abc import Iterator

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._graph.nodes import Node
from mxops.gluon_compat._operators.attributes import Shape, parser_for

Shapes = dict[str, Shape]
GUESSED = "a guess that the weights admit; --shape sets another"

_LARGEST = 320
_ANY_SIZE = [*range(2, _LARGEST + 1, 2), *range(1, _LARGEST, 2)]
_IMAGE_SIZES = list(
    dict.fromkeys([224, 299, 32, 28, 256, 512, 416, 384, 448, 112, 64, 96, 48, 24, *_ANY_SIZE])
)
_LENGTHS = list(dict.fromkeys([16, *_ANY_SIZE, 512]))
_TRIALS = 700


def fit(checkpoint: Checkpoint, shapes: Shapes) -> Shapes | None:
    try:
        return checkpoint.complete_shapes(shapes)
    except MXNetError:
        return None


def is_too_large(shapes: Shapes) -> bool:
    return any(math.prod(shape) >= 2**31 for shape in shapes.values())


def _first_layer(checkpoint: Checkpoint, name: str) -> Node | None:
    """The first node with weights that an input reaches."""
    reached = {node for node in checkpoint.variables if node.name == name}
    for node in checkpoint.nodes:
        if any(source in reached for source, _ in node.inputs):
            if node.op and (node.op.name == "RNN" or "weight" in dict(node.named_inputs())):
                return node
            reached.add(node)
    return None


def _candidates(checkpoint: Checkpoint, name: str) -> Iterator[Shape]:
    layer = _first_layer(checkpoint, name)
    kind = layer.op.name if layer and layer.op else ""
    source = dict(layer.named_inputs()).get("weight") if layer else None
    weight = checkpoint.arrays.get(source[0].name) if source else None
    if kind.endswith("Embedding"):
        yield from ((1, length) for length in _LENGTHS)
        yield from ((length, 1) for length in _LENGTHS)
        yield (1,)
    elif layer and weight is not None and weight.ndim > 2:
        groups, rank = layer.attributes.get("num_group", 1), weight.ndim - 2
        per_group = weight.shape[-1 if str(layer.setting("layout")).endswith("C") else 1]
        channels = weight.shape[0] if kind == "Deconvolution" else per_group * groups
        for size in _IMAGE_SIZES if rank < 3 else _LENGTHS:
            yield (1, channels, *[size] * rank)
        for size in _IMAGE_SIZES[:12]:
            yield (1, *[size] * rank, channels)
            yield (1, channels * size**rank)
    elif layer and weight is not None:
        flat, steps = (1, weight.shape[-1]), [(1, length, weight.shape[-1]) for length in _LENGTHS]
        yield from [flat, *steps] if layer.setting("flatten") else [steps[0], flat, *steps[1:]]
    else:
        widths = [array.shape[-1] for array in checkpoint.arrays.values() if array.ndim == 2]
        for width in dict.fromkeys([*widths, *_LENGTHS]):
            yield from [(_LENGTHS[0], 1, width)] if kind == "RNN" else [(1, width)]


def _declared(checkpoint: Checkpoint) -> Shapes:
    """Where at most one size is left open, that is the batch."""
    texts = {node.name: node.text["__shape__"] for node in checkpoint.variables if "__shape__" in node.text}
    shapes = {name: parser_for(Shape)(texts[name]) for name in checkpoint.inputs if name in texts}
    return {
        name: tuple(max(size, 1) for size in shape)
        for name, shape in shapes.items()
        if shape and sum(size < 1 for size in shape) <= 1
    }


def find_shapes(checkpoint: Checkpoint, given: Shapes) -> tuple[Shapes, dict[str, str]]:
    """The shape of each input, and in words where it comes from."""
    chosen, sources = dict(given), dict.fromkeys(given, "as given")
    declared = _declared(checkpoint)
    try:
        known = checkpoint.complete_shapes(chosen)
        for name in checkpoint.inputs:
            if name not in known and name in declared:
                chosen[name], sources[name] = declared[name], "as the graph declares"
                known = checkpoint.complete_shapes(chosen)
    except MXNetError as error:
        raise MXNetError(f"the graph and its weights do not take the shapes {chosen}: {error}") from None
    for name in checkpoint.inputs:
        if name in known:
            continue
        like_others = [*chosen.values(), *(shape[:1] for shape in chosen.values())]
        for shape in itertools.islice(itertools.chain(like_others, _candidates(checkpoint, name)), _TRIALS):
            if found := fit(checkpoint, chosen | {name: shape}):
                chosen[name], known = shape, found
                sources[name] = GUESSED
                break
        else:
            raise MXNetError(
                f"found no shape of {name!r} that the weights admit; give it as --shape {name}=SIZES"
            )
    if is_too_large(known):
        raise MXNetError(f"the shapes {known} are too large to try the model on")
    return known, {name: sources.get(name, "as follows from the others") for name in known}
