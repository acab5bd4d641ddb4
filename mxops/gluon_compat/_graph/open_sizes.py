"""Inference among shapes of which only some sizes are known, forwards and backwards.

An operator is only ever asked about whole shapes. So it is tried with two values for each open size: what
changes with that is open too, and a result's known size then gives the value.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._graph.nodes import Entry, Node
from mxops.gluon_compat._operators.attributes import Shape

Outline = tuple[int | None, ...]  # None is an open size
Place = tuple[int, int]  # one of a node's inputs and then results, and an axis
# From a shape or None for each input, the shapes of all inputs and results. None if the operator refuses.
Ask = Callable[[Node, Sequence[Shape | None]], Sequence[Shape] | None]

_TRIAL_SIZE = 720  # it divides by much
_MOST_TRIALS = 100


def _merge(outlines: dict[Entry, Outline], entry: Entry, new: Outline, user: Node) -> bool:
    """Returns whether anything was learnt."""
    old = outlines.get(entry, (None,) * len(new))
    if len(old) != len(new) or any(
        None not in pair and pair[0] != pair[1] for pair in zip(old, new, strict=True)
    ):
        shown = [tuple(size or 0 for size in outline) for outline in (new, old)]
        raise MXNetError(f"{user}: expected the shape {shown[0]} for {entry[0]}, which has {shown[1]}")
    merged = tuple(b if a is None else a for a, b in zip(old, new, strict=True))
    is_new, outlines[entry] = outlines.get(entry) != merged, merged
    return is_new


class _Trials:
    def __init__(self, node: Node, outlines: Sequence[Outline | None], ask: Ask) -> None:
        self.node, self.outlines, self.ask = node, outlines, ask
        inputs = enumerate(outlines[: len(node.inputs)])
        self.places = [
            (at, axis) for at, sizes in inputs for axis, size in enumerate(sizes or ()) if size is None
        ]

    def run(self, values: dict[Place, int]) -> Sequence[Shape] | None:
        shapes = [
            None
            if outline is None
            else tuple(values.get((at, axis), size or 0) for axis, size in enumerate(outline))
            for at, outline in enumerate(self.outlines[: len(self.node.inputs)])
        ]
        return self.ask(self.node, shapes)

    def starts(self) -> Iterator[dict[Place, int]]:
        known = sorted({size for outline in self.outlines for size in outline or () if size}, reverse=True)
        mixed = itertools.product([_TRIAL_SIZE, *known], repeat=len(self.places))
        alike = ((size,) * len(self.places) for size in (_TRIAL_SIZE, *known))
        for sizes in itertools.islice(itertools.chain(alike, mixed), _MOST_TRIALS):
            yield dict(zip(self.places, sizes, strict=True))

    def freedom(self, place: Place, values: dict[Place, int]) -> tuple[list[Place], Sequence[Shape]] | None:
        """The fewest places that can double along with this one, and the shapes then."""
        alike = [other for other in self.places if values[other] == values[place] and other[0] != place[0]]
        pairs = ([other] for other in alike)
        for others in [], *pairs, [other for other in alike if other[1] == place[1]], alike:
            if shapes := self.run(values | dict.fromkeys([place, *others], 2 * values[place])):
                return [place, *others], shapes
        return None

    def solved(
        self, group: list[Place], values: dict[Place, int], target: Place, ends: Sequence[int]
    ) -> int | None:
        """The one value of a group that gives the size known at `target`. `ends` come from two trials."""
        at, axis = target
        wanted, start = (self.outlines[at] or ())[axis] or 0, values[group[0]]
        guess = start + round((wanted - ends[0]) * start / (ends[1] - ends[0]))
        near = [size for size in (guess - 1, guess, guess + 1) if size > 0]
        trials = {size: self.run(values | dict.fromkeys(group, size)) for size in near}
        hits = [size for size, shapes in trials.items() if shapes and shapes[at][axis] == wanted]
        return hits[0] if len(hits) == 1 else None

    def deductions(self) -> list[Outline]:
        values, shapes = next(((v, found) for v in self.starts() if (found := self.run(v))), ({}, None))
        if shapes is None:
            return []
        result: list[list[int | None]] = [list(shape) for shape in shapes]
        causes: dict[Place, dict[frozenset[Place], Sequence[int]]] = {}
        for group, doubled in filter(None, (self.freedom(place, values) for place in self.places)):
            for at, pair in enumerate(zip(shapes, doubled, strict=True)):
                for axis, ends in enumerate(zip(*pair, strict=False)):
                    if ends[0] != ends[1]:
                        result[at][axis] = None
                        causes.setdefault((at, axis), {})[frozenset(group)] = ends
            # A slice that reaches past the end, for one, changes only with small sizes.
            for at, pair in enumerate(
                zip(shapes, self.run(values | dict.fromkeys(group, 1)) or (), strict=False)
            ):
                for axis, ends in enumerate(zip(*pair, strict=False)):
                    result[at][axis] = result[at][axis] if ends[0] == ends[1] else None
        for (at, axis), groups in causes.items():
            if len(groups) == 1 and (outline := self.outlines[at]) and axis < len(outline) and outline[axis]:
                ((members, sizes),) = groups.items()
                for member, its_axis in (
                    members if (size := self.solved(list(members), values, (at, axis), sizes)) else ()
                ):
                    result[member][its_axis] = size
        return list(map(tuple, result))


def refine(nodes: Sequence[Node], outlines: dict[Entry, Outline], ask: Ask) -> None:
    """Adds to `outlines` all that follows from them. Sizes that contradict each other raise MXNetError."""
    steps = [node for node in nodes if node.op and node.inputs and not node.subgraphs]
    seen: dict[Node, object] = {}
    has_learnt = True
    while has_learnt:
        has_learnt = False
        for node in (*steps, *reversed(steps)):
            entries = [*node.inputs, *node.results()]
            present = [outlines.get(entry) for entry in entries]
            if seen.get(node) == present or all(o is not None and None not in o for o in present):
                continue
            seen[node] = present
            if node.op and node.op.keeps_shape:
                facts = [(entry, outline) for outline in present if outline is not None for entry in entries]
            else:
                facts = list(zip(entries, _Trials(node, present, ask).deductions(), strict=False))
            for entry, outline in facts:
                has_learnt |= _merge(outlines, entry, outline, node)
