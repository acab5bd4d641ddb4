"""torch's loader processes as a pool, which outlives epochs and serves any number of iterators at once."""

import multiprocessing
import multiprocessing.util
import os
import pickle
import random
import threading
import time
import traceback
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.data
from torch.utils.data._utils.signal_handling import _remove_worker_pids

from mxops.gluon_compat.gluon.data import _transport
from mxops.gluon_compat.gluon.data._batches import read_batch
from mxops.gluon_compat.random import _shuffling

_POLL_SECONDS = 0.1  # torch looks for dead workers each time that it has waited this long


class _Failure:
    """An error in a worker, on its way to the program."""

    def __init__(self, error: BaseException) -> None:
        self.summary, self.trace = f"{type(error).__name__}: {error}", traceback.format_exc()
        try:
            self.pickled = pickle.dumps(error) if isinstance(error, Exception) else b""
        except Exception:
            self.pickled = b""

    def rebuild(self) -> Exception:
        try:
            error = pickle.loads(self.pickled)
        except Exception:
            error = RuntimeError(self.summary)
        error.__cause__ = RuntimeError(f"in a DataLoader worker:\n{self.trace}")
        return error


class _Reader(torch.utils.data.Dataset):
    """What torch's workers see as the dataset. Its index is a task, and its item a packed batch."""

    def __init__(self, dataset: Any, batchify_fn: Callable[..., Any]) -> None:
        self.dataset, self.batchify_fn, self.blocks = dataset, batchify_fn, _transport.Blocks()

    def __getitem__(self, task: tuple[int, int, bytes]) -> _transport.Parcel | _Failure:
        slot, seed, indices = task
        # By the batch, so that the numbers do not depend on which worker gets it. numpy and random would
        # give the same stream for the same words.
        random.seed(seed)
        np.random.seed([seed % 2**32, seed >> 32, 1])
        torch.default_generator.manual_seed(seed)
        _shuffling.own = None
        try:
            batch = read_batch(pickle.loads(indices), self.batchify_fn, self.dataset)
            return self.blocks.pack((os.getpid(), slot), batch)
        except (Exception, SystemExit) as error:
            return _Failure(error)


def _unchanged(item: Any) -> Any:
    return item


class _Backlog(deque):
    """What torch sees as the sampler. Unlike a generator, it can go on after it has run dry."""

    def __iter__(self) -> "_Backlog":
        return self

    def __next__(self) -> Any:
        if not self:
            raise StopIteration
        return self.popleft()


class Result:
    """A batch that has been asked for, with the `get` of multiprocessing's results."""

    def __init__(self, pool: "WorkerPool") -> None:
        self.pool = pool
        self.outcome: list[np.ndarray] | _Failure | None = None

    def get(self, timeout: float) -> Any:
        while self.outcome is None:
            self.pool.receive_for(self, timeout)
        if isinstance(self.outcome, _Failure):
            raise self.outcome.rebuild()
        return _transport.load(self.outcome)


def _stop(engine: Any, owner: int) -> None:
    """torch's own way waits for busy workers, and for a lock that a killed one may hold."""
    engine._shutdown = True
    if os.getpid() != owner:  # a forked copy of the pool
        return
    for worker in engine._workers:
        worker.kill()
    for worker, tasks in zip(engine._workers, engine._index_queues, strict=True):
        worker.join()
        tasks.close()


class WorkerPool:
    def __init__(self, dataset: Any, batchify_fn: Callable[..., Any], count: int, prefetch: int) -> None:
        depth = prefetch // count + 1
        self._capacity = depth * count
        # torch hands out the next task before the last batch is out of its block.
        self._slots = self._capacity + count
        self._backlog, self._blocks, self._lock = _Backlog(), _transport.Blocks(), threading.Lock()
        self._expected: deque[weakref.ref[Result]] = deque()
        self._submitted = 0
        multiprocessing.util.get_temp_dir()  # or each worker would make one, and leave it behind
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            loader = torch.utils.data.DataLoader(
                _Reader(dataset, batchify_fn),
                batch_size=None,
                sampler=self._backlog,
                num_workers=count,
                collate_fn=_unchanged,
                timeout=_POLL_SECONDS,
                generator=torch.Generator(),
                prefetch_factor=depth,
            )
            self._engine: Any = iter(loader)
        # A death is reported where its batch is awaited, not by a signal handler wherever the program is.
        _remove_worker_pids(id(self._engine))
        self.terminate = weakref.finalize(self, _stop, self._engine, os.getpid())
        self._owner = os.getpid()

    def is_usable(self) -> bool:
        is_ours = self._owner == os.getpid() and self.terminate.alive
        return is_ours and all(worker.is_alive() for worker in self._engine._workers)

    def submit(self, indices: Sequence[Any], seed: int) -> Result:
        result, pickled = (
            Result(self),
            pickle.dumps(indices),
        )  # torch would pickle in a thread, and lose errors
        with self._lock:
            self._check_running()
            self._backlog.append((self._submitted % self._slots, seed, pickled))
            self._submitted += 1
            self._expected.append(weakref.ref(result))
            if len(self._expected) <= self._capacity:  # the rest are taken as batches come back
                self._engine._try_put_index()
        return result

    def _check_running(self) -> None:
        if not self.terminate.alive:
            raise RuntimeError("this iterator's DataLoader workers have been stopped; start a new epoch")

    def receive_for(self, wanted: Result, timeout: float) -> None:
        """Takes the oldest batch, whoever asked for it, unless another thread has just received `wanted`."""
        with self._lock:
            if wanted.outcome is not None:
                return
            self._check_running()
            try:
                message = self._wait(timeout)
                outcome = message if isinstance(message, _Failure) else self._blocks.unpack(message)
                if result := self._expected.popleft()():
                    result.outcome = outcome
            except BaseException:  # an interrupt too, after which batches and results might not pair up
                self.terminate()
                raise

    def _wait(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            try:
                return next(self._engine)
            except RuntimeError as error:
                if dead := next((worker for worker in self._engine._workers if not worker.is_alive()), None):
                    raise RuntimeError(
                        f"DataLoader worker {dead.pid} died with exit code {dead.exitcode}; "
                        "the system ends a worker with -9 when memory runs out"
                    ) from None
                if "timed out" not in str(error):
                    raise
        raise multiprocessing.TimeoutError
