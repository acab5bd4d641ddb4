"""Exact nearest neighbours."""

import math
from typing import Any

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
from mxops.ops.topk import _scripted_pair, _Selected

__all__ = ["search"]

_MOST_QUERIES, _BLOCK_ELEMENTS = 1024, 1 << 24


def search(queries: Tensor, corpus: Tensor, k: int, metric: str = "dot") -> _Selected:
    """The `k` rows of `corpus` that match each query best, as `(values, indices)`, without the score matrix.

    "dot" and "cosine" give the largest scores first, and "l2" the smallest Euclidean distances. Ties go to
    the lower index.
    """
    if scripting():
        values, indices = ops.search(queries, corpus, k, metric)
        return _scripted_pair(values, indices)
    return torch.return_types.topk((ops if compiling() else native).search(queries, corpus, k, metric))


def _scores(queries: Tensor, rows: Tensor, metric: str) -> Tensor:
    if metric == "cosine":
        queries, rows = F.normalize(queries, dim=-1), F.normalize(rows, dim=-1)
    if metric != "l2":
        return queries @ rows.t()
    # In float32, the three terms of a squared distance would cancel for near neighbours.
    if not torch.onnx.is_in_onnx_export():
        return torch.cdist(queries, rows, compute_mode="donot_use_mm_for_euclid_dist")
    left, right = queries.double(), rows.double()
    squares = (left * left).sum(-1, keepdim=True) - 2 * (left @ right.t()) + (right * right).sum(-1)
    return squares.clamp_min(0).sqrt().to(rows.dtype)


def _in_blocks(queries: Tensor, corpus: Tensor, k: int, metric: str) -> tuple[Tensor, Tensor]:
    """The best so far stand before a new block's, so ties still go to the lower index."""

    def best(scores: Tensor) -> tuple[Tensor, Tensor]:
        return ops.topk(scores, min(k, scores.size(1)), 1, metric != "l2")

    step = max(1, _BLOCK_ELEMENTS // max(*queries.shape, 1))
    values = queries.new_empty(len(queries), 0)
    indices = values.long()
    for first in range(0, len(corpus), step):
        fresh, places = best(_scores(queries, widened(corpus[first : first + step]), metric))
        values, kept = best(torch.cat([values, fresh], 1))
        indices = torch.cat([indices, places + first], 1).gather(1, kept)
    return values, indices


@formula("search")
def _formula(queries: Tensor, corpus: Tensor, k: int, metric: str = "dot") -> tuple[Tensor, Tensor]:
    if torch.onnx.is_in_onnx_export():  # where a loop would fix the sizes
        values, indices = _scores(widened(queries), widened(corpus), metric).topk(k, largest=metric != "l2")
    else:
        *leading, depth = queries.shape
        groups = widened(queries).reshape(math.prod(leading), depth).split(_MOST_QUERIES)
        found = zip(*(_in_blocks(group, corpus, k, metric) for group in groups), strict=True)
        values, indices = (torch.cat(parts).view(*leading, k) for parts in found)
    return values.to(torch.promote_types(queries.dtype, corpus.dtype)), indices


@torch.library.register_fake("mxops::search")
def _fake(queries: Tensor, corpus: Tensor, k: int, metric: str = "dot") -> tuple[Tensor, Tensor]:
    check_float("search", "queries", queries)
    check_float("search", "corpus", corpus)
    torch._check(
        corpus.dim() == 2 and queries.dim() > 0 and queries.size(-1) == corpus.size(1),
        lambda: (
            "mxops.search: expected queries of shape [..., D] and a corpus of shape [N, D], "
            f"got {list(queries.shape)} and {list(corpus.shape)}"
        ),
    )
    shape, dtype = (*queries.shape[:-1], k), torch.promote_types(queries.dtype, corpus.dtype)
    return queries.new_empty(shape, dtype=dtype), queries.new_empty(shape, dtype=torch.int64)


@torch.library.register_vmap("mxops::search")
def _vmap(info: BatchInfo, in_dims: InDims, queries: Tensor, *rest: Any) -> tuple[Any, Any]:
    if in_dims[0] is None or in_dims[1] is not None:
        return map_over_batch(ops.search, info, in_dims, queries, *rest)
    return ops.search(queries.movedim(in_dims[0], 0), *rest), (0, 0)
