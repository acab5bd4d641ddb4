"""Turns DDP's calls, one for each bucket, into rounds of exchanges."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from mxops.ddp._accumulation import Accumulation
from mxops.ddp._agreement import require_agreement
from mxops.ddp._coder import Coder
from mxops.ddp._codes import Kind, Round
from mxops.ddp._exchange import Exchange, ShardedExchange, WholeExchange, new_future
from mxops.ddp._layout import Entry, row_length
from mxops.ddp._shutdown import awaited_at_exit
from mxops.ddp._surroundings import Surroundings


def _has_joined() -> bool:
    """A rank that has run out of data under Join calls the hook with zeros, outside any backward pass."""
    return torch._C._current_graph_task_id() == -1


class Scheduler:
    """A bucket's second collective waits for the next bucket, if `may_overlap` holds on every rank.

    Decoding then waits for the last one: it would hold up backward, and afterwards the link is the limit.
    """

    def __init__(self, coder: Coder, around: Surroundings, may_overlap: bool) -> None:
        self.around, self._coder, self._may_overlap = around, coder, may_overlap
        self._exchanges: dict[tuple[torch.dtype, tuple[Entry, ...]], Exchange] = {}
        self._unsent: tuple[Exchange, Round] | None = None
        self._undecoded: list[Exchange] = []
        self._accumulation = Accumulation(around.group)
        # As MXNet does. Between two ranks that takes no more bytes, and nothing is coded twice.
        kind = coder.code.kind
        self._sends_whole = kind == Kind.THRESHOLD or (kind == Kind.SCALED and around.group.size() == 2)
        self._divisor = 1
        # static_graph's first step does not mark its last bucket, so overlap waits until a step does.
        self._last_bucket_is_marked = False

    def reduce(self, bucket: dist.GradBucket) -> Future[Tensor]:
        buffer, parameters, coder, around = bucket.buffer(), bucket.parameters(), self._coder, self.around
        positions = [around.position(parameter) for parameter in parameters]
        if not coder.seen or not coder.seen.isdisjoint(positions):
            self._begin_step(buffer.device)
        coder.seen.update(positions)

        if around.group.size() == 1 and coder.code.kind != Kind.THRESHOLD:
            future = new_future(buffer.device)
            future.set_result(buffer)
        elif buffer.is_sparse:
            self._send()
            future = self._reduce_sparse(buffer)
        else:
            future = self._reduce_dense(buffer, parameters, positions)
        if bucket.is_last() or not (
            self._may_overlap and self._last_bucket_is_marked and around.delivers_every_bucket
        ):
            self._decode()  # while the last first collective is under way
            self._send()
            self._decode()
        if bucket.is_last():
            self._last_bucket_is_marked = True
            coder.seen.clear()
            coder.watch_threshold()
        return future

    def _begin_step(self, device: torch.device) -> None:
        self._coder.begin_step()
        self._accumulation.begin_step()
        self._divisor = self.around.group.size()
        if self.around.divides_by_active_ranks:
            active = torch.tensor([int(not _has_joined())], device=device)
            dist.all_reduce(active, group=self.around.group)
            self._divisor = int(active)

    def _reduce_sparse(self, gradient: Tensor) -> Future[Tensor]:
        """Exactly, since a sparse gradient is compressed already."""
        work = dist.all_reduce(gradient / self._divisor, group=self.around.group, async_op=True)
        return work.get_future().then(awaited_at_exit(lambda summed: summed.wait()[0]))

    def _reduce_dense(self, buffer: Tensor, parameters: list[Tensor], positions: list[int]) -> Future[Tensor]:
        coder, group = self._coder, self.around.group
        ranks, pairs = group.size(), list(zip(positions, parameters, strict=True))
        owners = 1 if self._sends_whole else ranks
        entries = tuple(
            Entry(position, p.numel(), coder.is_exact(position, p.numel()), row_length(p, coder.code, owners))
            for position, p in pairs
        )
        round = coder.round(buffer, entries, parameters, group, self._divisor)
        exchange = self._exchange_for(buffer, entries)
        if ranks > 1:
            round.earlier = self._accumulation.shared_part(buffer, entries, parameters, _has_joined())
        if round.earlier is not None:
            buffer -= round.earlier
        if not _has_joined():
            coder.pay_out(buffer, entries, parameters, {position for position, p in pairs if p.grad is None})

        # This bucket's first collective goes out before the previous bucket's second, and backward runs on.
        future = exchange.start(round)
        self._send()
        self._unsent = exchange, round
        if isinstance(exchange, WholeExchange):  # it has only one collective, and so nothing to wait for
            self._send()
            if not _has_joined():
                coder.values_offered += sum(entry.numel for entry in entries if not entry.exact)

        coder.count_bytes(exchange.bytes_sent, 2 * (ranks - 1) * buffer.nbytes // ranks)
        return future

    def _send(self) -> None:
        if self._unsent:
            (exchange, round), self._unsent = self._unsent, None
            exchange.send(round)
            self._undecoded.append(exchange)

    def _decode(self) -> None:
        while self._undecoded:
            self._undecoded.pop(0).finish()

    def _exchange_for(self, buffer: Tensor, entries: tuple[Entry, ...]) -> Exchange:
        key, code, group = (buffer.dtype, entries), self._coder.code, self.around.group
        # Where buckets may be skipped, ranks could skip different ones at any step.
        if key not in self._exchanges or not self.around.delivers_every_bucket:
            settings: dict[str, object] = {
                "whether DDP delivers every bucket": self.around.delivers_every_bucket
            }
            settings |= self._coder.settings(buffer, entries)
            self._may_overlap = require_agreement(group, buffer.device, settings, vote=self._may_overlap)
        if key not in self._exchanges:
            held = {entry.position for entry in entries}
            self._exchanges = {
                old: exchange
                for old, exchange in self._exchanges.items()
                if held.isdisjoint(entry.position for entry in old[1])
            }
            is_sharded = not self._sends_whole or all(entry.exact for entry in entries)
            self._exchanges[key] = (ShardedExchange if is_sharded else WholeExchange)(
                group, buffer, entries, code
            )
        return self._exchanges[key]
