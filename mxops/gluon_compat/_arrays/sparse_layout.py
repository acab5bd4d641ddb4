"""The tensors that store a sparse array, and conversions between them.

A row_sparse array is (data, indices) and a csr array is (data, indices, indptr). Indices are int64, sorted
and without repeats. They are never written in place, so arrays may share them.
"""

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape

Parts = tuple[Tensor, ...]


def no_entries(stype: str, shape: Shape, dtype: torch.dtype, device: torch.device) -> Parts:
    indices = torch.empty(0, dtype=torch.int64, device=device)
    if stype == "csr":
        return indices.to(dtype), indices, indices.new_zeros(shape[0] + 1)
    return indices.new_empty((0, *shape[1:]), dtype=dtype), indices


def entry_rows(indptr: Tensor) -> Tensor:
    """The row of each entry of a csr array."""
    return torch.repeat_interleave(indptr.diff())


def offsets(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def from_entries(data: Tensor, rows: Tensor, columns: Tensor, height: int) -> Parts:
    """A csr array, from entries that are in order."""
    return data, columns, offsets(torch.bincount(rows, minlength=height))


def keys(parts: Parts, shape: Shape) -> Tensor:
    """An ascending number for each item of `data`: its row, or in a csr array its place in the dense one."""
    return parts[1] if len(parts) == 2 else entry_rows(parts[2]) * shape[1] + parts[1]


def key_count(stype: str, shape: Shape) -> int:
    return shape[0] * shape[1] if stype == "csr" else shape[0]


def from_keys(stype: str, data: Tensor, places: Tensor, shape: Shape) -> Parts:
    if stype == "row_sparse":
        return data, places
    width = max(shape[1], 1)
    return from_entries(data, places // width, places % width, shape[0])


def compress(dense: Tensor, stype: str) -> Parts:
    if stype == "csr":
        rows, columns = dense.nonzero().T.contiguous()
        return from_entries(dense[rows, columns], rows, columns, len(dense))
    rows = (dense if dense.dim() == 1 else dense.flatten(1).ne(0).any(1)).nonzero().view(-1)
    return dense.index_select(0, rows), rows


def expand(parts: Parts, shape: Shape) -> Tensor:
    data = parts[0]
    if len(parts) == 3:
        return data.new_zeros(shape).index_put_((entry_rows(parts[2]), parts[1]), data)
    return data.clone() if len(data) == shape[0] else data.new_zeros(shape).index_copy_(0, parts[1], data)


def distinct(indices: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """The sorted values of indices in [0, bound), and where each index is among them."""
    if bound > 32 * len(indices):
        return torch.unique(indices, return_inverse=True)
    # Marking them in a table is several times faster than sorting.
    marks = indices.new_zeros(bound, dtype=torch.bool).index_fill_(0, indices, True)
    # numpy finds the marks in a quarter of torch's time.
    values = torch.from_numpy(marks.numpy().nonzero()[0]) if marks.is_cpu else marks.nonzero().view(-1)
    table = indices.new_empty(bound).scatter_(0, values, torch.arange(len(values), device=indices.device))
    return values, table.index_select(0, indices)


def sum_repeats(data: Tensor, places: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Sorts by place, and adds up the items that share one."""
    places, positions = distinct(places, bound)
    return data.new_zeros((len(places), *data.shape[1:])).index_add_(0, positions, data), places


def locate(stored: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each wanted key is among the stored ones, and whether it is there at all."""
    if not len(stored):
        return torch.zeros_like(wanted), torch.zeros_like(wanted, dtype=torch.bool)
    positions = torch.searchsorted(stored, wanted.contiguous()).clamp_(max=len(stored) - 1)
    return positions, stored[positions] == wanted


def look_up(data: Tensor, stored: Tensor, wanted: Tensor, missing: int = 0) -> Tensor:
    """The items at a vector of keys."""
    if not len(stored):
        return data.new_full((len(wanted), *data.shape[1:]), missing)
    positions, found = locate(stored, wanted)
    return data.index_select(0, positions).index_fill_(0, (~found).nonzero().view(-1), missing)


def take_rows(parts: Parts, rows: Tensor) -> Parts:
    """Of a csr array, in any order and with repeats."""
    data, indices, indptr = parts
    starts = indptr[rows]
    taken = offsets(indptr[rows + 1] - starts)
    sources = (starts - taken[:-1])[entry_rows(taken)]
    sources += torch.arange(len(sources), device=sources.device)
    return data[sources], indices[sources], taken


def check_sizes(parts: Parts, shape: Shape) -> None:
    data, indices, *indptr = parts
    if len(data) != len(indices):
        raise MXNetError(f"expected an index for each of {len(data)} stored items, got {len(indices)}")
    if indptr and len(indptr[0]) != shape[0] + 1:
        raise MXNetError(f"expected {shape[0] + 1} offsets in indptr, got {len(indptr[0])}")


def put_in_order(parts: Parts, shape: Shape) -> Parts:
    """For parts that a program supplied. The result is `parts` itself if they are in order already."""
    check_sizes(parts, shape)
    data, indices, *indptr = parts
    if indptr and (indptr[0][0] != 0 or indptr[0][-1] != len(data) or (indptr[0].diff() < 0).any()):
        raise MXNetError(f"expected indptr to rise from 0 to the number of entries, {len(data)}")
    bound = shape[1] if indptr else shape[0]
    if len(indices) and not 0 <= indices.min() <= indices.max() < bound:
        raise MXNetError(
            f"expected indices in [0, {bound}), got {int(indices.min())} to {int(indices.max())}"
        )
    places = keys(parts, shape)
    if (places.diff() > 0).all():
        return parts
    if indptr:
        return from_keys("csr", *sum_repeats(data, places, key_count("csr", shape)), shape)
    return sum_repeats(data, places, bound)
