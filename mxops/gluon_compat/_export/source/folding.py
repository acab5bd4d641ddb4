"""Shortens a run of steps: chains become an `nn.Sequential`, and repeats a loop."""

from collections import Counter
from collections.abc import Callable, Collection

from mxops.gluon_compat._export.source.steps import Layer, Step, Value, users_of

_FEWEST = 3


def _container(kind: str, run: list[Step]) -> Layer:
    layers = [layer for step in run if (layer := step.layer or step.as_layer)]
    return Layer(kind, "layers", parts={str(at): layer for at, layer in enumerate(layers)})


def _runs(
    steps: list[Step], outputs: Collection[Value], goes_on: Callable[[Step, Step], bool]
) -> list[list[Step]]:
    """In each, a step's only result is the first input of the next, and of nothing else."""
    users, calls = users_of(steps), Counter(step.layer for step in steps if step.layer)
    runs: dict[Step, list[Step]] = {}  # by their last steps
    maker = {step.outputs[0]: step for step in steps if len(step.outputs) == 1}
    for step in steps:
        before = maker.get(step.inputs[0]) if step.inputs else None
        is_linked = before and len(users[step.inputs[0]]) == 1 and step.inputs[0] not in outputs
        is_shared = before and any(calls[one.layer] > 1 for one in (before, step) if one.layer)
        joins = before and is_linked and not is_shared and len(step.outputs) == 1 and goes_on(before, step)
        runs[step] = [*runs.pop(before), step] if before and joins else [step]
    return list(runs.values())


def as_sequential(steps: list[Step], outputs: Collection[Value], is_whole: bool = False) -> list[Step]:
    """With `is_whole`, only if all of them make one chain, however short."""
    runs = _runs(steps, outputs, lambda before, step: before.is_plain_call and step.is_plain_call)
    if is_whole and (len(runs) > 1 or not steps[0].is_plain_call):
        return steps
    folded = []
    for run in runs:
        # Layers that a person has named keep their names.
        if is_whole or (
            len(run) >= _FEWEST and not any(step.name and step.layer and step.layer.weights for step in run)
        ):
            run = [Step("{layer}({0})", run[0].inputs, run[-1].outputs, _container("nn.Sequential", run))]
        folded += run
    return folded


def as_loops(steps: list[Step], outputs: Collection[Value]) -> list[Step]:
    """For calls of one class that also take something else, such as a mask."""

    def repeats(before: Step, step: Step) -> bool:
        kinds = {one.layer.kind for one in (before, step) if one.layer}
        is_alike = before.layer and step.layer and len(kinds) == 1 and step.layer.parts
        return (
            bool(is_alike)
            and len(step.inputs) > 1
            and (before.text, before.inputs[1:]) == (step.text, step.inputs[1:])
        )

    folded = []
    for run in _runs(steps, outputs, repeats):
        if len(run) > 1:
            first = run[0]
            layers = _container("nn.ModuleList", run)
            name = first.name.rstrip("0123456789_")
            run = [Step(first.text, first.inputs, run[-1].outputs, layers, name=name, is_loop=True)]
        folded += run
    return folded
