"""The hook and its state, as users see them."""

import numbers
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.amp import GradScaler

from mxops.ddp import _checkpoint
from mxops.ddp._scheduler import Scheduler
from mxops.ddp._surroundings import Surroundings


def _check_options(group: Any, threshold: Any, warmup_steps: Any, scaler: Any) -> None:
    name, float32 = "mxops.ddp.CompressionState", torch.finfo(torch.float32)
    if group is not None and not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"{name}: expected process_group to be a group that this rank is in, or None, got {group!r}"
        )
    is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
    if threshold is not None and not (is_number and float32.tiny <= threshold <= float32.max):
        raise ValueError(
            f"{name}: expected threshold to be a positive finite number, or None, got {threshold!r}"
        )
    if not isinstance(warmup_steps, numbers.Integral) or int(warmup_steps) < 0:
        raise ValueError(f"{name}: expected warmup_steps to be an integer of 0 or more, got {warmup_steps!r}")
    if scaler is not None and not isinstance(scaler, GradScaler):
        raise TypeError(f"{name}: expected grad_scaler to be a GradScaler, or None, got {scaler!r}")


class CompressionState:
    """The settings of `compressed_allreduce_hook` for one model, and what it carries from step to step.

    Args:
        process_group: the ranks to average over. The default is the model's own group.
        threshold: None for the adaptive code, which needs no tuning. A number selects MXNet's code, which
            sends only -threshold, 0 or +threshold.
        warmup_steps: how many of the first steps are exchanged exactly.
        grad_scaler: the scaler of this model's loss. It is needed only in a program that has several.
    """

    def __init__(
        self,
        process_group: dist.ProcessGroup | None = None,
        threshold: float | None = None,
        *,
        warmup_steps: int = 0,
        grad_scaler: GradScaler | None = None,
    ) -> None:
        _check_options(process_group, threshold, warmup_steps, grad_scaler)
        self._group = process_group
        self._scaler = grad_scaler
        self._scheduler = Scheduler(None if threshold is None else float(threshold), int(warmup_steps))
        self._surroundings: Surroundings | None = None

    @property
    def process_group(self) -> dist.ProcessGroup | None:
        return self._group

    @property
    def threshold(self) -> float | None:
        return self._scheduler.threshold

    @property
    def warmup_steps(self) -> int:
        return self._scheduler.warmup_steps

    @property
    def steps(self) -> int:
        """Backward passes whose gradients were exchanged."""
        return self._scheduler.counters.steps

    @property
    def bytes_sent(self) -> int:
        """By this rank, for dense gradients, without the transport's own headers."""
        return self._scheduler.counters.bytes_sent

    @property
    def bytes_saved(self) -> int:
        """How many more this rank would have sent in a ring allreduce."""
        return self._scheduler.counters.bytes_saved

    def state_dict(self) -> dict[str, Any]:
        """A copy of this rank's residuals and counters. Call it between steps, on every rank."""
        return _checkpoint.write(self._scheduler.counters, self._scheduler.residuals().copies())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continues from this rank's own `state_dict()`. A state that is refused changes nothing."""
        counters, residuals = _checkpoint.read(state_dict)
        if self._surroundings and (parameters := self._surroundings.parameters):
            residuals.check_model(parameters)
        self._scheduler.restore(counters, residuals)

    # DDP keeps its hooks' states, so copying or pickling the model comes here. A group cannot travel.
    def __getstate__(self) -> dict[str, Any]:
        return {
            "threshold": self.threshold,
            "warmup_steps": self.warmup_steps,
            "state_dict": self.state_dict(),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        CompressionState.__init__(self, threshold=saved["threshold"], warmup_steps=saved["warmup_steps"])
        self._scheduler.restore(*_checkpoint.contents(saved["state_dict"]))

    def __repr__(self) -> str:
        return (
            f"CompressionState(threshold={self.threshold}, warmup_steps={self.warmup_steps}, "
            f"steps={self.steps}, bytes_sent={self.bytes_sent}, bytes_saved={self.bytes_saved})"
        )

    def _reduce(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        if self._surroundings is None:
            surroundings = Surroundings(self, bucket.parameters()[0], self._group, self._scaler)
            if parameters := surroundings.parameters:
                self._scheduler.residuals().check_model(parameters)
            self._surroundings = surroundings
        return self._scheduler.reduce(bucket, self._surroundings)


CompressionState.__module__ = "mxops.ddp"  # so that pickles name no private module


# DDP checks these annotations and argument names.
@torch.compiler.disable
def compressed_allreduce_hook(
    state: CompressionState, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Averages a bucket of gradients over the ranks, sending about two bits a value each way."""
    if not isinstance(state, CompressionState):
        raise TypeError(f"mxops.ddp: expected the hook's state to be a CompressionState, got {state!r}")
    if isinstance(bucket, tuple):
        raise RuntimeError(
            "mxops.ddp: optimize_ddp='python_reducer' gives hooks no buckets; "
            "use torch.compile's default for DDP"
        )
    return state._reduce(bucket)
