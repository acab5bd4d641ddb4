"""The store that sums over the processes of torch.distributed.

There are no servers. Every worker holds all the values and makes the update, so all of them must call `init`
and `push` with the same keys in the same order. MXNet's server makes one update for all, so where the
updates differ, rank 0's counts.
"""

import atexit
import contextlib
import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from mxops.ddp._codes import Code, Kind, Round, Status
from mxops.ddp._exchange import WholeExchange, all_gather, why_cut_off
from mxops.ddp._layout import Entry
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.nesting import leaves_of
from mxops.gluon_compat.kvstore import _launcher
from mxops.gluon_compat.kvstore._rows import Rows, from_rows, sum_rows
from mxops.gluon_compat.kvstore.kvstore import ByKey, Key, KVStore, Update, _copy
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.optimizer._ruled import RuledOptimizer
from mxops.gluon_compat.optimizer._updater import Updater

_TORCHRUN_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _join(name: str) -> dist.ProcessGroup:
    if not dist.is_initialized():
        has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        if not (missing := [variable for variable in _TORCHRUN_VARIABLES if variable not in os.environ]):
            dist.init_process_group(backend)
        elif _launcher.role() == "worker":
            _launcher.join(backend)
        else:
            raise MXNetError(
                f"the store '{name}' needs workers, and {', '.join(missing)} are not set. Start the program "
                "with `torchrun --nproc-per-node=N -m mxops.gluon_compat SCRIPT` or MXNet's launcher, "
                "or call torch.distributed.init_process_group first."
            )
        atexit.register(_leave)
    assert dist.group.WORLD is not None
    return dist.group.WORLD


@contextlib.contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except MXNetError:
        raise
    except RuntimeError as error:
        raise MXNetError(f"the store failed: {why_cut_off(error)}") from error


def _layout(arrays: Sequence[NDArray]) -> list[tuple]:
    return [(array.shape, str(array.dtype), array.stype) for array in arrays]


