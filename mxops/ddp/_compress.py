"""The one call that sets up compression, for each kind of data-parallel model."""

import torch.distributed as dist
from torch import nn
from torch.amp import GradScaler
from torch.nn.parallel import DistributedDataParallel

from mxops.ddp import _discovery
from mxops.ddp._options import Exact
from mxops.ddp._state import CompressionState, compressed_allreduce_hook


def compress(
    model: nn.Module,
    process_group: dist.ProcessGroup | None = None,
    threshold: float | None = None,
    *,
    warmup_steps: int = 0,
    grad_scaler: GradScaler | None = None,
    bits: int = 2,
    exact: Exact = (),
    exact_below: int | None = None,
) -> CompressionState:
    """Compresses the gradients that `model` exchanges, and returns the state to keep in checkpoints.

    `model` is a DistributedDataParallel, or has been through `replicate` or `fully_shard`. It may be
    compiled. The options are those of `CompressionState`.
    """
    from torch.distributed.fsdp import FSDPModule  # slow to import

    from mxops.ddp import _fsdp

    if not isinstance(model, nn.Module):
        raise TypeError(f"mxops.ddp.compress: expected a torch.nn.Module, got {model!r}")
    replicas = [m for m in model.modules() if isinstance(m, DistributedDataParallel | _discovery.Replicated)]
    sharded = [module for module in model.modules() if isinstance(module, FSDPModule)]
    if not replicas and not sharded:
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
    state = CompressionState(
        process_group,
        threshold,
        warmup_steps=warmup_steps,
        grad_scaler=grad_scaler,
        bits=bits,
        exact=exact,
        exact_below=exact_below,
    )
    _discovery.stop_waiting(state)
    if sharded:
        _fsdp.attach(model, sharded, state._coder)
        return state
    (replica,) = replicas
    ddp = _discovery.ddp_inside(replica)
    if ddp is not None:
        if _discovery.hooks_of(ddp):
            raise RuntimeError(
                "mxops.ddp.compress: the model has a communication hook already, and DDP allows one"
            )
        state._serve(ddp, is_called_directly=True)
    (replica if ddp is None else ddp).register_comm_hook(state, compressed_allreduce_hook)
    _discovery.note(replica)
    return state
