"""The stored form of a CompressionState. docs/distributed.md describes it."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, fields
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from mxops.ddp._residuals import Residuals

_VERSION = 2


@dataclass
class Counters:
    steps: int = 0
    bytes_sent: int = 0
    bytes_saved: int = 0


def _place() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def write(counters: Counters, residuals: dict[int, Tensor] | None) -> dict[str, Any]:
    """`residuals` is None where none are or will be held, so that any rank's state will do."""
    rank, world_size = _place()
    saved = {
        "version": _VERSION,
        "rank": rank,
        "world_size": world_size,
        **asdict(counters),
        "residuals": residuals or {},
    }
    if residuals is None:
        return saved
    # torch.distributed.checkpoint keeps one rank's value of each key, and loads only into keys that exist. It
    # stores a tuple whole, so a fresh state need not know what is in it.
    return saved | {f"rank {rank}": (*astuple(counters), residuals)}


def _check(saved: Any) -> None:
    if not isinstance(saved, Mapping) or "version" not in saved:
        got = (
            f"one with the keys {list(saved)[:5]}"
            if isinstance(saved, Mapping)
            else f"a {type(saved).__name__}"
        )
        raise ValueError(f"mxops.ddp: expected a dict from CompressionState.state_dict(), got {got}")
    if saved["version"] not in (1, _VERSION):
        raise ValueError(
            f"mxops.ddp: this release reads states up to version {_VERSION}, got version {saved['version']!r}"
        )
    for name in ["rank", "world_size", *(counter.name for counter in fields(Counters))]:
        if not isinstance(saved.get(name), int):
            raise ValueError(f"mxops.ddp: expected an integer '{name}' in the state, got {saved.get(name)!r}")
    if not isinstance(saved.get("residuals"), Mapping):
        raise ValueError("mxops.ddp: expected a dict of 'residuals' in the state, got none")
    for position, residual in saved["residuals"].items():
        is_float32 = isinstance(residual, Tensor) and residual.dtype == torch.float32
        if not (isinstance(position, int) and is_float32 and residual.isfinite().all()):
            raise ValueError(
                f"mxops.ddp: the residual of parameter {position!r} is not a finite float32 tensor"
            )


def contents(saved: Mapping[str, Any]) -> tuple[Counters, Residuals]:
    _check(saved)
    return Counters(*(saved[counter.name] for counter in fields(Counters))), Residuals(saved["residuals"])


def _own_part(saved: Mapping[str, Any], rank: int) -> Mapping[str, Any] | None:
    part = saved.get(f"rank {rank}")
    if part is None:
        return saved if saved["rank"] == rank else None
    names = [*(counter.name for counter in fields(Counters)), "residuals"]
    if not isinstance(part, tuple | list) or len(part) != len(names):
        raise ValueError(f"mxops.ddp: expected the state's 'rank {rank}' to hold {', '.join(names)}")
    own = {**saved, **dict(zip(names, part, strict=True))}
    return own if own["steps"] == saved["steps"] else None  # or a partial load has left it as it was


def read(saved: Mapping[str, Any], wants_residuals: bool, is_alone: bool) -> tuple[Counters, Residuals]:
    """The contents, as far as they apply to this rank."""
    counters, _ = contents(saved)
    if saved["world_size"] > 1 and not dist.is_initialized() and not is_alone:
        raise RuntimeError(
            "mxops.ddp: call init_process_group before load_state_dict, since a state is one rank's"
        )
    rank, world_size = _place()
    own = _own_part(saved, rank)
    if saved["world_size"] != world_size:
        cause = f"the state was saved with {saved['world_size']} ranks and there are now {world_size}"
    elif own is None:
        cause = f"the state holds nothing of rank {rank}, as when a trainer keeps only rank 0's"
    else:
        return contents(own)
    if wants_residuals or (own or saved)["residuals"]:
        warnings.warn(
            f"mxops.ddp: {cause}, so the residuals start again from zero. What is lost is the rounding error "
            "that this rank still held, about as much as one step's gradient.",
            stacklevel=3,
        )
    return counters, Residuals()
