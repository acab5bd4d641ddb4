"""Keeps the gradients that earlier backward passes exchanged from being coded again.

Without `no_sync`, DDP hands over the earlier mean plus this rank's new gradient. What all ranks hold alike
can be taken out before the exchange and put back after it. They check that they do, since a program may
change its gradients in any way.
"""

import hashlib
import weakref
from collections.abc import Sequence
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from mxops.ddp._exchange import lost_touch
from mxops.ddp._layout import Entry, flat, zeros_as_in_bucket

# Asking makes the host wait for a device. So there, ranks ask in the first steps, and then only this often.
_STEPS_BETWEEN_LOOKS, _FIRST_STEPS = 16, 4
_ROW = 1024


def _digest(values: Tensor) -> int:
    """Of the sums of rows and columns, which are quick on any device and still tell places apart."""
    words = values.view(torch.int32).view(-1, _ROW // 2)
    sums = torch.cat([words.sum(axis, dtype=torch.int32) for axis in (0, 1)])
    return 1 + int(hashlib.sha256(sums.cpu().numpy().tobytes()).hexdigest()[:15], 16)


def _before_accumulating(accumulation: "weakref.ref[Accumulation]", position: int, _: object) -> None:
    if (live := accumulation()) is not None:
        live.note(position)


class Accumulation:
    def __init__(self, group: dist.ProcessGroup) -> None:
        self._group = group
        self._watched: dict[int, Tensor] = {}
        # Each gradient as the first backward pass since its exchange found it, or None if it was cleared.
        self._earlier: dict[int, Tensor | None] = {}
        self._has_found_any, self._is_asked = False, True
        self._steps, self._compares_until = 0, 0

    def begin_step(self) -> None:
        self._steps += 1
        self._is_asked = not self._watched

    def note(self, position: int) -> None:
        parameter = self._watched[position]
        gradient = parameter.grad
        if position in self._earlier and self._earlier[position] is None:
            return
        if gradient is None or gradient.is_sparse or not any(gradient.aminmax()):
            self._earlier[position] = None
        elif position not in self._earlier:
            self._earlier[position] = flat(zeros_as_in_bucket(parameter, gradient.dtype).copy_(gradient))
            self._has_found_any = True

    def shared_part(
        self, buffer: Tensor, entries: Sequence[Entry], parameters: Sequence[Tensor], has_joined: bool
    ) -> Tensor | None:
        """What every rank's bucket held before its new gradients, if anything. This is a collective."""
        pairs = zip(entries, parameters, strict=True)
        pieces = [self._take(entry, parameter) for entry, parameter in pairs]
        if not self._is_in_use(buffer.device):
            return None
        earlier = None
        if not has_joined and any(piece is not None for piece in pieces):
            earlier = buffer.new_zeros(-(-len(buffer) // _ROW) * _ROW)
            places = earlier[: len(buffer)].split([entry.numel for entry in entries])
            for place, piece in zip(places, pieces, strict=True):
                if piece is not None:
                    place.copy_(piece)
        digest = 0 if earlier is None else _digest(earlier)
        is_shared = self._largest([digest, -digest], buffer.device) == [digest, -digest]
        return earlier[: len(buffer)] if earlier is not None and is_shared else None

    def _take(self, entry: Entry, parameter: Tensor) -> Tensor | None:
        position = entry.position
        if position not in self._watched:
            if not entry.exact:
                self._watched[position] = parameter
                # On DDP's own node, so that copies and pickles of the parameter have no hook.
                hook = partial(_before_accumulating, weakref.ref(self), position)
                get_gradient_edge(parameter).node.register_prehook(hook)
            return None
        if position not in self._earlier:  # this rank did not use it
            self.note(position)
        return self._earlier.pop(position)

    def _is_in_use(self, device: torch.device) -> bool:
        """On any rank, and lately. Ranks ask at a step's first bucket, when nothing is on the wire yet."""
        steps = self._steps
        is_due = steps <= max(_FIRST_STEPS, self._compares_until) or steps % _STEPS_BETWEEN_LOOKS == 0
        if not self._is_asked and (is_due or device.type == "cpu"):
            if any(self._largest([self._has_found_any], device)):
                self._compares_until = steps + _STEPS_BETWEEN_LOOKS
            self._has_found_any = False
        self._is_asked = True
        return steps <= self._compares_until

    def _largest(self, numbers: Sequence[int], device: torch.device) -> list[int]:
        """Of each, over the ranks."""
        largest = torch.tensor(numbers, dtype=torch.int64, device=device)
        try:
            dist.all_reduce(largest, dist.ReduceOp.MAX, self._group)
        except RuntimeError as error:
            raise lost_touch(error) from error
        return largest.tolist()
