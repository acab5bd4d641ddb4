"""Attention."""

from functools import partial
from typing import Any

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
from mxops.ops.dropout import _dropped

__all__ = ["attention"]


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch's `scaled_dot_product_attention`, in memory that is linear in the lengths even with dropout.

    Dropout follows `torch.manual_seed`. A query whose keys are all masked gives zeros.
    """
    if scripting() or compiling():
        return ops.attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    return native.attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


def _autocast(device: str, *args: Any) -> Tensor:
    def cast(x: Any) -> Any:
        is_eligible = isinstance(x, Tensor) and x.is_floating_point() and x.dtype != torch.float64
        return x.to(dtype) if is_eligible else x

    dtype = torch.get_autocast_dtype(device)
    with torch.autocast(device, enabled=False):
        return ops.attention.default(*map(cast, args))


# torch.library.register_autocast would fix the dtype, where this follows the one in force.
_library = torch.library.Library("mxops", "IMPL")
_library.impl("attention", partial(_autocast, "cpu"), "AutocastCPU")
_library.impl("attention", partial(_autocast, "cuda"), "AutocastCUDA")


@formula("attention")
def _formula(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (
            x.unsqueeze(-3).expand(*x.shape[:-2], query.size(-3) // x.size(-3), -1, -1).flatten(-4, -3)
            for x in (key, value)
        )
    scale = int(query.size(-1)) ** -0.5 if scale is None else scale
    scores = widened(query) @ widened(key).transpose(-2, -1) * scale
    if attn_mask is not None:
        is_boolean = attn_mask.dtype == torch.bool
        scores = (
            scores.masked_fill(~attn_mask, -torch.inf) if is_boolean else scores + attn_mask.to(scores.dtype)
        )
    if is_causal:
        rows, columns = (torch.arange(x.size(-2), device=x.device) for x in (query, key))
        scores = scores.masked_fill(columns > rows.unsqueeze(1), -torch.inf)
    weights = scores.softmax(-1)
    if attn_mask is not None:
        weights = weights.masked_fill(scores.amax(-1, keepdim=True) == -torch.inf, 0)
    return (_dropped(weights, dropout_p) @ widened(value)).to(query.dtype)


@formula("_attention")
def _fused_formula(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, seed: Tensor | None, *options: Any
) -> tuple[Tensor, Tensor]:
    dropout_p, is_causal, scale = options
    result = _formula(query, key, value, mask, dropout_p, is_causal, scale, key.size(1) != query.size(1))
    return result, widened(query).new_zeros(*query.shape[:3], 2)  # only backward reads the second


@torch.library.register_fake("mxops::_attention")
def _fake(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    rows, wide = query.shape[:3], torch.promote_types(query.dtype, torch.float32)
    return query.new_empty(*rows, value.size(3)), query.new_empty(*rows, 2, dtype=wide)


@torch.library.register_fake("mxops::_attention_backward")
def _fake_backward(grad: Tensor, result: Tensor, statistics: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    p, wanted, plain = rest[5], rest[-1], (0, 1, 2, 3)
    orders = [plain if p > 0 else (0, 2, 1, 3)] * 3 + [plain]
    return tuple(
        torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device)
        if wanted >> i & 1
        else grad.new_empty(0)
        for i, (x, order) in enumerate(zip(rest, orders, strict=False))
    )


@torch.library.register_fake("mxops::_attention_kept")
def _fake_kept(seed: Tensor, shape: list[int], p: float) -> Tensor:
    return seed.new_empty(shape, dtype=torch.bool)


@torch.library.register_vmap("mxops::_attention")
def _vmap(info: BatchInfo, in_dims: InDims, *args: Any) -> tuple[Any, Any]:
    mask, seed = args[3:5]
    # With dropout, vmap's `randomness` has already decided whether the samples got one seed or one each.
    if seed is not None:
        return map_over_batch(ops._attention, info, in_dims, *args)
    inputs = [batch_first(info, x, dim) for x, dim in zip(args[:3], in_dims, strict=False)]
    both = inputs[0].shape[:2]
    if mask is not None:
        mask = batch_first(info, mask, in_dims[3]).expand(*both, -1, -1, -1).flatten(0, 1)
    results = ops._attention(*(x.flatten(0, 1) for x in inputs), mask, *args[4:])
    return tuple(result.unflatten(0, both) for result in results), (0, 0)


torch.library.register_vmap("mxops::_attention_backward", partial(map_over_batch, ops._attention_backward))
torch.library.register_vmap("mxops::_attention_kept", partial(map_over_batch, ops._attention_kept))
