"""Sorting, the top k, and histograms."""

import math
from typing import Literal

import torch
from torch import Tensor

import mxops
from mxops.gluon_compat._core.dtypes import dtype_name
from mxops.gluon_compat._operators.attributes import Floats
from mxops.gluon_compat._operators.checks import has_rank, same_dtype, wrap_axis
from mxops.gluon_compat._operators.table import Attributes, operator

# The largest whole number up to which each dtype holds them all.
_LAST_INDEX = {
    torch.float16: 2**11,
    torch.bfloat16: 2**8,
    torch.float32: 2**24,
    torch.float64: 2**53,
    torch.uint8: 2**8 - 1,
    torch.int32: 2**31 - 1,
    torch.int64: 2**63 - 1,
}


def _along(data: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (data.reshape(-1), 0) if axis is None else (data, wrap_axis(axis, data.dim()))


def _as_indices(indices: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    if size - 1 > _LAST_INDEX.get(dtype, -1):
        raise ValueError(f"expected a dtype that can hold indices up to {size - 1}, got {dtype_name(dtype)}")
    return indices.to(dtype)


@operator("sort")
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
    """With `axis=None`, of the flattened array."""
    rows, dim = _along(data, axis)
    return rows.sort(dim=dim, descending=not is_ascend, stable=True).values


@operator("argsort")
def argsort(
    data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Equal elements keep their order."""
    rows, dim = _along(data, axis)
    return _as_indices(rows.argsort(dim=dim, descending=not is_ascend, stable=True), rows.shape[dim], dtype)


def _topk_dtypes(attributes: Attributes, data: torch.dtype | None) -> list[torch.dtype | None]:
    indices = attributes["dtype"]
    return {"both": [data, indices], "indices": [indices]}.get(attributes["ret_typ"], [data])


@operator(
    "topk",
    outputs=lambda attributes: 2 if attributes["ret_typ"] == "both" else ["output"],
    result_dtypes=_topk_dtypes,
)
def topk(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["both", "indices", "mask", "value"] = "indices",
    is_ascend: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor | tuple[Tensor, Tensor]:
    """The k largest elements, or smallest with `is_ascend`. A k below 1 means all of them."""
    rows, dim = _along(data if ret_typ in ("value", "both") else data.detach(), axis)
    size = rows.shape[dim]
    if k > size:
        raise ValueError(f"expected k up to {size}, the size of the axis, got {k}")
    values, indices = (mxops.topk if rows.is_cpu else torch.topk)(
        rows, k if k > 0 else size, dim, not is_ascend
    )
    if ret_typ == "value":
        return values
    if ret_typ == "mask":
        return torch.zeros_like(rows).scatter_(dim, indices, 1).reshape(data.shape)
    indices = _as_indices(indices, size, dtype)
    return (values, indices) if ret_typ == "both" else indices


def _even_edges(count: int, bounds: Floats | None, device: torch.device) -> Tensor:
    if count < 1:
        raise ValueError(f"expected at least one bin, got {count}")
    if not bounds or len(bounds) != 2 or not bounds[0] <= bounds[1] or not math.isfinite(sum(bounds)):
        raise ValueError(f"expected a range of two finite numbers, the lower first, got {bounds}")
    low, high = (bounds[0] - 0.5, bounds[1] + 0.5) if bounds[0] == bounds[1] else bounds
    steps = torch.arange(count + 1, dtype=torch.float64, device=device)
    return (high * steps + low * (count - steps)) / count


@operator(
    "_histogram",
    optional={"bins": lambda attributes: attributes["bin_cnt"] is None},
    outputs=lambda _: 2,
    result_dtypes=lambda _, data: [torch.int64, data],
)
def histogram(
    data: Tensor, bins: Tensor | None = None, *, bin_cnt: int | None = None, range: Floats | None = None
) -> tuple[Tensor, Tensor]:
    """Counts and edges, for the edges `bins` or for `bin_cnt` even bins. The last includes its upper edge."""
    if bins is None:
        edges = _even_edges(bin_cnt or 0, range, data.device).to(data.dtype)
    else:
        has_rank("bins", bins, 1)
        same_dtype(data, bins)
        if len(bins) < 2:
            raise ValueError(f"expected at least two edges, got {len(bins)}")
        edges = bins.detach().contiguous()
    values = data.detach().flatten().contiguous()
    inside = (values >= edges[0]) & (values <= edges[-1])
    slots = torch.bucketize(values, edges[1:-1], right=True)
    return slots.new_zeros(len(edges) - 1).scatter_add_(0, slots, inside.long()), edges
