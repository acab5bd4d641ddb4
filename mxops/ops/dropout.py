"""Dropout."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mxops.ops._formulas import formula, widened
from mxops.ops._registration import (
    BatchInfo,
    InDims,
    batch_first,
    compiling,
    map_over_batch,
    native,
    ops,
    scripting,
)

__all__ = ["dropout"]

if TYPE_CHECKING:
    _Axes = Sequence[int]
else:
    _Axes = list[int]  # TorchScript has no Sequence


def dropout(x: Tensor, p: float = 0.5, training: bool = True, axes: _Axes = ()) -> Tensor:
    """Multiplies each element by 0 with probability `p`, and otherwise by 1 / (1 - p).

    The mask follows `torch.manual_seed` and is shared along `axes`. Outside training, and for p = 0, the
    result is `x` itself.
    """
    if scripting() or compiling():
        return ops.dropout(x, p, training, axes)
    return native.dropout(x, p, training, axes)


@formula("dropout")
def _dropped(x: Tensor, p: float = 0.5, training: bool = True, axes: Sequence[int] = ()) -> Tensor:
    if not training or p == 0:
        return x
    draws = x
    for axis in axes if x.dim() else ():
        draws = draws.narrow(axis, 0, 1)
    wide = widened(x)
    is_kept = torch.rand_like(draws, dtype=torch.float32) >= p
    return (wide * is_kept.to(wide.dtype) * (1 / (1 - p) if p < 1 else 0)).to(x.dtype)


formula("_seeded_dropout")(lambda x, seed, p, axes: _dropped(x, p, True, axes))


@torch.library.register_fake("mxops::_seeded_dropout")
def _fake(x: Tensor, seed: Tensor, p: float, axes: list[int]) -> Tensor:
    return torch.empty_like(x)


@torch.library.register_vmap("mxops::_seeded_dropout")
def _vmap(
    info: BatchInfo, in_dims: InDims, x: Tensor, seed: Tensor, p: float, axes: list[int]
) -> tuple[Tensor, int]:
    # vmap's `randomness` has already decided whether the samples got one seed or one each.
    if in_dims[1] is not None:
        return map_over_batch(ops._seeded_dropout, info, in_dims, x, seed, p, axes)
    shared = [0, *(axis % (x.dim() - 1) + 1 for axis in axes if x.dim() > 1)]
    return ops._seeded_dropout(batch_first(info, x, in_dims[0]), seed, p, shared), 0
