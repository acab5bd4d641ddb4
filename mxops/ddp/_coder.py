"""What one rank carries from step to step, whether DDP or FSDP drives it."""

import hashlib
import warnings
from collections.abc import Container, Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

import mxops
from mxops.ddp._checkpoint import Counters
from mxops.ddp._codes import Round, Status
from mxops.ddp._discovery import LossScale
from mxops.ddp._layout import Entry, flat
from mxops.ddp._options import Options
from mxops.ddp._residuals import Residuals

_QUIET_STEPS, _QUIET_SHARE = 3, 0.001
_WORTHWHILE_SHARE = 0.1  # of the trainable values


def _digest(layout: object) -> str:
    return hashlib.sha256(repr(layout).encode()).hexdigest()[:12]


class Coder:
    def __init__(self, options: Options) -> None:
        self.options, self.code, self.counters = options, options.code, Counters()
        self.seen: set[int] = set()  # the positions that this step has exchanged
        self.values_offered = 0  # to the threshold code
        self._shapes: Sequence[torch.Size] | None = None
        self._residuals = Residuals()
        self._statuses: dict[torch.device, Status] = {}
        self._loss_scale = LossScale(options.grad_scaler, is_vital=options.threshold is not None)
        self._steps_watched, self._next_look = 0, _QUIET_STEPS

    def serve(self, model: nn.Module, shapes: Sequence[torch.Size]) -> None:
        """`shapes` are those of the parameters' residuals. Their device and layout may have changed."""
        residuals = Residuals(self.residuals().copies())
        residuals.check_model(shapes)
        self.options.choose_exact(model)
        self._shapes, self._residuals, self.seen = shapes, residuals, set()

    def warn_unless_worthwhile(self, model: nn.Module) -> None:
        sizes = {position: p.numel() for position, p in enumerate(model.parameters()) if p.requires_grad}
        coded = sum(size for position, size in sizes.items() if not self.options.is_exact(position, size))
        if coded < _WORTHWHILE_SHARE * sum(sizes.values()):
            warnings.warn(
                f"mxops.ddp: this model's gradients save {'few' if coded else 'no'} bytes: only {coded:,} of "
                f"their {sum(sizes.values()):,} values are compressed. The others are in `exact`, or in "
                f"parameters smaller than exact_below={self.options.least_coded}.",
                stacklevel=1,
            )

    def residuals(self) -> Residuals:
        # After an overflow the step is skipped, and what its other gradients left behind must not be applied
        # later.
        for status in self._statuses.values():
            self._residuals.clear_if(status.overflowed)
            status.overflowed.zero_()
        return self._residuals

    def restore(self, counters: Counters, residuals: Residuals) -> None:
        if self._shapes is not None:
            residuals.check_model(self._shapes)
        self.residuals()  # forgets any overflow
        self.counters, self._residuals, self.seen = counters, residuals, set()

    def begin_step(self) -> None:
        self.residuals()
        self.watch_threshold()
        self.seen = set()
        self.counters.steps += 1
        self._steps_watched += self.counters.steps > self.options.warmup_steps

    def is_exact(self, position: int, numel: int) -> bool:
        return self.options.is_exact(position, numel) or self.counters.steps <= self.options.warmup_steps

    def pay_out(
        self,
        buffer: Tensor,
        entries: Sequence[Entry],
        parameters: Sequence[Tensor],
        unused: Container[int] = (),
    ) -> None:
        """A code without residuals sends those of a loaded state with the next gradients."""
        if self.code.has_residuals or not self._residuals.has_saved:
            return
        sizes = [entry.numel for entry in entries]
        # FSDP's has a row for each rank.
        places = buffer.view(len(buffer) // (sum(sizes) or 1), sum(sizes)).split(sizes, 1)
        for (position, *_), parameter, place in zip(entries, parameters, places, strict=True):
            owed = None if position in unused else self._residuals.take_saved(position, parameter)
            if owed is not None:
                scale = self._loss_scale.on(buffer.device)
                place += flat(owed).view_as(place) * (1 if scale is None else scale)

    def round(
        self,
        buffer: Tensor,
        entries: Sequence[Entry],
        parameters: Sequence[Tensor],
        group: dist.ProcessGroup,
        divisor: int,
    ) -> Round:
        if buffer.is_complex() or any(parameter.is_complex() for parameter in parameters):
            raise TypeError(
                "mxops.ddp: complex parameters cannot be compressed; store them as pairs of reals"
            )
        if buffer.device not in self._statuses:
            self._statuses[buffer.device] = Status(buffer.device)
        # Tensor-parallel copies of a weight have the same rank in their groups, and must draw alike.
        salt = (self.counters.steps * group.size() + group.rank()) % 2**32
        round = Round(self.code, buffer, [], self._statuses[buffer.device], divisor, salt=salt)
        if self.code.has_residuals:
            pairs = zip(entries, parameters, strict=True)
            round.residuals = [self._residuals.of(entry.position, p) for entry, p in pairs if not entry.exact]
            round.loss_scale = self._loss_scale.on(buffer.device)
        return round

    def count_bytes(self, sent: int, uncompressed: int) -> None:
        self.counters.bytes_sent += sent
        self.counters.bytes_saved += uncompressed - sent

    def settings(self, buffer: Tensor, entries: Sequence[Entry]) -> dict[str, object]:
        """What all ranks have to agree on before they exchange these entries."""
        contents = f"{len(entries)}, {sum(e.exact for e in entries)} exact, with {buffer.numel()} values"
        return {
            "the version of mxops": mxops.__version__,
            "the threshold": self.options.threshold,
            "the bits": self.options.bits,
            "the warm-up steps left": max(0, self.options.warmup_steps - self.counters.steps + 1),
            "the gradients' dtype": str(buffer.dtype),
            "the parameters in a bucket": f"{contents} ({_digest(entries)})",
        }

    def gather_settings(self, pieces: Sequence[object]) -> dict[str, object]:
        return {
            "the version of mxops": mxops.__version__,
            "the gathered parameters, or whether warm-up is over": f"{len(pieces)} ({_digest(pieces)})",
        }

    def watch_threshold(self) -> None:
        """Called between steps. It waits for the device, so it looks ever more rarely."""
        if self.options.threshold is None or self._steps_watched != self._next_look:
            return
        sent = sum(int(status.values_sent) for status in self._statuses.values())
        is_quiet = sent < _QUIET_SHARE * self.values_offered
        self._next_look = -1 if is_quiet else 2 * self._next_look
        if is_quiet:
            warnings.warn(
                f"mxops.ddp: with threshold={self.options.threshold}, only {sent / self.values_offered:.3%} "
                "of the gradient values are being sent, so the model will learn slowly or not at all. "
                "Lower the threshold, or leave it out to get the default code.",
                stacklevel=1,
            )
