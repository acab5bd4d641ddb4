"""The operators behind `mxops.quantize`. docs/quantize.md describes the tensors that they take."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mxops.ops._formulas import formula, widened
from mxops.ops._inner import FUNCTIONS
from mxops.ops._registration import (
    BatchInfo,
    InDims,
    autocast_like_mm,
    check_float,
    compiling,
    map_over_batch,
    native,
    ops,
)

__all__: list[str] = []


def linear(
    x: Tensor, codes: Tensor, scales: Tensor, profile: Tensor, rows: int, columns: int, bias: Tensor | None
) -> Tensor:
    return (ops if compiling() else native).quantized_linear(
        x, codes, scales, profile, rows, columns, bias, "identity"
    )


def _values(codes: Tensor, scales: Tensor, profile: Tensor, columns: int) -> Tensor:
    """From codes [rows, blocks, bits, 4] and scales [rows, blocks]."""
    bits, steps = codes.size(2), codes.float()
    if bits == 4:
        high = (steps / 16).floor()
        steps = torch.cat([steps - 16 * high, high], 2)
    scaled = ((steps.flatten(2) - 2 ** (bits - 1)) * scales.float().unsqueeze(2)).flatten(1)
    return (scaled * profile[1] + profile[0])[:, :columns]


@formula("quantized_rows")
def _rows_formula(
    index: Tensor, codes: Tensor, scales: Tensor, profile: Tensor, rows: int, columns: int, dtype: torch.dtype
) -> Tensor:
    # Looking the numbers up refuses those of the padding, and negative ones.
    row = torch.arange(rows, device=index.device).index_select(0, index.flatten())
    panel, lane = row // 16, row % 16
    values = _values(
        codes.movedim(3, 1)[panel, lane], scales.movedim(2, 1).float()[panel, lane], profile, columns
    )
    return values.to(dtype).reshape(*index.shape, columns).contiguous()


@formula("quantized_linear")
def _linear_formula(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    profile: Tensor,
    rows: int,
    columns: int,
    bias: Tensor | None = None,
    activation: str = "identity",
) -> Tensor:
    """The CPU's kernel also rounds x to bytes."""
    wide = widened(x)
    weights = _values(
        codes.movedim(3, 1).flatten(0, 1), scales.movedim(2, 1).flatten(0, 1), profile, columns
    )[:rows]
    sums = F.linear(wide, weights.to(wide.dtype), None if bias is None else bias.to(wide.dtype))
    return FUNCTIONS[activation](sums).to(x.dtype)


@torch.library.register_fake("mxops::quantized_rows")
def _rows_fake(
    index: Tensor, codes: Tensor, scales: Tensor, profile: Tensor, rows: int, columns: int, dtype: torch.dtype
) -> Tensor:
    return index.new_empty((*index.shape, columns), dtype=dtype)


@torch.library.register_fake("mxops::quantized_linear")
def _linear_fake(
    x: Tensor, codes: Tensor, scales: Tensor, profile: Tensor, rows: int, columns: int, *rest: Any
) -> Tensor:
    check_float("quantized_linear", "x", x)
    torch._check(
        x.size(-1) == columns,
        lambda: (
            f"mxops.quantized_linear: expected x to have {columns} features, got the shape {list(x.shape)}"
        ),
    )
    return x.new_empty((*x.shape[:-1], rows))


def _vmap(op: Any, info: BatchInfo, in_dims: InDims, first: Tensor, *rest: Any) -> tuple[Tensor, int]:
    if in_dims[0] is None or any(dim is not None for dim in in_dims[1:]):
        return map_over_batch(op, info, in_dims, first, *rest)
    return op(first.movedim(in_dims[0], 0), *rest), 0


for _op in (ops.quantized_rows, ops.quantized_linear):
    torch.library.register_vmap(_op.default, partial(_vmap, _op))
autocast_like_mm("quantized_linear", 0)
