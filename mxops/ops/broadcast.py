"""Binary operators with torch's broadcasting, type promotion and memory format."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from mxops.ops._formulas import formula
from mxops.ops._registration import (
    BatchInfo,
    InDims,
    autocast_to_float32,
    batch_first,
    compiling,
    native,
    ops,
    scripting,
)

__all__ = [
    "broadcast_add",
    "broadcast_div",
    "broadcast_hypot",
    "broadcast_maximum",
    "broadcast_minimum",
    "broadcast_mul",
    "broadcast_power",
    "broadcast_sub",
]


def broadcast_add(a: Tensor, b: Tensor) -> Tensor:
    """a + b."""
    if scripting() or compiling():
        return ops.broadcast_add(a, b)
    return native.broadcast_add(a, b)


def broadcast_sub(a: Tensor, b: Tensor) -> Tensor:
    """a - b."""
    if scripting() or compiling():
        return ops.broadcast_sub(a, b)
    return native.broadcast_sub(a, b)


def broadcast_mul(a: Tensor, b: Tensor) -> Tensor:
    """a * b."""
    if scripting() or compiling():
        return ops.broadcast_mul(a, b)
    return native.broadcast_mul(a, b)


def broadcast_div(a: Tensor, b: Tensor) -> Tensor:
    """a / b, which is a float for integers too."""
    if scripting() or compiling():
        return ops.broadcast_div(a, b)
    return native.broadcast_div(a, b)


def broadcast_maximum(a: Tensor, b: Tensor) -> Tensor:
    """The larger of a and b, or NaN if either is NaN."""
    if scripting() or compiling():
        return ops.broadcast_maximum(a, b)
    return native.broadcast_maximum(a, b)


def broadcast_minimum(a: Tensor, b: Tensor) -> Tensor:
    """The smaller of a and b, or NaN if either is NaN."""
    if scripting() or compiling():
        return ops.broadcast_minimum(a, b)
    return native.broadcast_minimum(a, b)


def broadcast_power(a: Tensor, b: Tensor) -> Tensor:
    """a to the power of b."""
    if scripting() or compiling():
        return ops.broadcast_power(a, b)
    return native.broadcast_power(a, b)


def broadcast_hypot(a: Tensor, b: Tensor) -> Tensor:
    """The square root of a * a + b * b, without overflow on the way."""
    if scripting() or compiling():
        return ops.broadcast_hypot(a, b)
    return native.broadcast_hypot(a, b)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    if not torch.onnx.is_in_onnx_export():  # which has no such operator
        return torch.hypot(a, b)
    large, small = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    ratio = torch.where(large == small, torch.ones_like(large), small / large)
    return large * (1 + ratio * ratio).sqrt()


def _fake(torch_op: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    return torch_op(a, b)


def _pad_rank(batched: Tensor, rank: int) -> Tensor:
    """Adds axes of size 1 after vmap's, until each sample has `rank` axes."""
    return batched[(slice(None), *[None] * (rank + 1 - batched.dim()))]


def _vmap(name: str, info: BatchInfo, in_dims: InDims, a: Tensor, b: Tensor) -> tuple[Tensor, int]:
    pairs = list(zip((a, b), in_dims, strict=True))
    ranks = [operand.dim() - (dim is not None) for operand, dim in pairs]
    operands = [x if dim is None else _pad_rank(x.movedim(dim, 0), max(ranks)) for x, dim in pairs]
    if a.dtype != b.dtype and 0 in ranks:
        # A 0-D sample counts for less in type promotion than the 1-D batch of them would.
        samples = [
            torch.empty([1] * rank, dtype=x.dtype, device="meta")
            for x, rank in zip((a, b), ranks, strict=True)
        ]
        dtype = torch.result_type(*samples)
        wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
        result = getattr(ops, name)(*(x.to(wide) for x in operands))
        return result.to(dtype) if dtype.is_floating_point else result, 0
    return getattr(ops, name)(*operands), 0


@torch.library.register_fake("mxops::_broadcast_backward")
def _backward_fake(grad: Tensor, factor: Tensor | None, shape: list[int]) -> Tensor:
    return grad.new_empty(shape, dtype=grad.dtype if factor is None else torch.result_type(grad, factor))


@torch.library.register_vmap("mxops::_broadcast_backward")
def _backward_vmap(
    info: BatchInfo, in_dims: InDims, grad: Tensor, factor: Tensor | None, shape: list[int]
) -> tuple[Tensor, int]:
    grad = batch_first(info, grad, in_dims[0])
    if factor is not None and in_dims[1] is not None:
        factor = _pad_rank(factor.movedim(in_dims[1], 0), grad.dim() - 1)
    padded = [info.batch_size, *[1] * (grad.dim() - 1 - len(shape)), *shape]
    return ops._broadcast_backward(grad, factor, padded).view(info.batch_size, *shape), 0


for _name in __all__:
    _torch_op = getattr(torch, _name.removeprefix("broadcast_").replace("power", "pow"))
    formula(_name)(_hypot if _torch_op is torch.hypot else _torch_op)
    torch.library.register_fake(f"mxops::{_name}", partial(_fake, _torch_op))
    torch.library.register_vmap(f"mxops::{_name}", partial(_vmap, _name))
autocast_to_float32("broadcast_power")
