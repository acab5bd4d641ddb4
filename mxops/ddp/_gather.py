"""FSDP2's all-gather of parameters, in the 8-bit code of `mxops.quantize`.

Every rank computes with the decoded weights, those of its own shard too, so that all run one model.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from mxops.ddp._agreement import require_agreement
from mxops.ddp._coder import Coder
from mxops.ddp._exchange import all_gather, lost_touch
from mxops.ops._registration import KERNEL_FLOATS, ops

_BITS, _ALIGNMENT = 8, 8


class _Piece(NamedTuple):
    """One parameter's shard."""

    dtype: torch.dtype
    shape: torch.Size
    parts: tuple[tuple[torch.dtype, torch.Size], ...] = ()  # of its code, unless it travels exactly

    @property
    def nbytes(self) -> int:
        return self.shape.numel() * self.dtype.itemsize

    @property
    def part_bytes(self) -> list[int]:
        return [dtype.itemsize * shape.numel() for dtype, shape in self.parts]

    @property
    def message_bytes(self) -> int:
        return -(-(sum(self.part_bytes) or self.nbytes) // _ALIGNMENT) * _ALIGNMENT

    def coded_if_shorter(self) -> "_Piece":
        if len(self.shape) < 2 or not self.nbytes or self.dtype not in KERNEL_FLOATS:
            return self
        matrix = torch.empty(self.shape, dtype=self.dtype, device="meta").flatten(1)
        parts = ops._quantize_weight(matrix, _BITS)
        coded = _Piece(self.dtype, matrix.shape, tuple((part.dtype, part.shape) for part in parts))
        return coded if coded.message_bytes < self.nbytes else self

    def _parts_in(self, message: Tensor) -> list[Tensor]:
        places = message[: sum(self.part_bytes)].split(self.part_bytes)
        return [at.view(dtype).view(shape) for at, (dtype, shape) in zip(places, self.parts, strict=True)]

    def encode(self, raw: Tensor, message: Tensor) -> None:
        """Both are bytes."""
        if not self.parts:
            message[: self.nbytes] = raw
            return
        aligned = raw.clone() if raw.storage_offset() % self.dtype.itemsize else raw
        parts = ops._quantize_weight(aligned.view(self.dtype).view(self.shape), _BITS)
        torch._foreach_copy_(self._parts_in(message), parts)

    def decode(self, message: Tensor, raw: Tensor) -> None:
        if not self.parts:
            raw.copy_(message[: self.nbytes])
            return
        every_row = torch.arange(self.shape[0], device=raw.device)
        values = ops.quantized_rows(every_row, *self._parts_in(message), *self.shape, self.dtype)
        raw.copy_(values.view(-1).view(torch.uint8))


class AllGather:
    """For one of FSDP's groups of parameters, which are `shardings` by their positions in the model."""

    def __init__(self, coder: Coder, group: dist.ProcessGroup, shardings: dict[int, Any]) -> None:
        self._coder, self._group, self._shardings = coder, group, shardings
        self._plans: dict[tuple[int, bool], list[_Piece]] = {}
        self._is_warming_up = False

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)

    @torch.compiler.disable
    def __call__(
        self, output_tensor: Tensor, input_tensor: Tensor, group: dist.ProcessGroup, async_op: bool = False
    ) -> dist.Work | None:
        # After reshard_after_forward=N, a smaller group gathers weights that have been rounded already.
        if group is not self._group:
            return all_gather(output_tensor, input_tensor, group, async_op)
        coder, ranks = self._coder, group.size()
        if torch._C._current_graph_task_id() == -1:  # backward needs the weights that forward had
            self._is_warming_up = coder.counters.steps < coder.options.warmup_steps
        pieces = self._plan(input_tensor)
        raw_sizes, sizes = [piece.nbytes for piece in pieces], [piece.message_bytes for piece in pieces]
        messages = input_tensor.new_empty(ranks, sum(sizes), dtype=torch.uint8)
        own = input_tensor.new_zeros(sum(sizes), dtype=torch.uint8)
        raws = input_tensor.view(torch.uint8).split(raw_sizes)
        for piece, raw, place in zip(pieces, raws, own.split(sizes), strict=True):
            piece.encode(raw, place)

        def decode(message: Tensor, rank: int) -> None:
            raws = output_tensor.view(torch.uint8).view(ranks, -1)[rank].split(raw_sizes)
            for piece, place, raw in zip(pieces, message.split(sizes), raws, strict=True):
                piece.decode(place, raw)

        gathering = all_gather(messages.view(-1), own, group, async_op=True)
        decode(own, group.rank())
        try:
            gathering.wait()
        except RuntimeError as error:
            raise lost_touch(error) from error
        for rank in set(range(ranks)) - {group.rank()}:
            decode(messages[rank], rank)
        coder.count_bytes((ranks - 1) * own.nbytes, (ranks - 1) * input_tensor.nbytes)
        return None

    def _plan(self, shards: Tensor) -> list[_Piece]:
        key = shards.nbytes, self._is_warming_up
        if key not in self._plans:
            pieces = [self._piece(position, sharding) for position, sharding in self._shardings.items()]
            # A tensor subclass may gather other tensors than its own values.
            is_extended = any(
                hasattr(sharding.sharded_param.to_local(), "fsdp_pre_all_gather")
                for sharding in self._shardings.values()
            )
            if is_extended or self._is_warming_up or sum(piece.nbytes for piece in pieces) != shards.nbytes:
                pieces = [_Piece(torch.uint8, torch.Size([shards.nbytes]))]
            require_agreement(self._group, shards.device, self._coder.gather_settings(pieces))
            self._plans[key] = pieces
        return self._plans[key]

    def _piece(self, position: int, sharding: Any) -> _Piece:
        parameter = sharding.sharded_param
        piece = _Piece(sharding.param_dtype or parameter.dtype, sharding.padded_sharded_param_size)
        return (
            piece if self._coder.options.is_exact(position, parameter.numel()) else piece.coded_if_shorter()
        )
