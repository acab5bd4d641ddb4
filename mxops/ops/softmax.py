"""Softmax and log-softmax."""

from functools import partial

import torch
from torch import Tensor

from mxops.ops._formulas import formula, widened
from mxops.ops._registration import (
    BatchInfo,
    InDims,
    autocast_to_float32,
    batch_first,
    check_float,
    compiling,
    native,
    ops,
    scripting,
    wrap_dim,
)

__all__ = ["fast_log_softmax", "fast_softmax"]


def fast_softmax(x: Tensor, dim: int = -1, temperature: float = 1.0, length: Tensor | None = None) -> Tensor:
    """The softmax of `x / temperature` along `dim`.

    `length` holds integers and has `x`'s shape without `dim`. Positions at or past a row's length give 0, get
    no gradient, and may hold anything.
    """
    if scripting() or compiling():
        return ops.fast_softmax(x, dim, temperature, length)
    return native.fast_softmax(x, dim, temperature, length)


def fast_log_softmax(
    x: Tensor, dim: int = -1, temperature: float = 1.0, length: Tensor | None = None
) -> Tensor:
    """The logarithm of `fast_softmax`, computed without it. Positions at or past `length` give -inf."""
    if scripting() or compiling():
        return ops.fast_log_softmax(x, dim, temperature, length)
    return native.fast_log_softmax(x, dim, temperature, length)


def _formula(
    log: bool, x: Tensor, dim: int = -1, temperature: float = 1.0, length: Tensor | None = None
) -> Tensor:
    scores = widened(x)
    if length is not None:
        if x.dim() == 0:
            is_past = length.long() <= 0
        else:
            places = torch.arange(x.size(dim), device=x.device).view(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
            is_past = places >= length.long().unsqueeze(dim)
        scores = scores.masked_fill(is_past, -torch.inf)
    if temperature != 1:  # shifted first, or a small one would overflow
        limits = torch.finfo(scores.dtype)
        scores = (scores - scores.amax(dim, keepdim=True)) * min(
            max(1 / temperature, limits.tiny), limits.max
        )
    result = scores.log_softmax(dim) if log else scores.softmax(dim)
    return (result if length is None else result.masked_fill(is_past, -torch.inf if log else 0)).to(x.dtype)


def _fake(
    name: str, x: Tensor, dim: int = -1, temperature: float = 1.0, length: Tensor | None = None
) -> Tensor:
    check_float(name, "x", x)
    wrap_dim(name, dim, x.dim())
    return x.new_empty(x.shape)


@torch.library.register_fake("mxops::_softmax_backward")
def _backward_fake(
    grad: Tensor, y: Tensor, dim: int, temperature: float, length: Tensor | None, log: bool
) -> Tensor:
    return y.new_empty(y.shape)


def _call_batched(
    name: str,
    info: BatchInfo,
    in_dims: InDims,
    tensors: list[Tensor],
    dim: int,
    temperature: float,
    length: Tensor | None,
    *rest: bool,
) -> tuple[Tensor, int]:
    tensors = [batch_first(info, tensor, in_dim) for tensor, in_dim in zip(tensors, in_dims, strict=False)]
    if length is not None:
        length = batch_first(info, length, in_dims[len(tensors) + 2])
    shape = tensors[0].shape
    dim = wrap_dim(name, dim, len(shape) - 1) + 1
    rows = [tensor.unsqueeze(1) if len(shape) == 1 else tensor for tensor in tensors]
    return getattr(ops, name)(*rows, dim, temperature, length, *rest).view(shape), 0


def _vmap(
    name: str,
    info: BatchInfo,
    in_dims: InDims,
    x: Tensor,
    dim: int = -1,
    temperature: float = 1.0,
    length: Tensor | None = None,
) -> tuple[Tensor, int]:
    return _call_batched(name, info, in_dims, [x], dim, temperature, length)


@torch.library.register_vmap("mxops::_softmax_backward")
def _backward_vmap(
    info: BatchInfo,
    in_dims: InDims,
    grad: Tensor,
    y: Tensor,
    dim: int,
    temperature: float,
    length: Tensor | None,
    log: bool,
) -> tuple[Tensor, int]:
    return _call_batched("_softmax_backward", info, in_dims, [grad, y], dim, temperature, length, log)


for _name in __all__:
    formula(_name)(partial(_formula, _name == "fast_log_softmax"))
    torch.library.register_fake(f"mxops::{_name}", partial(_fake, _name))
    torch.library.register_vmap(f"mxops::{_name}", partial(_vmap, _name))
    autocast_to_float32(_name)
