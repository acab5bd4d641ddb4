"""The exponential."""

import torch
from torch import Tensor

from mxops.ops._formulas import formula
from mxops.ops._registration import (
    BatchInfo,
    InDims,
    autocast_to_float32,
    check_float,
    compiling,
    native,
    ops,
    scripting,
)

__all__ = ["fast_exp"]


def fast_exp(x: Tensor) -> Tensor:
    """e to the power of each element."""
    if scripting() or compiling():
        return ops.fast_exp(x)
    return native.fast_exp(x)


formula("fast_exp")(torch.exp)


@torch.library.register_fake("mxops::fast_exp")
def _fake(x: Tensor) -> Tensor:
    check_float("fast_exp", "x", x)
    return torch.empty_like(x)


@torch.library.register_vmap("mxops::fast_exp")
def _vmap(info: BatchInfo, in_dims: InDims, x: Tensor) -> tuple[Tensor, int | None]:
    return ops.fast_exp(x), in_dims[0]


autocast_to_float32("fast_exp")
