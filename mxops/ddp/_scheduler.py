"""Turns DDP's calls, one for each bucket, into rounds of exchanges."""

import hashlib
import warnings

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import mxops
from mxops.ddp._agreement import require_agreement
from mxops.ddp._checkpoint import Counters
from mxops.ddp._exchange import Exchange, Round, ShardedExchange, Status, ThresholdExchange, new_future
from mxops.ddp._layout import Entry
from mxops.ddp._residuals import Residuals
from mxops.ddp._shutdown import awaited_at_exit
from mxops.ddp._surroundings import Surroundings

# Biases and norms cost little to send exactly, and that closes most of the gap in loss.
_SMALLEST_COMPRESSED = 4096
_QUIET_STEPS, _QUIET_SHARE = 3, 0.001


def _has_joined() -> bool:
    """A rank that has run out of data under Join calls the hook with zeros, outside any backward pass."""
    return torch._C._current_graph_task_id() == -1


class Scheduler:
    def __init__(self, threshold: float | None, warmup_steps: int) -> None:
        self.threshold = threshold
        self.warmup_steps = warmup_steps
        self.counters = Counters()
        self._residuals = Residuals()
        self._exchanges: dict[tuple[torch.dtype, tuple[Entry, ...]], Exchange] = {}
        self._unfinished: tuple[Exchange, Round] | None = None
        self._statuses: dict[torch.device, Status] = {}
        # About the current step.
        self._seen: set[int] = set()
        self._divisor, self._loss_scale = 1, 1.0
        # static_graph's first step does not mark its last bucket, so overlap waits until a step does.
        self._last_bucket_is_marked = False
        self._values_offered = self._steps_watched = 0
        self._has_warned = False

    def residuals(self) -> Residuals:
        # After an overflow the step is skipped, and what its other gradients left behind must not be applied
        # later.
        if sum(status.take_overflow() for status in self._statuses.values()):
            self._residuals.clear()
        return self._residuals

    def restore(self, counters: Counters, residuals: Residuals) -> None:
        self.residuals()  # forgets any overflow
        self.counters, self._residuals, self._seen = counters, residuals, set()

    def reduce(self, bucket: dist.GradBucket, around: Surroundings) -> Future[Tensor]:
        buffer, parameters = bucket.buffer(), bucket.parameters()
        positions = [around.position(parameter) for parameter in parameters]
        if not self._seen or not self._seen.isdisjoint(positions):
            self._begin_step(around, buffer.device)
        self._seen.update(positions)

        if around.group.size() == 1 and self.threshold is None:
            future = new_future(buffer.device)
            future.set_result(buffer)
        elif buffer.is_sparse:
            self._finish()
            future = self._reduce_sparse(buffer, around)
        else:
            future = self._reduce_dense(buffer, parameters, positions, around)
        if bucket.is_last() or not (self._last_bucket_is_marked and around.delivers_every_bucket):
            self._finish()
        if bucket.is_last():
            self._last_bucket_is_marked = True
            self._seen = set()
            self._watch_threshold()
        return future

    def _begin_step(self, around: Surroundings, device: torch.device) -> None:
        self.residuals()
        self._seen, self._loss_scale = set(), around.loss_scale()
        if not self._last_bucket_is_marked or not around.delivers_every_bucket:
            self._watch_threshold()
        self.counters.steps += 1
        self._steps_watched += self.counters.steps > self.warmup_steps
        self._divisor = around.group.size()
        if around.divides_by_active_ranks:
            active = torch.tensor([int(not _has_joined())], device=device)
            dist.all_reduce(active, group=around.group)
            self._divisor = int(active)

    def _reduce_sparse(self, gradient: Tensor, around: Surroundings) -> Future[Tensor]:
        """Exactly, since a sparse gradient is compressed already."""
        work = dist.all_reduce(gradient / self._divisor, group=around.group, async_op=True)
        return work.get_future().then(awaited_at_exit(lambda summed: summed.wait()[0]))

    def _reduce_dense(
        self, buffer: Tensor, parameters: list[Tensor], positions: list[int], around: Surroundings
    ) -> Future[Tensor]:
        if any(parameter.is_complex() for parameter in parameters):
            raise TypeError(
                "mxops.ddp: complex parameters cannot be compressed; store them as pairs of reals"
            )
        warming_up = self.counters.steps <= self.warmup_steps
        entries = tuple(
            Entry(
                position,
                p.numel(),
                warming_up or (self.threshold is None and p.numel() < _SMALLEST_COMPRESSED),
            )
            for position, p in zip(positions, parameters, strict=True)
        )
        exchange = self._exchange_for(buffer, entries, around)
        compressed = [
            (entry.position, p) for entry, p in zip(entries, parameters, strict=True) if not entry.exact
        ]
        if buffer.device not in self._statuses:
            self._statuses[buffer.device] = Status(buffer.device)
        residuals = [self._residuals.of(*pair) for pair in compressed]
        round = Round(buffer, residuals, self._loss_scale, self._divisor, self._statuses[buffer.device])

        # This bucket's first collective goes out before the previous bucket's second, and backward runs on.
        future = exchange.start(round)
        self._finish()
        self._unfinished = exchange, round
        if isinstance(exchange, ThresholdExchange):  # it has only one collective, and so nothing to wait for
            self._finish()
            self._values_offered += 0 if _has_joined() else buffer.numel()

        ranks = around.group.size()
        self.counters.bytes_sent += exchange.bytes_sent
        self.counters.bytes_saved += 2 * (ranks - 1) * buffer.nbytes // ranks - exchange.bytes_sent
        return future

    def _finish(self) -> None:
        if self._unfinished:
            (exchange, round), self._unfinished = self._unfinished, None
            exchange.finish(round)

    def _exchange_for(self, buffer: Tensor, entries: tuple[Entry, ...], around: Surroundings) -> Exchange:
        key = buffer.dtype, entries
        # Where buckets may be skipped, ranks could skip different ones at any step.
        if key not in self._exchanges or not around.delivers_every_bucket:
            self._agree(buffer, entries, around)
        if key not in self._exchanges:
            held = {entry.position for entry in entries}
            self._exchanges = {
                old: exchange
                for old, exchange in self._exchanges.items()
                if held.isdisjoint(entry.position for entry in old[1])
            }
            if self.threshold is None or entries[0].exact:
                self._exchanges[key] = ShardedExchange(around.group, buffer, entries)
            else:
                self._exchanges[key] = ThresholdExchange(around.group, buffer, entries, self.threshold)
        return self._exchanges[key]

    def _agree(self, buffer: Tensor, entries: tuple[Entry, ...], around: Surroundings) -> None:
        digest = hashlib.sha256(repr(entries).encode()).hexdigest()[:12]
        settings: dict[str, object] = {
            "the version of mxops": mxops.__version__,
            "the threshold": self.threshold,
            "the warm-up steps left": max(0, self.warmup_steps - self.counters.steps + 1),
            "whether DDP delivers every bucket": around.delivers_every_bucket,
            "the gradients' dtype": str(buffer.dtype),
            "the parameters in a bucket": f"{len(entries)} with {buffer.numel()} values ({digest})",
        }
        require_agreement(around.group, buffer.device, settings)

    def _watch_threshold(self) -> None:
        """Called between steps, since it waits for the device."""
        if self.threshold is None or self._has_warned or self._steps_watched < _QUIET_STEPS:
            return
        sent = sum(status.values_sent() for status in self._statuses.values())
        if sent < _QUIET_SHARE * self._values_offered:
            self._has_warned = True
            share = sent / self._values_offered
            warnings.warn(
                f"mxops.ddp: with threshold={self.threshold}, only {share:.3%} of the gradient values are "
                "being sent, so the model will learn slowly or not at all. Lower the threshold, or leave it "
                "out to get the adaptive code.",
                stacklevel=1,
            )
