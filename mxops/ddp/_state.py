"""The hook and its state, as users see them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.amp import GradScaler
from torch.nn.parallel import DistributedDataParallel

from mxops.ddp import _checkpoint, _discovery
from mxops.ddp._coder import Coder
from mxops.ddp._options import Exact, Options
from mxops.ddp._scheduler import Scheduler
from mxops.ddp._surroundings import Surroundings


class CompressionState:
    """How one model's gradients are compressed, and what that carries from step to step.

    Args:
        process_group: the ranks to average over. The default is the model's own group.
        threshold: a number selects MXNet's 2-bit code, which sends only -threshold, 0 or +threshold.
        warmup_steps: how many of the first steps are exchanged exactly.
        grad_scaler: the scaler of this model's loss. Only two bits need it, in a program that has several.
        bits: 4, the default, is unbiased and keeps nothing between steps. 2 sends half as much, keeps a
            residual, and can cost a language model a few percent of its loss.
        exact: names, parameters or modules to send exactly, or a function that says so of a parameter.
        exact_below: smaller parameters are sent exactly. The default is 4,096 values, or 0 with a threshold.
    """

    def __init__(
        self,
        process_group: dist.ProcessGroup | None = None,
        threshold: float | None = None,
        *,
        warmup_steps: int = 0,
        grad_scaler: GradScaler | None = None,
        bits: int | None = None,
        exact: Exact = (),
        exact_below: int | None = None,
    ) -> None:
        self._start(Options(process_group, threshold, warmup_steps, grad_scaler, bits, exact, exact_below))

    def _start(self, options: Options) -> None:
        self._coder = Coder(options)
        self._scheduler: Scheduler | None = None
        self._is_alone = False  # its model is not distributed
        _discovery.wait_for_model(self)

    @property
    def process_group(self) -> dist.ProcessGroup | None:
        return self._coder.options.process_group

    @property
    def threshold(self) -> float | None:
        return self._coder.options.threshold

    @property
    def warmup_steps(self) -> int:
        return self._coder.options.warmup_steps

    @property
    def bits(self) -> int:
        return 2 if self._coder.code.has_residuals else 4

    @property
    def steps(self) -> int:
        """Backward passes whose gradients were exchanged."""
        return self._coder.counters.steps

    @property
    def bytes_sent(self) -> int:
        """By this rank, for dense gradients and any coded all-gather, without the transport's own headers."""
        return self._coder.counters.bytes_sent

    @property
    def bytes_saved(self) -> int:
        """How many more this rank would have sent in a ring allreduce, or in FSDP's own collectives."""
        return self._coder.counters.bytes_saved

    def state_dict(self) -> dict[str, Any]:
        """A copy of this rank's residuals and counters. Call it between steps."""
        residuals = self._coder.residuals().copies()
        return _checkpoint.write(self._coder.counters, residuals if residuals or self.bits == 2 else None)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continues from a `state_dict()`, best this rank's own. A state that is refused changes nothing."""
        self._coder.restore(*_checkpoint.read(state_dict, self.bits == 2, self._is_alone))

    # DDP keeps its hooks' states, so copying or pickling the model comes here. A group cannot travel.
    def __getstate__(self) -> dict[str, Any]:
        options = dataclasses.replace(self._coder.options, process_group=None, grad_scaler=None)
        return vars(options) | {"state_dict": self.state_dict()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        options: dict[str, Any] = {"bits": 2} | saved  # the earliest pickles had no other width
        self._start(Options(**{name: value for name, value in options.items() if name != "state_dict"}))
        self._coder.restore(*_checkpoint.contents(saved["state_dict"]))
        _discovery.stop_waiting(self)  # a copy, such as a moving average's, may never train

    def __repr__(self) -> str:
        return (
            f"CompressionState(threshold={self.threshold}, warmup_steps={self.warmup_steps}, "
            f"bits={self.bits}, steps={self.steps}, bytes_sent={self.bytes_sent}, "
            f"bytes_saved={self.bytes_saved})"
        )

    def _serve(self, model: DistributedDataParallel | None, is_called_directly: bool) -> Scheduler:
        """A wrapper around the hook may wait for a result, which must then not need the next bucket."""
        around = Surroundings(model, self.process_group)
        if model is not None:
            self._coder.serve(model, [parameter.shape for parameter in model.parameters()])
            if around.group.size() > 1:
                self._coder.warn_unless_worthwhile(model)
        elif self._coder.options.exact:
            raise RuntimeError("mxops.ddp: exact needs to know the model; use mxops.ddp.compress(model)")
        self._scheduler = Scheduler(self._coder, around, may_overlap=is_called_directly)
        return self._scheduler

    def _reduce(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        scheduler = self._scheduler
        if scheduler is None or scheduler.around.is_outdated:
            model = _discovery.find_model(self, bucket.parameters()[0])
            hooks = [hook for hook, _ in _discovery.hooks_of(model)]
            scheduler = self._serve(model, is_called_directly=hooks == [compressed_allreduce_hook])
        return scheduler.reduce(bucket)


CompressionState.__module__ = "mxops.ddp"  # so that pickles name no private module


# DDP checks these annotations and argument names.
@torch.compiler.disable
def compressed_allreduce_hook(
    state: CompressionState, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Averages a bucket of gradients over the ranks, sending about four or two bits a value each way."""
    if not isinstance(state, CompressionState):
        raise TypeError(f"mxops.ddp: expected the hook's state to be a CompressionState, got {state!r}")
    if isinstance(bucket, tuple):
        raise RuntimeError(
            "mxops.ddp: optimize_ddp='python_reducer' gives hooks no buckets; "
            "use torch.compile's default for DDP"
        )
    return state._reduce(bucket)
