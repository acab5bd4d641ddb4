"""What users can choose, checked."""

import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeGuard

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.amp import GradScaler

from mxops._names import parameters_under, paths_named
from mxops.ddp._codes import Code, Kind

Exact = Iterable[Tensor | nn.Module | str] | nn.Module | str | Callable[[Tensor], bool]

# Biases and norms cost little to send exactly, and that closes most of the gap in loss.
_EXACT_BELOW = 4096
# A residual beyond this many times the new gradient is left from a spike, which clipping has dealt with.
_REACH = 16.0


def _require(holds: bool, error: type[Exception], name: str, expected: str, got: object) -> None:
    if not holds:
        raise error(f"mxops.ddp: expected {name} to be {expected}, got {got!r}")


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= 0


def _is_function(exact: object) -> TypeGuard[Callable[[Tensor], bool]]:
    return callable(exact) and not isinstance(exact, nn.Module)


def _checked_list(exact: Any) -> list[Tensor | str]:
    is_several = isinstance(exact, Iterable) and not isinstance(exact, Tensor | str | nn.Module)
    chosen: list[Tensor | str] = []
    for item in exact if is_several else [exact]:
        expected = "names, parameters or modules, or a function of a parameter"
        _require(isinstance(item, Tensor | str | nn.Module), TypeError, "exact", expected, item)
        chosen += item.parameters() if isinstance(item, nn.Module) else [item]
    return chosen


def _parameters_meant(model: nn.Module, item: Any) -> Iterable[Tensor]:
    if not isinstance(item, str):
        return [item]
    if not (paths := paths_named(model, item)):
        raise ValueError(f"mxops.ddp: exact has {item!r}, which matches nothing in the model")
    return parameters_under(model, paths).values()


@dataclass
class Options:
    process_group: dist.ProcessGroup | None = None
    threshold: float | None = None
    warmup_steps: int = 0
    grad_scaler: GradScaler | None = None
    bits: int | None = None
    exact: Exact = ()
    exact_below: int | None = None
    gather_bits: int | None = None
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
        if self.bits is None:
            self.bits = 4 if threshold is None else 2
        _require(self.gather_bits in (8, None), ValueError, "gather_bits", "8 or None", self.gather_bits)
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
        self.exact = self.exact if _is_function(self.exact) else _checked_list(self.exact)

    @property
    def code(self) -> Code:
        if self.threshold is not None:
            return Code(Kind.THRESHOLD, self.threshold, _REACH)
        return Code(Kind.SCALED if self.bits == 4 else Kind.ADAPTIVE, reach=_REACH)

    @property
    def least_coded(self) -> int:
        default = _EXACT_BELOW if self.threshold is None else 0
        return default if self.exact_below is None else int(self.exact_below)

    def is_exact(self, position: int, numel: int) -> bool:
        return numel < self.least_coded or position in self.exact_positions

    def parameters_in_exact(self, model: nn.Module) -> set[Tensor]:
        items = (
            filter(self.exact, model.parameters()) if _is_function(self.exact) else _checked_list(self.exact)
        )
        chosen = {parameter for item in items for parameter in _parameters_meant(model, item)}
        if strangers := chosen - set(model.parameters()):
            raise ValueError(
                f"mxops.ddp: exact holds a tensor of shape {list(strangers.pop().shape)} that is "
                "not one of the model's parameters. fully_shard replaces them, so take them afterwards."
            )
        return chosen

    def choose_exact(self, model: nn.Module) -> None:
        chosen = self.parameters_in_exact(model)
        self.exact_positions |= {position for position, own in enumerate(model.parameters()) if own in chosen}
        self.exact = ()
