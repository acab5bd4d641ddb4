"""The fixed-threshold 2-bit code for gradients."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mxops.ops._formulas import formula, widened
from mxops.ops._registration import (
    BatchInfo,
    InDims,
    check_float,
    compiling,
    map_over_batch,
    native,
    ops,
    scripting,
)

__all__ = ["dequantize_2bit", "quantize_2bit"]


def quantize_2bit(grad: Tensor, residual: Tensor, threshold: float) -> Tensor:
    """Adds `grad` to `residual` in place, takes out of it what can be sent, and returns that as bytes.

    An element sends +threshold if it has reached it, -threshold if it has reached that, and otherwise 0.
    """
    if scripting() or compiling():
        return ops.quantize_2bit(grad, residual, threshold)
    return native.quantize_2bit(grad, residual, threshold)


def dequantize_2bit(packed: Tensor, numel: int, threshold: float) -> Tensor:
    """The `numel` values that `quantize_2bit` sent, as a float32 vector."""
    if scripting() or compiling():
        return ops.dequantize_2bit(packed, numel, threshold)
    return native.dequantize_2bit(packed, numel, threshold)


@formula("quantize_2bit")
def _quantize_formula(grad: Tensor, residual: Tensor, threshold: float) -> Tensor:
    owed = widened(residual) + widened(grad)
    up, down = (owed >= threshold).long(), (owed <= -threshold).long()
    residual.copy_(owed - (up - down).to(owed.dtype) * threshold)
    codes = (3 * up + 2 * down).flatten()
    codes = F.pad(codes, (0, 15))[: (codes.size(0) + 15) // 16 * 16].view(-1, 4)
    return (64 * codes[:, 0] + 16 * codes[:, 1] + 4 * codes[:, 2] + codes[:, 3]).to(torch.uint8)


@formula("dequantize_2bit")
def _dequantize_formula(packed: Tensor, numel: int, threshold: float) -> Tensor:
    codes = torch.stack([packed.flatten().long() // place % 4 for place in (64, 16, 4, 1)], 1).flatten()[
        :numel
    ]
    return ((codes == 3).float() - (codes == 2).float()) * threshold


@torch.library.register_fake("mxops::quantize_2bit")
def _quantize_fake(grad: Tensor, residual: Tensor, threshold: float) -> Tensor:
    check_float("quantize_2bit", "grad", grad)
    return grad.new_empty((grad.numel() + 15) // 16 * 4, dtype=torch.uint8)


@torch.library.register_fake("mxops::dequantize_2bit")
def _dequantize_fake(packed: Tensor, numel: int, threshold: float) -> Tensor:
    return packed.new_empty(numel, dtype=torch.float32)


@torch.library.register_vmap("mxops::dequantize_2bit")
def _dequantize_vmap(
    info: BatchInfo, in_dims: InDims, packed: Tensor, numel: int, threshold: float
) -> tuple[Tensor, int]:
    return map_over_batch(ops.dequantize_2bit, info, in_dims, packed, numel, threshold)
