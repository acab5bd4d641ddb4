"""The one call that sets up compression, for each kind of data-parallel model."""

import os
import weakref
from collections.abc import MutableMapping
from typing import Any

import torch.distributed as dist
from torch import nn
from torch.amp import GradScaler
from torch.nn.parallel import DistributedDataParallel

from mxops.ddp import _discovery
from mxops.ddp._options import Exact, Options
from mxops.ddp._state import CompressionState, compressed_allreduce_hook

# Each model's state, and the options that it was asked for with.
_compressed: MutableMapping[nn.Module, tuple[CompressionState, dict[str, object]]] = (
    weakref.WeakKeyDictionary()
)


def _is_only_process() -> bool:
    return (dist.get_world_size() if dist.is_initialized() else int(os.environ.get("WORLD_SIZE") or 1)) == 1


def _state_again(model: nn.Module, asked: dict[str, object]) -> CompressionState:
    state, asked_first = _compressed[model]
    if changed := [name for name in asked if asked[name] != asked_first[name]]:
        raise RuntimeError(
            f"mxops.ddp.compress: this model is compressed already, and its {changed[0]} cannot change"
        )
    return state


def compress(
    model: nn.Module,
    process_group: dist.ProcessGroup | None = None,
    threshold: float | None = None,
    *,
    warmup_steps: int = 0,
    grad_scaler: GradScaler | None = None,
    bits: int | None = None,
    exact: Exact = (),
    exact_below: int | None = None,
    gather_bits: int | None = None,
) -> CompressionState:
    """Compresses the gradients that `model` exchanges, and returns the state to keep in checkpoints.

    `model` is a DistributedDataParallel, or has been through `replicate` or `fully_shard`. It may be
    compiled. In a program of one process it may be plain, and nothing changes. A second call with the same
    options returns the same state.

    With `gather_bits=8`, FSDP2 also gathers the weights in eight bits. The other options are those of
    `CompressionState`.
    """
    from torch.distributed.fsdp import FSDPModule  # slow to import

    from mxops.ddp import _fsdp

    if not isinstance(model, nn.Module):
        raise TypeError(f"mxops.ddp.compress: expected a torch.nn.Module, got {model!r}")
    replicas = [m for m in model.modules() if isinstance(m, DistributedDataParallel | _discovery.Replicated)]
    sharded = [module for module in model.modules() if isinstance(module, FSDPModule)]
    if not replicas and not sharded and not _is_only_process():
        raise TypeError(
            "mxops.ddp.compress: expected a model that DistributedDataParallel, replicate or fully_shard "
            f"has wrapped, got a plain {type(model).__name__}. Trainers keep the wrapped one as "
            "trainer.model_wrapped (Hugging Face) or trainer.strategy.model (Lightning)."
        )
    if len(replicas) + bool(sharded) > 1:
        raise ValueError(
            "mxops.ddp.compress: the model has several data-parallel parts, and each needs its own state. "
            "Call compress on each inner one, and register_comm_hook on one that holds others."
        )
    if replicas and gather_bits is not None:
        raise ValueError("mxops.ddp.compress: gather_bits is for fully_shard; DDP gathers no parameters")
    options = Options(
        process_group, threshold, warmup_steps, grad_scaler, bits, exact, exact_below, gather_bits
    )
    outermost = [*replicas, *sharded, model][0]
    # Names are looked up here, since the DDP module that `replicate` makes has none.
    options.exact = list(options.parameters_in_exact(model))
    asked = vars(options) | {"exact": set(map(id, options.exact))}
    if outermost in _compressed:
        return _state_again(outermost, asked)

    state = CompressionState.__new__(CompressionState)
    state._start(options)
    _discovery.stop_waiting(state)
    if sharded:
        _fsdp.attach(model, sharded, state._coder)
    elif replicas:
        _register(state, outermost)
    else:
        options.choose_exact(model)
        state._is_alone = True
        return state
    _compressed[outermost] = state, asked
    return state


def _register(state: CompressionState, replica: Any) -> None:
    ddp = _discovery.ddp_inside(replica)
    if ddp is not None:
        if _discovery.hooks_of(ddp):
            raise RuntimeError(
                "mxops.ddp.compress: the model has a communication hook already, and DDP allows one"
            )
        state._serve(ddp, is_called_directly=True)
    (replica if ddp is None else ddp).register_comm_hook(state, compressed_allreduce_hook)
    _discovery.note(replica)
