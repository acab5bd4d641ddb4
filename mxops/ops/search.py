"""Exact nearest neighbours."""

from typing import Any

import torch
from torch import Tensor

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


def search(queries: Tensor, corpus: Tensor, k: int, metric: str = "dot") -> _Selected:
    """The `k` rows of `corpus` that match each query best, as `(values, indices)`, without the score matrix.

    "dot" and "cosine" give the largest scores first, and "l2" the smallest Euclidean distances. Ties go to
    the lower index.
    """
    if scripting():
        values, indices = ops.search(queries, corpus, k, metric)
        return _scripted_pair(values, indices)
    return torch.return_types.topk((ops if compiling() else native).search(queries, corpus, k, metric))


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
