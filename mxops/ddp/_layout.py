"""Which rank owns which values of a bucket, and where they lie in a message."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mxops.ddp._codes import Code

_BLOCK_VALUES = 256  # as in csrc/core/exchange.h
_EXACT_UNIT = 16


class Entry(NamedTuple):
    """One parameter in a bucket."""

    position: int  # in the model, which unlike its place in a bucket never changes
    numel: int
    exact: bool
    row_length: int = 0  # if rows without a gradient are to arrive as zeros


class Segment(NamedTuple):
    """A row of the kernels' table."""

    slot: int  # among the bucket's entries that are coded, or -1
    first_in_parameter: int
    first_in_bucket: int
    numel: int
    first_byte: int
    row_length: int
    position: int


class Shard(NamedTuple):
    segments: list[Segment]
    nbytes: int


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def lay_out(
    entries: Sequence[Entry], spans: Iterable[tuple[int, int, int]], code: Code, itemsize: int
) -> Shard:
    """A message with one span of each entry: its start in the parameter and in the bucket, and its length."""
    segments, slot, nbytes = [], 0, 0
    for (position, _, exact, row_length), (first, offset, count) in zip(entries, spans, strict=True):
        if count > 0:
            segments.append(
                Segment(-1 if exact else slot, first, offset, count, nbytes, row_length, position)
            )
            if exact:
                nbytes += 4 * _ceil_div(count * itemsize, 4)
            else:
                rows = _ceil_div(first % row_length + count, row_length) if row_length else 0
                nbytes += _ceil_div(count, _BLOCK_VALUES) * code.block_bytes + 4 * _ceil_div(rows, 32)
        slot += not exact
    return Shard(segments, nbytes)


def shard(entries: Sequence[Entry], code: Code, itemsize: int, rank: int, ranks: int) -> Shard:
    """The values that `rank` sums for everyone.

    Each parameter is cut by itself. Owners then stay the same when DDP rebuilds its buckets, which a resumed
    run does at another step than the original did. Turning the order by the position evens out the
    remainders.
    """
    spans, offset = [], 0
    for position, numel, exact, _ in entries:
        unit = _EXACT_UNIT if exact else _BLOCK_VALUES
        units, turn = _ceil_div(numel, unit), (rank + position) % ranks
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
