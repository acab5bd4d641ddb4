"""Divides a batch among contexts."""

import itertools
from collections.abc import Sequence


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """A slice for each context, in proportion to its load. The last one takes what rounding leaves."""
    total = sum(work_load_list)
    ends = itertools.accumulate(round(load * batch_size / total) for load in work_load_list[:-1])
    bounds = [0, *(int(min(end, batch_size)) for end in ends), batch_size]
    slices = list(itertools.starmap(slice, itertools.pairwise(bounds)))
    if any(part.start >= part.stop for part in slices):
        raise ValueError(f"a batch of {batch_size} is too small to split by the loads {list(work_load_list)}")
    return slices
