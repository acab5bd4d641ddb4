"""A sampler that moves in strides."""

from collections.abc import Iterator

from mxops.gluon_compat.gluon.data.sampler import Sampler

__all__ = ["IntervalSampler"]


class IntervalSampler(Sampler):
    """Every `interval`-th index from 0, and with `rollover` then those from 1, from 2 and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        if not 0 < interval <= length:
            raise AssertionError(f"expected an interval from 1 to the length {length}, got {interval}")
        self._runs = [range(start, length, interval) for start in range(interval if rollover else 1)]

    def __iter__(self) -> Iterator[int]:
        return (index for run in self._runs for index in run)

    def __len__(self) -> int:
        return sum(map(len, self._runs))
