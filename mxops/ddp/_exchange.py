"""The collectives that average one flat buffer of gradients.

Every collective is issued by the caller's thread, so all ranks issue them in one order, as NCCL requires.
Callbacks only decode: waiting for a collective in one would hang gloo.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from mxops.ddp._codes import Code, Round
from mxops.ddp._layout import Entry, Shard, shard, table
from mxops.ddp._shutdown import awaited_at_exit

# Renamed in torch 2.13.
all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor


def new_future(device: torch.device) -> Future[Any]:
    """One that orders the streams of its producer and its consumers, on a device that has streams."""
    return Future(devices=[] if device.type == "cpu" else [device])


def why_cut_off(error: Exception) -> str:
    # NCCL has one error code for every kind of misuse, so only its words tell.
    if re.search("Duplicate GPU|using the same GPU", str(error)):
        return (
            "two processes use the same GPU, which NCCL does not allow. Give each a GPU of its own, or start "
            f"with torch.distributed.init_process_group('gloo'): {error}"
        )
    return f"lost touch with another rank, which may have died or be stuck: {error}"


def lost_touch(error: Exception) -> RuntimeError:
    return RuntimeError(f"mxops.ddp: {why_cut_off(error)}")


class Exchange:
    """What every code ends with: each rank's message goes to all ranks, which decode the same bytes alike.

    Call `start`, `send` and `finish` in turn. The future from `start` completes some time after that.
    """

    bytes_sent: int  # by this rank, in each round
    _decode_table: Tensor
    _decoded_messages: Tensor

    def __init__(self, group: dist.ProcessGroup, device: torch.device, message_bytes: int) -> None:
        self._group = group
        self._message = torch.zeros(max(message_bytes, 4), dtype=torch.uint8, device=device)
        self._gathered = self._message.new_empty(group.size() * len(self._message))
        self.bytes_sent = (group.size() - 1) * len(self._message)

    def start(self, round: Round) -> Future[Tensor]:
        def decode(arrived: Future[Any]) -> Tensor:
            arrived.wait()
            round.decode(table, messages, round.buffer)
            return round.buffer if round.earlier is None else round.buffer.add_(round.earlier)

        table, messages = self._decode_table, self._decoded_messages
        self._arrived = new_future(round.buffer.device)
        return self._arrived.then(decode)

    def send(self, round: Round) -> None:
        self._write_message(round)
        # Kept, because gloo's thread would need the interpreter to free it, even at exit.
        self._gathering = all_gather(self._gathered, self._message, self._group, async_op=True)

    def finish(self) -> None:
        """Has the messages decoded, now or when they arrive."""

        @awaited_at_exit
        def pass_on(gathering: Future[Any]) -> None:
            try:
                gathering.wait()
            except Exception as error:
                arrived.set_exception(lost_touch(error))
            else:
                arrived.set_result(gathered)

        arrived, gathered = self._arrived, self._gathered
        self._gathering.get_future().add_done_callback(pass_on)

    def _write_message(self, round: Round) -> None:
        raise NotImplementedError


class ShardedExchange(Exchange):
    """The adaptive and 4-bit codes, and exact values. Traffic does not grow with the number of ranks.

    Each rank sends every other rank that rank's shard. The owner adds them to its own exact values and
    encodes the sum, with any error going into the same residual. It decodes its own shard at once.
    """

    def __init__(self, group: dist.ProcessGroup, like: Tensor, entries: Sequence[Entry], code: Code) -> None:
        rank, ranks = group.rank(), group.size()
        shards = [shard(entries, code, like.element_size(), owner, ranks) for owner in range(ranks)]
        super().__init__(group, like.device, max(nbytes for _, nbytes in shards))
        own = shards[rank]
        others = [Shard([], 0) if owner == rank else shards[owner] for owner in range(ranks)]
        self._send_sizes = [nbytes for _, nbytes in others]
        self._receive_sizes = [0 if sender == rank else own.nbytes for sender in range(ranks)]
        # What goes out first has left before the gathered messages arrive, so they share memory.
        self._outgoing = self._gathered[: sum(self._send_sizes)]
        self._incoming = self._message.new_empty(ranks - 1, own.nbytes)
        self._others_table = table(others, [0, *itertools.accumulate(self._send_sizes)])
        self._own_table = table([own], [0])
        self._decode_table = table(others, range(0, len(self._gathered), len(self._message)))
        self._decoded_messages = self._gathered.view(1, -1)
        self.bytes_sent += len(self._outgoing)

    def start(self, round: Round) -> Future[Tensor]:
        round.encode(self._others_table, self._outgoing)
        self._scattering = dist.all_to_all_single(
            self._incoming.view(-1),
            self._outgoing,
            self._receive_sizes,
            self._send_sizes,
            self._group,
            async_op=True,
        )
        return super().start(round)

    def _write_message(self, round: Round) -> None:
        try:
            self._scattering.wait()
        except RuntimeError as error:
            raise lost_touch(error) from error
        round.encode(self._own_table, self._message, self._incoming)


class WholeExchange(Exchange):
    """Each rank sends all its values, and all average them. There is one collective, and one coding."""

    def __init__(self, group: dist.ProcessGroup, like: Tensor, entries: Sequence[Entry], code: Code) -> None:
        whole = shard(entries, code, like.element_size(), 0, 1)
        super().__init__(group, like.device, whole.nbytes)
        self._decode_table = table([whole], [0])
        self._decoded_messages = self._gathered.view(group.size(), -1)

    def _write_message(self, round: Round) -> None:
        round.encode(self._decode_table, self._message)
