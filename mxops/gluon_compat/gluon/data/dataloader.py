"""The loader, which reads a dataset in batches."""

import multiprocessing
import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from multiprocessing.reduction import ForkingPickler as ForkingPickler  # libraries import it from here
from typing import Any

import torch

from mxops.gluon_compat._arrays.array import new_array
from mxops.gluon_compat._core.context import Context, cpu_pinned
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.gluon.data._batches import (
    default_batchify_fn,
    default_mp_batchify_fn,
    map_arrays,
    read_batch,
)
from mxops.gluon_compat.gluon.data._workers import WorkerPool
from mxops.gluon_compat.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.util import set_np

__all__ = ["DataLoader"]


def _as_in_context(data: Any, ctx: Context) -> Any:
    return map_arrays(lambda array: array.as_in_context(ctx), data)


def _pinned(batch: Any, device_id: int) -> Any:
    ctx = cpu_pinned(device_id)

    def pin(array: NDArray) -> NDArray:
        if torch.cuda.is_available() and array.stype == "default":
            return new_array(array._kind, array._tensor.cpu().pin_memory(), ctx)
        return array.as_in_context(ctx)

    return map_arrays(pin, batch)


class _MultiWorkerIter:
    """One epoch on a pool from multiprocessing. Without a `dataset`, `worker_fn` returns pickled batches.

    GluonCV subclasses it, which fixes the names of its attributes.
    """

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Callable[..., Any],
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable[..., Any] = read_batch,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._timeout = worker_pool, worker_fn, timeout
        self._dataset, self._batchify_fn, self._data_loader = dataset, batchify_fn, data_loader
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._batch_sampler, self._iter = batch_sampler, iter(batch_sampler)
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = 0
        for _ in range(prefetch):
            self._push_next()

    def _submit(self, indices: Sequence[Any]) -> Any:
        return self._worker_pool.apply_async(self._worker_fn, (indices, self._batchify_fn, self._dataset))

    def _collect(self, result: Any) -> Any:
        try:
            batch = result.get(self._timeout)
        except multiprocessing.TimeoutError:
            raise multiprocessing.TimeoutError(
                f"no batch came from the DataLoader's workers within timeout={self._timeout} seconds"
            ) from None
        return pickle.loads(batch) if self._dataset is None else batch

    def _push_next(self) -> None:
        if (indices := next(self._iter, None)) is not None:
            self._data_buffer[self._sent_idx] = self._submit(indices)
            self._sent_idx += 1

    def __next__(self) -> Any:
        self._push_next()
        if not self._data_buffer:
            raise StopIteration
        try:
            batch = self._collect(self._data_buffer.pop(min(self._data_buffer)))
        except StopIteration as error:  # it would pass for the end of the epoch
            raise RuntimeError("the dataset or batchify_fn raised StopIteration") from error
        return _pinned(batch, self._pin_device_id) if self._pin_memory else batch

    next = __next__

    def __iter__(self) -> "_MultiWorkerIter":
        return self

    def __len__(self) -> int:
        return len(self._batch_sampler)


class _ProcessIter(_MultiWorkerIter):
    """One epoch on a `WorkerPool`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seed = int(torch.randint(2**62, ()))
        super().__init__(*args, **kwargs)

    def _submit(self, indices: Sequence[Any]) -> Any:
        return self._worker_pool.submit(list(indices), self._seed + self._sent_idx)


class DataLoader:
    """Batches of a dataset.

    Give `batch_size`, with `shuffle` or a `sampler` and `last_batch` as for `BatchSampler`, or else give a
    `batch_sampler`. `num_workers` processes, or threads with `thread_pool`, stay `prefetch` batches ahead
    (two each by default). Processes copy the dataset now, and end with the loader and its iterators.
    With `auto_reload` they begin each epoch before it is asked for.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[..., Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        self._worker_pool: Any = None
        self._iter: Iterator[Any] | None = None
        if timeout <= 0:
            raise AssertionError(f"expected a positive timeout, got {timeout}")
        if batch_sampler is not None:
            if shuffle or any(value is not None for value in (batch_size, sampler, last_batch)):
                raise ValueError(
                    "batch_sampler cannot be combined with batch_size, shuffle, sampler or last_batch"
                )
        elif batch_size is None:
            raise ValueError("expected a batch_size or a batch_sampler")
        elif shuffle and sampler is not None:
            raise ValueError("sampler cannot be combined with shuffle")
        else:
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._num_workers, self._thread_pool, self._timeout = max(num_workers, 0), thread_pool, timeout
        self._prefetch = 2 * self._num_workers if prefetch is None else max(int(prefetch), 0)
        if batchify_fn is None:
            batchify_fn = default_mp_batchify_fn if self._num_workers else default_batchify_fn
        self._batchify_fn = batchify_fn
        self.auto_reload = auto_reload
        if self._num_workers:
            self._start_workers()
        if auto_reload:
            self.refresh()

    def _start_workers(self) -> None:
        if self._thread_pool:
            self._worker_pool = ThreadPool(
                self._num_workers, set_np, (modes.numpy_shapes, modes.numpy_arrays)
            )
            weakref.finalize(self, self._worker_pool.terminate)
        else:
            self._worker_pool = WorkerPool(
                self._dataset, self._batchify_fn, self._num_workers, self._prefetch
            )

    def _begin_epoch(self) -> Iterator[Any]:
        if not self._num_workers:
            batches = (
                read_batch(indices, self._batchify_fn, self._dataset) for indices in self._batch_sampler
            )
            return (_pinned(batch, self._pin_device_id) for batch in batches) if self._pin_memory else batches
        if not self._thread_pool and not self._worker_pool.is_usable():
            self._start_workers()
        return (_MultiWorkerIter if self._thread_pool else _ProcessIter)(
            self._worker_pool,
            self._batchify_fn,
            self._batch_sampler,
            self._pin_memory,
            self._pin_device_id,
            prefetch=self._prefetch,
            dataset=self._dataset,
            timeout=self._timeout,
        )

    def __iter__(self) -> Iterator[Any]:
        epoch, self._iter = self._iter, None
        yield from self._begin_epoch() if epoch is None else epoch
        if self.auto_reload:
            self.refresh()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def refresh(self) -> None:
        """Begins to fetch the next epoch."""
        self._iter = self._begin_epoch()

    def clean(self) -> None:
        """Drops the batches that were fetched for the next epoch."""
        self._iter = None


_publish(__name__, default_batchify_fn, default_mp_batchify_fn)
