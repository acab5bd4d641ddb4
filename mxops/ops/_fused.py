"""The formulas of the operators that `mxops._fusion` puts into graphs. They serve inference alone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mxops.ops import quantized  # noqa: F401 - for its formula
from mxops.ops._formulas import FORMULAS, formula, widened
from mxops.ops._inner import FUNCTIONS

_Pair = list[int]


@formula("_linears")
def _linears(
    x: Tensor,
    weights: Sequence[Tensor],
    widths: Sequence[int],
    biases: Sequence[Tensor | None],
    activation: str = "identity",
    residual: Tensor | None = None,
    gated: bool = False,
) -> list[Tensor]:
    """A quantized layer has three weights. The epilogue is the last layer's, and the first is the gate."""
    parts, sums = iter(weights), []
    for width, bias in zip(widths, biases, strict=True):
        if (weight := next(parts)).dtype == torch.uint8:
            matrix = weight, next(parts), next(parts), width, x.size(-1)
            sums.append(FORMULAS["quantized_linear"](widened(x), *matrix, bias))
        else:
            sums.append(F.linear(widened(x), widened(weight), None if bias is None else widened(bias)))
    last = FUNCTIONS[activation](sums[-1] if residual is None else sums[-1] + residual)
    results = [last * sums[0].to(x.dtype)] if gated else [*sums[:-1], last]
    return [each.to(x.dtype).contiguous() for each in results]


@formula("_convolve")
def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: _Pair,
    padding: _Pair,
    dilation: _Pair,
    groups: int,
    norm: Sequence[Tensor | None],
    epsilon: float,
    residual: Tensor | None = None,
    activation: str = "identity",
) -> Tensor:
    y = F.conv2d(x, weight, bias, stride, padding, dilation, groups)
    if norm:
        y = F.batch_norm(y, norm[2], norm[3], norm[0], norm[1], eps=epsilon)
    return FUNCTIONS[activation](y if residual is None else y + residual).clone(
        memory_format=torch.channels_last
    )


@formula("_max_pool")
def _max_pool(x: Tensor, taps: _Pair, stride: _Pair, padding: _Pair, dilation: _Pair) -> Tensor:
    return F.max_pool2d(x, taps, stride, padding, dilation).clone(memory_format=torch.channels_last)


@formula("_normalize")
def _normalize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, epsilon: float, centres: bool
) -> Tensor:
    wide = widened(x) - widened(x).mean(-1, keepdim=True) if centres else widened(x)
    y = wide * (wide.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype).contiguous()


@formula("_rotate")
def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = widened(x).chunk(2, -1)
    return (widened(x) * cos + torch.cat([-second, first], -1) * sin).to(x.dtype).contiguous()


@formula("_attend")
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float,
    spans: Tensor | None = None,
) -> Tensor:
    if spans is None:
        y = F.scaled_dot_product_attention(query, key, value, mask, 0.0, causal, scale=scale, enable_gqa=True)
        return y.transpose(1, 2).contiguous()
    results, end = [], 0
    for i, (first, length) in enumerate(spans.tolist()):
        own, end = mask, end + length
        for axis, start, count in ((0, i, 1), (2, first, length), (3, first, length)):
            own = own.narrow(axis, start, count) if own is not None and own.size(axis) > 1 else own
        q, k, v = (x[:, :, end - length : end] for x in (query, key, value))
        results.append(_attend(q, k, v, own, causal, scale))
    return torch.cat(results, 1)


@formula("_append")
def _append(cache: Tensor | None, rows: Tensor) -> Tensor:
    return torch.cat([rows] if cache is None else [cache, rows], 2)


for _name in ("_linears", "_convolve", "_max_pool", "_normalize", "_rotate", "_attend", "_pointwise"):
    torch.library.register_fake(f"mxops::{_name}", FORMULAS[_name])
