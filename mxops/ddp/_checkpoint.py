"""The stored form of a CompressionState. docs/distributed.md describes it."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from mxops.ddp._residuals import Residuals

_VERSION = 1


@dataclass
class Counters:
    steps: int = 0
    bytes_sent: int = 0
    bytes_saved: int = 0


def _place() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def write(counters: Counters, residuals: dict[int, Tensor]) -> dict[str, Any]:
    rank, world_size = _place()
    return {
        "version": _VERSION,
        "rank": rank,
        "world_size": world_size,
        **asdict(counters),
        "residuals": residuals,
    }


def _check(saved: Any) -> None:
    if not isinstance(saved, Mapping) or "version" not in saved:
        got = (
            f"one with the keys {list(saved)[:5]}"
            if isinstance(saved, Mapping)
            else f"a {type(saved).__name__}"
        )
        raise ValueError(f"mxops.ddp: expected a dict from CompressionState.state_dict(), got {got}")
    if saved["version"] != _VERSION:
        raise ValueError(
            f"mxops.ddp: this release reads states of version {_VERSION}, got version {saved['version']!r}"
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


def read(saved: Mapping[str, Any]) -> tuple[Counters, Residuals]:
    """The contents, as far as they apply to this rank."""
    counters, residuals = contents(saved)
    if saved["world_size"] > 1 and not dist.is_initialized():
        raise RuntimeError(
            "mxops.ddp: call init_process_group before load_state_dict, since a state is one rank's"
        )
    rank, world_size = _place()
    if saved["world_size"] != world_size:
        warnings.warn(
            f"mxops.ddp: the state was saved with {saved['world_size']} ranks and there are now "
            f"{world_size}, so the residuals start again from zero.",
            stacklevel=3,
        )
        return counters, Residuals()
    if saved["rank"] != rank:
        raise ValueError(
            f"mxops.ddp: rank {rank} was given the state of rank {saved['rank']}; "
            "each rank saves and loads its own"
        )
    return counters, residuals