def _checksum(arrays: Sequence[NDArray]) -> int:
    checksum = 0
    for array in arrays:
        for tensor in [array._tensor] if array.stype == "default" else array._parts():
            checksum = zlib.crc32(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _states(updater: Any, indices: Sequence[Any]) -> list[NDArray]:
    held = [updater.states.get(index) for index in indices] if isinstance(updater, Updater) else []
    return [leaf for leaf in leaves_of(held) if isinstance(leaf, NDArray)]


class DistributedStore(KVStore):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._group = _join(name)
        self._exchanges: dict[tuple, WholeExchange] = {}
        # For each weight that is known to be the same everywhere, the updater's table of states at that time.
        # Loading states replaces the table.
        self._agreed: dict[Any, object] = {}

    @property
    def rank(self) -> int:
        return self._group.rank()

    @property
    def num_workers(self) -> int:
        return self._group.size()

    def _barrier(self) -> None:
        with _talking():
            dist.barrier(self._group)

    def _gather(self, tensor: Tensor) -> Tensor:
        gathered = tensor.new_empty(self.num_workers, *tensor.shape)
        all_gather(gathered.view(-1), tensor.reshape(-1), self._group)
        return gathered

    def _are_shared(self, like: NDArray, *facts: object) -> list[bool]:
        """Whether all workers have each of these."""
        digests = [list(hashlib.sha256(repr(fact).encode()).digest()[:8]) for fact in facts]
        mine = torch.tensor(digests, dtype=torch.uint8, device=like.context._device)
        return (self._gather(mine) == mine).all(2).all(0).tolist()

    def _agree(self, action: str, keys: Sequence[Key], arrays: Sequence[NDArray]) -> None:
        """Collectives of different sizes would end the process, and of the same size would mix keys up."""
        updates = action == "push" and self._updater is not None
        if not all(self._are_shared(arrays[0], (action, keys, _layout(arrays), self._threshold, updates))):
            raise MXNetError(
                f"worker {self.rank} came to {action} the keys {list(keys)}, but another worker differs in "
                "the call, the keys, their shapes or dtypes, the compression, or whether it has an optimizer"
            )

    def _first_value(self, key: Key, array: NDArray) -> NDArray:
        """Rank 0's."""
        value = super()._first_value(key, array)
        with _talking():
            self._agree("init", [key], [value])
            if value.stype == "csr":
                raise MXNetError(f"expected a dense or row_sparse value for {key!r}, got {value.stype}")
            self._take_from_first(value)
        return value

    def _take_from_first(self, array: NDArray) -> None:
        if array.stype == "default":
            dist.broadcast(array._tensor, 0, self._group)
        else:
            data, rows = array._parts()
            array._set_parts(self._sum_rows((data[:0], rows[:0]) if self.rank else (data, rows)))

    def _reconcile(self, updates: Sequence[Update], edited: Sequence[NDArray] = ()) -> None:
        """The same settings on the same arrays give the same update. Failing that, checksums decide."""
        (updater, indices, weights), *others = updates
        if not weights:
            return
        states, table = _states(updater, indices), getattr(updater, "states", None)
        is_ruled = type(updater) is Updater and isinstance(updater.optimizer, RuledOptimizer)
        settings = updater.optimizer._last_settings(indices) if is_ruled else None
        is_known = settings is not None and all(self._agreed.get(index) is table for index in indices)
        outcome = settings, _checksum(edited if is_known else [*weights, *states])
        with _talking():
            is_same, states_fit = self._are_shared(weights[0], outcome, _layout(states))
            if not is_same:
                for array in [*weights, *states] if states_fit else weights:
                    self._take_from_first(array)
        self._agreed.update(dict.fromkeys(indices, table if states_fit else None))
        for other, its_indices, copies in () if is_same else others:
            pairs = zip([*weights, *states], [*copies, *_states(other, its_indices)], strict=True)
            for source, target in pairs:
                _copy(source, target)

    def _note_new_weights(self) -> None:
        self._agreed.clear()

    def _on_any_worker(self, flags: list[bool], like: NDArray) -> list[bool]:
        with _talking():
            mine = torch.tensor(flags, dtype=torch.uint8, device=like.context._device)
            return self._gather(mine).bool().any(0).tolist()

    def _sum_rows(self, parts: Rows) -> Rows:
        counts = self._gather(parts[1].new_tensor([len(parts[1])])).view(-1).tolist()
        if not max(counts):
            return parts
        data, rows = (
            self._gather(torch.cat([part, part.new_zeros(max(counts) - len(part), *part.shape[1:])]))
            for part in parts
        )
        return sum_rows([(data[rank, :n], rows[rank, :n]) for rank, n in enumerate(counts)], data.device)

    def _totals(self, pushed: ByKey) -> list[NDArray]:
        # Only what crosses between workers is compressed.
        totals = {key: self._sum(key, arrays, None) for key, arrays in pushed.items()}
        if not totals:
            return []
        buckets: dict[tuple, list[Key]] = {}
        with _talking():
            self._agree("push", list(totals), list(totals.values()))
            for key, total in totals.items():
                if total.stype == "default":
                    buckets.setdefault((total.dtype, total.context._device), []).append(key)
                else:
                    totals[key] = from_rows(self._sum_rows(total._parts()), total, total.context)
            for keys in buckets.values():
                tensors = [totals[key]._tensor for key in keys]
                buffer = torch.cat([tensor.view(-1) for tensor in tensors])
                sizes = [tensor.numel() for tensor in tensors]
                if self._threshold is None:
                    dist.all_reduce(buffer, group=self._group)
                else:
                    self._sum_compressed(buffer, keys, sizes, self._threshold)
                for key, tensor, piece in zip(keys, tensors, buffer.split(sizes), strict=True):
                    totals[key] = wrap(piece.view(tensor.shape), totals[key].context)
        return list(totals.values())

    def _sum_compressed(self, buffer: Tensor, keys: list[Key], sizes: list[int], threshold: float) -> None:
        if not buffer.is_floating_point():
            raise MXNetError(f"the keys {keys} hold integers, which cannot be compressed")
        layout, code = (tuple(sizes), buffer.dtype, buffer.device), Code(Kind.THRESHOLD, threshold)
        if layout not in self._exchanges:
            entries = [Entry(position, size, exact=False) for position, size in enumerate(sizes)]
            self._exchanges[layout] = WholeExchange(self._group, buffer, entries, code)
        for key, size in zip(keys, sizes, strict=True):
            held = self._residuals.get((key, 0))
            held = buffer.new_zeros(size) if held is None else held
            self._residuals[key, 0] = held.to(buffer.device, torch.float32)
        # MXNet sums where DDP averages.
        residuals = [self._residuals[key, 0] for key in keys]
        round = Round(code, buffer, residuals, Status(buffer.device), divisor=1)
        exchange = self._exchanges[layout]
        arrival = exchange.start(round)
        exchange.send(round)
        exchange.finish()
        arrival.wait()
