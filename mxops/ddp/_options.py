"""What users can choose, checked."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.amp import GradScaler

from mxops.ddp._codes import Code, Kind

Exact = Iterable[Tensor] | Callable[[Tensor], bool]

# Biases and norms cost little to send exactly, and that closes most of the gap in loss.
_EXACT_BELOW = 4096
# A residual beyond this many times the new gradient is left from a spike, which clipping has dealt with.
_REACH = 16.0


def _require(holds: bool, error: type[Exception], name: str, expected: str, got: object) -> None:
    if not holds:
        raise error(f"mxops.ddp: expected {name} to be {expected}, got {got!r}")


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= 0


def _checked_exact(exact: Any) -> list[Tensor] | Callable[[Tensor], bool]:
    if isinstance(exact, nn.Module):
        return list(exact.parameters())
    if callable(exact):
        return exact
    chosen: list[Any] = (
        [exact] if isinstance(exact, Tensor | str) or not isinstance(exact, Iterable) else list(exact)
    )
    for item in chosen:
        _require(isinstance(item, Tensor), TypeError, "exact", "parameters, or a function of one", item)
    return chosen


@dataclass
class Options:
    process_group: dist.ProcessGroup | None = None
    threshold: float | None = None
    warmup_steps: int = 0
    grad_scaler: GradScaler | None = None
    bits: int = 2
    exact: Exact = ()
    exact_below: int | None = None
    # What `exact` comes to, once the model is known. Positions outlast a copy of the model.
    exact_positions: frozenset[int] = frozenset()

    def __post_init__(self) -> None:
        group, threshold, scaler, below = (
            self.process_group,
            self.threshold,
            self.grad_scaler,
            self.exact_below,
        )
        is_group = isinstance(group, dist.ProcessGroup | None)
        _require(is_group, TypeError, "process_group", "a group that this rank is in, or None", group)
        _require(self.bits in (2, 4), ValueError, "bits", "2 or 4", self.bits)
        if threshold is not None:
            is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
            fits = (
                is_number and torch.finfo(torch.float32).tiny <= threshold <= torch.finfo(torch.float32).max
            )
            _require(fits, ValueError, "threshold", "a positive finite number, or None", threshold)
            _require(self.bits == 2, ValueError, "threshold", "None with bits=4", threshold)
            self.threshold = float(threshold)
        count = "an integer of 0 or more"
        _require(_is_count(self.warmup_steps), ValueError, "warmup_steps", count, self.warmup_steps)
        _require(below is None or _is_count(below), ValueError, "exact_below", f"{count}, or None", below)
        _require(
            isinstance(scaler, GradScaler | None), TypeError, "grad_scaler", "a GradScaler, or None", scaler
        )
        self.warmup_steps, self.bits = int(self.warmup_steps), int(self.bits)
        self.exact = _checked_exact(self.exact)

    @property
    def code(self) -> Code:
        if self.threshold is not None:
            return Code(Kind.THRESHOLD, self.threshold, _REACH)
        return Code(Kind.ROTATED if self.bits == 4 else Kind.ADAPTIVE, reach=_REACH)

    @property
    def least_coded(self) -> int:
        default = _EXACT_BELOW if self.threshold is None else 0
        return default if self.exact_below is None else int(self.exact_below)

    def choose_exact(self, parameters: Sequence[Tensor]) -> None:
        """Called with the model's parameters, in order."""
        chosen = set(filter(self.exact, parameters) if callable(self.exact) else self.exact)
        if strangers := chosen - set(parameters):
            raise ValueError(
                f"mxops.ddp: exact holds a tensor of shape {list(strangers.pop().shape)} that is "
                "not one of the model's parameters. fully_shard replaces them, so take them afterwards."
            )
        self.exact_positions |= {position for position, own in enumerate(parameters) if own in chosen}
        self.exact = ()
