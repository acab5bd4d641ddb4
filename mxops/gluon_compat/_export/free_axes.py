"""Finds the axes of a checkpoint's inputs that may vary, and sizes at which to trace and to try them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.input_shapes import Shapes, fit

_MOST_JOINT_INPUTS = 4
# A network that halves an image and doubles it again takes only some sizes.
_IMAGE_STEPS = (1, -1, 2, 4, 8, 16, 32, 64, 128)

Asked = Mapping[tuple[str, int], str | None]  # an input and one of its axes, and the name for that


class Free(NamedTuple):
    name: str
    axes: dict[str, int]  # of several inputs, which have to be of one size
    size: int
    step: int  # the least change that the graph takes
    label: str = ""  # in the file, if not `name`

    @property
    def is_spatial(self) -> bool:
        return self.name in ("depth", "height", "width")

    def resized(self, shapes: Shapes, size: int) -> Shapes:
        return {
            name: tuple(size if self.axes.get(name) == axis else old for axis, old in enumerate(shape))
            for name, shape in shapes.items()
        }


def _varying(
    checkpoint: Checkpoint, shapes: Shapes, first: str, axis: int, name: str, step: int, joins: bool = False
) -> Free | None:
    """One axis of an input with those that have to change with it, if it can change by `step`.

    With `joins`, also those that may.
    """
    size = shapes[first][axis]
    alone = Free(name, {first: axis}, size, step)
    if (
        size + step < 1
        or (found := fit(checkpoint, {first: alone.resized(shapes, size + step)[first]})) is None
    ):
        return None
    axes = {other: at for other in found for at, new in enumerate(found[other]) if shapes[other][at] != new}
    unsettled = [other for other in shapes if other not in found]
    options: list[list[int | None]] = [
        sorted((at for at, old in enumerate(shapes[other]) if old == size), key=lambda at: at != axis)
        for other in unsettled
    ]
    options = [[*choices, None] if joins else [None, *choices] for choices in options]
    for choice in itertools.islice(itertools.product(*options), 3**_MOST_JOINT_INPUTS):
        joined = axes | {other: at for other, at in zip(unsettled, choice, strict=True) if at is not None}
        if fit(checkpoint, (free := Free(name, joined, size, step)).resized(shapes, size + step)):
            return free
    return None


def free_axes(checkpoint: Checkpoint, shapes: Shapes) -> list[Free]:
    """A sequence has its batch on the first axis or the second; a graph does not say which."""
    first = next(iter(shapes))
    rank, found = len(shapes[first]), list[Free]()
    names = {3: ["batch", "steps", "width"], 4: ["batch", "height", "height", "width"]}.get(
        rank, ["batch", "steps"]
    )
    names = ["batch", "", "depth", "height", "width"] if rank == 5 else names[:rank]
    has_windows = any(node.op and "kernel" in node.op.parsers for node in checkpoint.nodes)
    for axis, name in enumerate(names):
        if rank == 4 and axis == 2 and found and found[-1].name == "height":  # channels come last
            name = "width"
        if (
            name
            and not (axis > 1 and rank == 3 and not has_windows)
            and not (axis == 1 and rank == 4 and shapes[first][1] < 5)
        ):
            is_plain = name in ("batch", "steps")
            steps = (1,) if is_plain else _IMAGE_STEPS
            options = (_varying(checkpoint, shapes, first, axis, name, step, is_plain) for step in steps)
            if (free := next(filter(None, options), None)) and name not in [one.name for one in found]:
                found.append(free)
    for other in list(shapes)[1:]:  # such as the number of regions
        if shapes[other] and not any(one.axes.get(other) == 0 for one in found):
            free = _varying(checkpoint, shapes, other, 0, f"{other}_count", 1)
            found += [free] if free and free.axes == {other: 0} and len(found) < 4 else []
    return found


def asked_axes(checkpoint: Checkpoint, shapes: Shapes, asked: Asked) -> list[Free]:
    """One that cannot vary raises MXNetError."""
    # A size of 1 broadcasts, and so hides which axes have to change together.
    doubled = {
        name: tuple(max(size, 2) if (name, axis) in asked else size for axis, size in enumerate(shape))
        for name, shape in shapes.items()
    }
    shapes, found = doubled if fit(checkpoint, doubled) else shapes, list[Free]()
    for (name, axis), label in asked.items():
        if any(one.axes.get(name) == axis for one in found):
            continue
        kind = "batch" if axis == 0 else "steps" if axis == 1 and len(shapes[name]) < 4 else "height"
        steps = (*_IMAGE_STEPS, 3, shapes[name][axis])
        options = (_varying(checkpoint, shapes, name, axis, kind, step) for step in steps)
        if not (free := next(filter(None, options), None)):
            raise MXNetError(
                f"cannot keep axis {axis} of {name!r} free: "
                f"the graph and its weights take no other size there than {shapes[name][axis]}"
            )
        found.append(free._replace(label=label or (f"{name}_{axis}" if axis or found else "batch")))
    return found


def _changed(
    checkpoint: Checkpoint, shapes: Shapes, free: Sequence[Free], sizes: Sequence[Sequence[int]]
) -> Shapes:
    """Each axis in turn gets the first of its sizes that the graph takes."""
    for one, choices in zip(free, sizes, strict=True):
        trials = (one.resized(shapes, size) for size in choices if size > 0)
        shapes = next((trial for trial in trials if fit(checkpoint, trial)), shapes)
    return shapes


def least_batch(checkpoint: Checkpoint, shapes: Shapes, free: Sequence[Free]) -> Shapes:
    return _changed(checkpoint, shapes, free, [[1, 2] if one.name == "batch" else [] for one in free])


def traced_shapes(checkpoint: Checkpoint, shapes: Shapes, free: Sequence[Free]) -> Shapes:
    """torch takes a size of 1 to be fixed, and in loops it takes sizes that are equal to be the same one."""
    is_batch_alone = [one.name for one in free if not one.is_spatial] == ["batch"]
    plain = itertools.count(2 if is_batch_alone else 11, 2)
    shapes = _changed(
        checkpoint,
        shapes,
        free,
        [[] if one.is_spatial else [next(plain), max(one.size, 2), one.size + one.step] for one in free],
    )
    scaled = (
        _changed(checkpoint, shapes, free, [[one.size * factor] * one.is_spatial for one in free])
        for factor in (1, 2, 4, 8)
    )
    return min(
        scaled, key=lambda trial: sum(shape.count(1) for shape in checkpoint.all_shapes(trial).values())
    )


def trial_shapes(checkpoint: Checkpoint, shapes: Shapes, free: Sequence[Free]) -> list[Shapes]:
    """The given sizes, larger ones of no round value, and smaller ones. Batches are small throughout."""
    larger, smaller = [], []
    for at, one in enumerate(free):
        jumps = (
            [(5 + 6 * at) * one.step]
            if abs(one.step) < 8 and one.is_spatial
            else [at + 1] * (not one.is_spatial)
        )
        larger.append([3] * (one.name == "batch") + [one.size + jump for jump in (*jumps, one.step)])
        smaller.append([one.size // 2, one.size - abs(one.step)] if one.is_spatial else [1])
    trials = (
        least_batch(checkpoint, shapes, free),
        *(_changed(checkpoint, shapes, free, s) for s in (larger, smaller)),
    )
    return list({tuple(trial.values()): trial for trial in trials}.values())
