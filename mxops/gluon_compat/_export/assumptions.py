"""Holds what a trace assumes about its free sizes against the sizes that the graph takes."""

import math
import re
from collections.abc import Iterator, Sequence

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.unstable import SizeFormulas, is_about_strides
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.free_axes import Free, least_batch
from mxops.gluon_compat._export.input_shapes import Shapes, fit, is_too_large

_EVERY_SIZE_UP_TO = 1024


def _sweep(
    checkpoint: Checkpoint, traced: Shapes, free: Sequence[Free], bounds: set[int]
) -> Iterator[Shapes]:
    """Each axis alone, and then those of an image together."""
    image = [one for one in free if one.is_spatial]
    lines = [(traced, [one]) for one in free] + [(least_batch(checkpoint, traced, free), image)] * bool(image)
    for shapes, axes in lines:
        far = bounds | {axes[0].size << shift for shift in range(31)}
        for size in sorted(
            {*range(_EVERY_SIZE_UP_TO), *(n + by for n in far for by in (-1, 0, 1))} - {-1, 0}
        ):
            for one in axes:
                shapes = one.resized(shapes, size)
            if is_too_large(shapes):
                break
            yield shapes


def edge_shapes(
    checkpoint: Checkpoint, traced: Shapes, free: Sequence[Free], formulas: SizeFormulas
) -> list[Shapes]:
    """Raises if the graph takes shapes for which the trace was not made.

    That a size is not 1, or not equal to another, is assumed for the sake of strides, and not always on
    record. Whether it matters shows only when the file runs, so this returns shapes for each such case.
    """

    def values(shapes: Shapes) -> dict[str, int]:
        listed = list(shapes.values())
        return {symbol: listed[at][axis] for symbol, (at, axis) in formulas.symbols.items()}

    def small(sizes: dict[str, int]) -> set[tuple[str, bool]]:
        found = ((text, size(sizes)) for text, size in formulas.sizes.items())
        return {(text, size == 1) for text, size in found if size <= 1}

    def in_words(text: str) -> str:
        names = {
            symbol: f"{list(traced)[at]}.shape[{axis}]" for symbol, (at, axis) in formulas.symbols.items()
        }
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)

    bounds = {int(number) for text in formulas.conditions for number in re.findall(r"\b\d+\b", text)}
    kinds: dict[tuple[frozenset[str], frozenset[tuple[str, bool]]], list[Shapes]] = {}
    always_small = small(values(traced))
    for shapes in _sweep(checkpoint, traced, free, bounds):
        sizes = values(shapes)
        broken = frozenset(text for text, holds in formulas.conditions.items() if not holds(sizes))
        if (ones := frozenset(small(sizes) - always_small)) or broken:
            kinds.setdefault((broken, ones), []).append(shapes)

    edges, required = [], list[frozenset[str]]()
    for (broken, ones), alike in sorted(kinds.items(), key=lambda item: len(item[0][0])):
        if any(conditions <= broken for conditions in required):
            continue
        alike.sort(key=lambda shapes: sum(map(math.prod, shapes.values())))
        samples = alike if len(alike) < 9 else [*alike[:4], *alike[4 :: len(alike) // 3], alike[-1]]
        taken = next((shapes for shapes in samples if fit(checkpoint, shapes)), None)
        if taken and not ones and not all(map(is_about_strides, broken)):
            raise MXNetError(
                f"the trace assumes {in_words(min(broken, key=len))}, but the graph also takes {taken}"
            )
        if taken:
            edges.append(taken)
        elif not ones:  # the graph itself asks for these
            required.append(broken)
    return edges
