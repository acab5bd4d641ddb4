"""Sums and selections of row-sparse arrays, at the cost of their stored rows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray.sparse import zeros

Rows = tuple[Tensor, Tensor]  # values, and their sorted row numbers


def sum_rows(terms: Sequence[Rows], device: torch.device) -> Rows:
    data, rows = (torch.cat([tensor.to(device) for tensor in column]) for column in zip(*terms, strict=True))
    if len(terms) == 1:
        return data, rows
    rows, places = rows.unique(return_inverse=True)
    return data.new_zeros(len(rows), *data.shape[1:]).index_add_(0, places, data), rows


def select_rows(array: NDArray, row_ids: NDArray) -> Rows:
    """Each of the rows once, with zeros for those that are not stored."""
    data, stored = array._parts()
    rows, count = row_ids._tensor.to(data.device, torch.int64).unique(), array.shape[0]
    if len(rows) and not 0 <= rows[0] <= rows[-1] < count:
        raise MXNetError(f"expected row_ids in [0, {count - 1}], got {rows[0].item()} to {rows[-1].item()}")
    if len(stored) == count:
        return data.index_select(0, rows), rows
    selected = data.new_zeros(len(rows), *data.shape[1:])
    if len(stored):
        places = torch.searchsorted(stored, rows).clamp_(max=len(stored) - 1)
        found = stored[places] == rows
        selected[found] = data[places[found]]
    return selected, rows


def from_rows(parts: Rows, like: NDArray, ctx: Context) -> NDArray:
    array = zeros("row_sparse", like.shape, ctx, like.dtype)
    array._set_parts(parts)
    return array
