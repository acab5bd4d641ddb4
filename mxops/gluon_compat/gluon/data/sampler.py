"""Samplers: the order in which a dataset is read."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from mxops.gluon_compat.random import _shuffling

__all__ = ["BatchSampler", "FilterSampler", "RandomSampler", "Sampler", "SequentialSampler"]


class Sampler:
    """An iterable of indices that has a length."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")


class SequentialSampler(Sampler):
    def __init__(self, length: int, start: int = 0) -> None:
        self._length, self._start = length, start

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._start, self._start + self._length))

    def __len__(self) -> int:
        return self._length


class RandomSampler(Sampler):
    """A new order each time. It follows `np.random.seed` or `mx.random.seed`, whichever was called last."""

    def __init__(self, length: int) -> None:
        self._length = length

    def __iter__(self) -> Iterator[int]:
        return iter(_shuffling.permutation(self._length).tolist())

    def __len__(self) -> int:
        return self._length


class FilterSampler(Sampler):
    """The indices of the samples for which `fn` is true. It reads the whole dataset once, at the start."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class BatchSampler(Sampler):
    """Lists of indices. `last_batch` may 'keep' a short one, 'discard' it or 'rollover' to the next epoch."""

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        if last_batch not in ("keep", "discard", "rollover"):
            raise ValueError(f"expected last_batch 'keep', 'discard' or 'rollover', got {last_batch!r}")
        if batch_size < 1 or batch_size != int(batch_size):
            raise ValueError(f"expected a positive whole number as batch_size, got {batch_size}")
        self._sampler, self._batch_size, self._last_batch = sampler, int(batch_size), last_batch
        self._prev: list[Any] = []

    def __iter__(self) -> Iterator[list[Any]]:
        indices, batch, self._prev = iter(self._sampler), self._prev, []
        while len(batch := [*batch, *islice(indices, self._batch_size - len(batch))]) == self._batch_size:
            yield batch
            batch = []
        if self._last_batch == "rollover":
            self._prev = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        full, rest = divmod(len(self._prev) + len(self._sampler), self._batch_size)
        return full + (rest > 0 and self._last_batch == "keep")
