"""Which rank owns which values of a bucket, and where they lie in a message."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mxops.ddp._codes import Code, Kind

# As in csrc/core/exchange.h and scaled_code.h.
_BLOCK_VALUES, _TWO_BIT_BYTES, _SCALED_BYTES = 256, 68, 136
_EXACT_UNIT = 16


class Entry(NamedTuple):
    """One parameter in a bucket."""

    position: int  # in the model, which unlike its place in a bucket never changes
    numel: int
    exact: bool
    row_length: int = 0


class Segment(NamedTuple):
    """A row of the kernels' table."""

    slot: int  # among the bucket's entries that are coded, or -1
    first_in_parameter: int
    first_in_bucket: int
    numel: int
    first_byte: int
    row_length: int


class Shard(NamedTuple):
    segments: list[Segment]
    nbytes: int


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def zeros_as_in_bucket(parameter: Tensor, dtype: torch.dtype) -> Tensor:
    """Laid out in memory as DDP lays out the parameter's gradient."""
    zeros = torch.zeros_like(parameter, dtype=dtype)
    has_gaps = zeros.stride() != parameter.stride()
    return zeros.contiguous() if has_gaps else zeros


def flat(dense: Tensor) -> Tensor:
    """In the order of memory."""
    return dense.as_strided([dense.numel()], [1])


def row_length(like: Tensor, code: Code, owners: int) -> int:
    """For gradients that are laid out as `like` is, and cut among the owners."""
    if code.kind != Kind.SCALED:
        # Rows without a gradient arrive as zeros. 0 is for a vector, and for rows that are not in one piece.
        length = like.shape[1:].numel()
        return length if like.dim() > 1 and len(like) > 1 and like.stride(0) >= length else 0
    # Any split of the axes gives each its own factors. This one takes the fewest bytes for them.
    sizes = [size for _, size in sorted(zip(like.stride(), like.shape, strict=True))]
    lengths = [math.prod(sizes[:axes]) or 1 for axes in range(len(sizes) + 1)]
    return min(lengths, key=lambda length: like.numel() // length + owners * length)


def _coded_bytes(code: Code, first: int, count: int, row_length: int) -> int:
    blocks = _ceil_div(count, _BLOCK_VALUES)
    if code.kind == Kind.SCALED:
        return blocks * _SCALED_BYTES + count // row_length + row_length
    rows = _ceil_div(first % row_length + count, row_length) if row_length else 0
    return blocks * _TWO_BIT_BYTES + _ceil_div(rows, 8)


def lay_out(
    entries: Sequence[Entry], spans: Iterable[tuple[int, int, int]], code: Code, itemsize: int
) -> Shard:
    """A message with one span of each entry: its start in the parameter and in the bucket, and its length."""
    segments, slot, nbytes = [], 0, 0
    for (_, _, exact, length), (first, offset, count) in zip(entries, spans, strict=True):
        if count > 0:
            segments.append(Segment(-1 if exact else slot, first, offset, count, nbytes, length))
            nbytes += 4 * _ceil_div(
                count * itemsize if exact else _coded_bytes(code, first, count, length), 4
            )
        slot += not exact
    return Shard(segments, nbytes)


def shard(entries: Sequence[Entry], code: Code, itemsize: int, rank: int, ranks: int) -> Shard:
    """The values that `rank` sums for everyone.

    Each parameter is cut by itself. Owners then stay the same when DDP rebuilds its buckets, which a resumed
    run does at another step than the original did. Turning the order by the position evens out the
    remainders. The scaled code is not turned, so that equal gradients get equal draws.
    """
    spans, offset = [], 0
    for position, numel, exact, length in entries:
        unit, turn = _EXACT_UNIT if exact else _BLOCK_VALUES, (rank + position) % ranks
        if code.kind == Kind.SCALED and not exact:
            unit, turn = length, rank
        units = _ceil_div(numel, unit)
        begin, end = (min(units * k // ranks * unit, numel) for k in (turn, turn + 1))
        spans.append((begin, offset + begin, end - begin))
        offset += numel
    return lay_out(entries, spans, code, itemsize)


def table(shards: Sequence[Shard], starts: Sequence[int]) -> Tensor:
    """The kernels' table for a message in which each shard begins at its byte in `starts`."""
    rows = [
        segment._replace(first_byte=start + segment.first_byte)
        for (segments, _), start in zip(shards, starts, strict=False)
        for segment in segments
    ]
    return torch.tensor(rows, dtype=torch.int64, device="cpu").view(-1, len(Segment._fields))
