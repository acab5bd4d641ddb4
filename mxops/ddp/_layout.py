"""Which rank owns which values of a bucket, and where they lie in a message."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# As in csrc/core/exchange.h.
_BLOCK_VALUES, _BLOCK_BYTES = 256, 68
_EXACT_UNIT = 16


class Entry(NamedTuple):
    """One parameter in a bucket."""

    position: int  # in the model, which unlike its place in a bucket never changes
    numel: int
    exact: bool


class Segment(NamedTuple):
    """A row of the kernels' table."""

    slot: int  # among the bucket's entries that have residuals, or -1
    first_in_parameter: int
    first_in_bucket: int
    numel: int
    first_byte: int


class Shard(NamedTuple):
    segments: list[Segment]
    nbytes: int


def shard(entries: Sequence[Entry], itemsize: int, rank: int, ranks: int) -> Shard:
    """The values that `rank` sums for everyone.

    Each parameter is cut by itself. Owners then stay the same when DDP rebuilds its buckets, which a resumed
    run does at another step than the original did. Turning the order by the position evens out the
    remainders.
    """
    segments, offset, slot, nbytes = [], 0, 0, 0
    for position, numel, exact in entries:
        unit = _EXACT_UNIT if exact else _BLOCK_VALUES
        units, turn = -(-numel // unit), (rank + position) % ranks
        begin, end = units * turn // ranks, units * (turn + 1) // ranks
        if end > begin:
            count = min(end * unit, numel) - begin * unit
            segments.append(
                Segment(-1 if exact else slot, begin * unit, offset + begin * unit, count, nbytes)
            )
            nbytes += -(-count * itemsize // 4) * 4 if exact else (end - begin) * _BLOCK_BYTES
        offset += numel
        slot += not exact
    return Shard(segments, nbytes)


def table(shards: Sequence[Shard], starts: Sequence[int]) -> Tensor:
    """The kernels' table for a message in which each shard begins at its byte in `starts`."""
    rows = [
        segment._replace(first_byte=start + segment.first_byte)
        for (segments, _), start in zip(shards, starts, strict=False)
        for segment in segments
    ]
    return torch.tensor(rows, dtype=torch.int64, device="cpu").view(-1, len(Segment._fields))
