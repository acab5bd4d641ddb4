"""The table that `Block.summary` prints."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from mxops.gluon_compat._core.nesting import as_lists, leaves_of
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol

_WIDTH = 80


def _row(layer: str, value: Any, count: Any) -> str:
    shapes = as_lists(lambda leaf: leaf.shape if isinstance(leaf, NDArray) else leaf, value)
    text = str(shapes)[1:-1] if isinstance(shapes, list) else str(shapes)
    return f"{layer:>20}  {text:>42} {count:>15}"


def summarize(model: Any, inputs: Sequence[Any]) -> str:
    rows = [_row("Input", inputs, 0)]
    uses: list[tuple[Any, int]] = []  # each parameter with its size, once for each call of its block

    def note(block: Any, _: Any, outputs: Any) -> None:
        if any(isinstance(leaf, Symbol) for leaf in leaves_of([outputs])):  # a parent is inferring shapes
            return
        own = [(p, math.prod(p._check_and_get(p._data, list)[0].shape)) for p in block.params.values()]
        uses.extend(own)
        rows.append(_row(f"{type(block).__name__}-{len(rows)}", outputs, sum(size for _, size in own)))

    blocks: list[Any] = []
    model.apply(blocks.append)
    if hybridized := [block.name for block in blocks if getattr(block, "_active", False)]:
        raise AssertionError(f"'{hybridized[-1]}' is hybridized; call summary() before hybridize()")
    with ExitStack() as hooks:
        for block in blocks:
            if block._has_row_in_summary:
                hooks.enter_context(block.register_forward_hook(note))
        model(*inputs)

    total, unique = sum(size for _, size in uses), sum(dict(uses).values())
    trainable = sum(size for parameter, size in uses if parameter.grad_req != "null")
    lines = [
        "-" * _WIDTH,
        _row("Layer (type)", "Output Shape", "Param #"),
        "=" * _WIDTH,
        *rows,
        "=" * _WIDTH,
        "Parameters in forward computation graph, duplicate included",
        f"   Total params: {total}",
        f"   Trainable params: {trainable}",
        f"   Non-trainable params: {total - trainable}",
        f"Shared params in forward computation graph: {total - unique}",
        f"Unique parameters in model: {unique}",
        "-" * _WIDTH,
    ]
    return "\n".join(lines)
