"""Each operator in terms of torch's, which is what `torch.onnx.export` is shown in its place."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode

from mxops.ops._registration import ops

_Formula = Callable[..., Any]


def _widened(x: Tensor) -> Tensor:
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def _softmax(
    log: bool, x: Tensor, dim: int = -1, temperature: float = 1.0, length: Tensor | None = None
) -> Tensor:
    normalise, scores = torch.log_softmax if log else torch.softmax, _widened(x)
    if length is not None:
        places = torch.arange(x.size(dim), device=x.device).view(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
        is_past = places >= length.long().unsqueeze(dim)
        scores = scores.masked_fill(is_past, -torch.inf)
    if temperature != 1:  # shifted first, or a small one would overflow
        scores = (scores - scores.amax(dim, keepdim=True)) / temperature
    result = normalise(scores, dim)
    return (result if length is None else result.masked_fill(is_past, -torch.inf if log else 0)).to(x.dtype)


def _dropout(x: Tensor, p: float = 0.5, training: bool = True, axes: Sequence[int] = ()) -> Tensor:
    if not training or p == 0:
        return x
    draws = x
    for axis in axes:
        draws = draws.narrow(axis, 0, 1)
    return x * (torch.rand_like(draws, dtype=torch.float32) >= p).to(x.dtype) * (1 / (1 - p) if p < 1 else 0)


def _attention(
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
    scores = _widened(query) @ _widened(key).transpose(-2, -1) * scale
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
    return (_dropout(weights, dropout_p) @ _widened(value)).to(query.dtype)


def _fused_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, seed: Tensor | None, *options: Any
) -> tuple[Tensor, Tensor]:
    dropout_p, is_causal, scale = options
    result = _attention(query, key, value, mask, dropout_p, is_causal, scale, key.size(1) != query.size(1))
    return result, _widened(query).new_zeros(*query.shape[:3], 2)  # only backward reads the second


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    ratio = torch.where(large == small, torch.ones_like(large), small / large)
    return large * (1 + ratio * ratio).sqrt()


def _search(queries: Tensor, corpus: Tensor, k: int, metric: str = "dot") -> tuple[Tensor, Tensor]:
    left, right = _widened(queries), _widened(corpus)
    if metric == "cosine":
        left, right = F.normalize(left, dim=-1), F.normalize(right, dim=-1)
    if metric == "l2":  # in float32, the three terms would cancel
        left, right = left.double(), right.double()
        squares = (left * left).sum(-1, keepdim=True) - 2 * (left @ right.t()) + (right * right).sum(-1)
        values, indices = squares.clamp_min(0).sqrt().to(_widened(corpus).dtype).topk(k, largest=False)
    else:
        values, indices = (left @ right.t()).topk(k)
    return values.to(torch.promote_types(queries.dtype, corpus.dtype)), indices


def _csr_dot(
    crow: Tensor, col: Tensor, values: Tensor, columns: int, b: Tensor, transpose_a: bool = False
) -> Tensor:
    ends, col = crow[1:].long(), col.long()
    row = col.new_zeros(col.size(0) + 1).scatter_add(0, ends, torch.ones_like(ends)).cumsum(0)[:-1]
    source, target = (row, col) if transpose_a else (col, row)
    as_column = (-1, *[1] * (b.dim() - 1))
    terms = _widened(b).index_select(0, source) * _widened(values).view(as_column)
    sums = terms.new_zeros(columns if transpose_a else ends.size(0), *b.shape[1:])
    return sums.scatter_add(0, target.view(as_column).expand_as(terms), terms).to(b.dtype)


def _csr_reduce(mean: bool, crow: Tensor, col: Tensor, values: Tensor, columns: int, dim: int) -> Tensor:
    count = columns if dim % 2 else crow.size(0) - 1
    sums = _csr_dot(crow, col, values, columns, _widened(values).new_ones(count), dim % 2 == 0)
    return (sums / count if mean else sums).to(values.dtype)


def _quantize(grad: Tensor, residual: Tensor, threshold: float) -> Tensor:
    owed = _widened(residual) + _widened(grad)
    up, down = (owed >= threshold).long(), (owed <= -threshold).long()
    residual.copy_(owed - (up - down).to(owed.dtype) * threshold)
    codes = (3 * up + 2 * down).flatten()
    codes = F.pad(codes, (0, 15))[: (codes.size(0) + 15) // 16 * 16].view(-1, 4)
    return (64 * codes[:, 0] + 16 * codes[:, 1] + 4 * codes[:, 2] + codes[:, 3]).to(torch.uint8)


def _dequantize(packed: Tensor, numel: int, threshold: float) -> Tensor:
    codes = torch.stack([packed.flatten().long() // place % 4 for place in (64, 16, 4, 1)], 1).flatten()[
        :numel
    ]
    return ((codes == 3).float() - (codes == 2).float()) * threshold


FORMULAS: dict[str, _Formula] = {
    "fast_softmax": partial(_softmax, False),
    "fast_log_softmax": partial(_softmax, True),
    "fast_exp": torch.exp,
    "dropout": _dropout,
    "_seeded_dropout": lambda x, seed, p, axes: _dropout(x, p, True, axes),
    "attention": _attention,
    "_attention": _fused_attention,
    "broadcast_add": torch.add,
    "broadcast_sub": torch.sub,
    "broadcast_mul": torch.mul,
    "broadcast_div": torch.div,
    "broadcast_maximum": torch.maximum,
    "broadcast_minimum": torch.minimum,
    "broadcast_power": torch.pow,
    "broadcast_hypot": _hypot,
    "topk": lambda *args: tuple(torch.topk(*args)),
    "search": _search,
    "csr_dot": _csr_dot,
    "csr_sum": partial(_csr_reduce, False),
    "csr_mean": partial(_csr_reduce, True),
    "quantize_2bit": _quantize,
    "dequantize_2bit": _dequantize,
}


def _while_decomposing(formula: _Formula, mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return mode.__torch_dispatch__(op, types, args, kwargs)
    with mode:
        return formula(*args, **kwargs)


def _while_tracing(formula: _Formula, usual: Any, keys: torch.DispatchKeySet, *args: Any) -> Any:
    return formula(*args) if torch.onnx.is_in_onnx_export() else usual.call_boxed(keys, *args)


# The exporter decomposes a graph from torch.export, or with dynamo=False it traces. torch's global table of
# decompositions would reach the first too, but torch.compile also reads that.
_TRACER: Any = torch._C._parse_dispatch_key("Tracer")  # DispatchKey has no member for it
_library = torch.library.Library("mxops", "FRAGMENT")
for _name, _formula in FORMULAS.items():
    _op = getattr(ops, _name).default
    torch.library.register_torch_dispatch(
        _op, FunctionalTensorMode, partial(_while_decomposing, _formula), lib=_library
    )
    _usual = torch.library.get_kernel(_op, _TRACER)
    _library.impl(_name, partial(_while_tracing, _formula, _usual), "Tracer", with_keyset=True)
