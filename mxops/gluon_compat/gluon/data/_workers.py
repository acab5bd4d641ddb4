"""A pool of processes that outlives epochs and serves any number of iterators at once.

torch's loader serves one iterator, waits for busy workers when it ends, and raises from a signal handler.
"""

import contextlib
import multiprocessing
import multiprocessing.connection
import multiprocessing.util
import os
import pickle
import queue
import random
import signal
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.multiprocessing  # which lets a pipe carry shared memory

from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat.gluon.data import _transport
from mxops.gluon_compat.gluon.data._batches import read_batch
from mxops.gluon_compat.random import _shuffling

_Task = tuple[int, int, bytes]  # a block of memory, a seed, and the pickled indices
_ORPHAN_CHECK_SECONDS = 1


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


def _serve(
    dataset: Any, batchify_fn: Callable[..., Any], tasks: Any, results: Any, numpy: tuple[bool, bool]
) -> None:
    modes.numpy_shapes, modes.numpy_arrays = numpy
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the program hears it too, and decides
    blocks, parent = _transport.Blocks(), os.getppid()
    while os.getppid() == parent:
        try:
            slot, seed, indices = tasks.get(timeout=_ORPHAN_CHECK_SECONDS)
        except queue.Empty:
            continue
        # By the batch, so that the numbers do not depend on which worker gets it. numpy and random would
        # give the same stream for the same words.
        random.seed(seed)
        np.random.seed([seed % 2**32, seed >> 32, 1])
        torch.default_generator.manual_seed(seed)
        _shuffling.own = None
        try:
            results.send(blocks.pack(slot, read_batch(pickle.loads(indices), batchify_fn, dataset)))
        except (Exception, SystemExit) as error:
            results.send(_Failure(error))


class _Worker:
    def __init__(self, dataset: Any, batchify_fn: Callable[..., Any]) -> None:
        # MXNet's programs have no guard around their bodies, so they need a fork unless they chose otherwise.
        context: Any = multiprocessing.get_context(
            multiprocessing.get_start_method(allow_none=True) or "fork"
        )
        self.tasks: multiprocessing.Queue[_Task] = context.Queue()  # unlike a pipe, it never blocks
        self.tasks.cancel_join_thread()
        self.results, sender = multiprocessing.Pipe(duplex=False)
        self.process = context.Process(
            target=_serve,
            args=(dataset, batchify_fn, self.tasks, sender, (modes.numpy_shapes, modes.numpy_arrays)),
            daemon=True,
        )
        self.process.start()
        sender.close()

    def receive(self, timeout: float) -> _transport.Parcel | _Failure:
        ready = multiprocessing.connection.wait([self.results, self.process.sentinel], timeout)
        if not ready:
            raise multiprocessing.TimeoutError
        if self.results in ready:
            with contextlib.suppress(EOFError, ConnectionError, FileNotFoundError):
                return self.results.recv()
        self.process.join(timeout)
        raise RuntimeError(
            f"DataLoader worker {self.process.pid} died with exit code {self.process.exitcode}; "
            "the system ends a worker with -9 when memory runs out"
        )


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


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the pool
        return
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.join()
        worker.tasks.close()
        worker.results.close()


class WorkerPool:
    """The workers take tasks in turn, so their results come back in order."""

    def __init__(self, dataset: Any, batchify_fn: Callable[..., Any], count: int, prefetch: int) -> None:
        self._capacity = (prefetch // count + 1) * count  # tasks under way, each with a block of memory
        self._blocks, self._lock = _transport.Blocks(), threading.Lock()
        self._backlog: deque[_Task] = deque()
        self._expected: deque[weakref.ref[Result]] = deque()
        self._submitted, self._owner = 0, os.getpid()
        multiprocessing.util.get_temp_dir()  # or each worker would make one, and leave it behind
        self._workers: list[_Worker] = []
        self.terminate = weakref.finalize(self, _stop, self._workers, self._owner)
        self._workers.extend(_Worker(dataset, batchify_fn) for _ in range(count))

    def is_usable(self) -> bool:
        is_ours = self._owner == os.getpid() and self.terminate.alive
        return is_ours and all(worker.process.is_alive() for worker in self._workers)

    def submit(self, indices: Sequence[Any], seed: int) -> Result:
        result = Result(self)
        pickled = pickle.dumps(indices)  # a queue would pickle in a thread, and lose errors
        with self._lock:
            self._check_running()
            self._backlog.append((self._submitted % self._capacity, seed, pickled))
            self._submitted += 1
            self._expected.append(weakref.ref(result))
            self._hand_out()
        return result

    def _hand_out(self) -> None:
        if self._backlog and len(self._expected) - len(self._backlog) < self._capacity:
            task = self._backlog.popleft()
            self._workers[task[0] % len(self._workers)].tasks.put(task)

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
                message = self._workers[(self._submitted - len(self._expected)) % len(self._workers)].receive(
                    timeout
                )
                outcome = message if isinstance(message, _Failure) else self._blocks.unpack(message)
                if result := self._expected.popleft()():
                    result.outcome = outcome
                self._hand_out()
            except BaseException:  # an interrupt too, after which batches and results might not pair up
                self.terminate()
                raise
