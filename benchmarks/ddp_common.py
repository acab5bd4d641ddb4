"""What the DDP benchmarks share: the hooks that they compare, and ranks on loopback."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

import mxops

METHODS = ["allreduce", "4 bits", "2 bits", "fp16", "PowerSGD"]
GATHERED = "4 and 8 bits"  # FSDP's gradients, and its weights


def distributed(network: nn.Module, method: str) -> DistributedDataParallel:
    # PowerSGD waits for collectives inside callbacks, which gloo survives only with one bucket.
    bucket_cap_mb = 1000 if method == "PowerSGD" else None
    model = DistributedDataParallel(network, gradient_as_bucket_view=True, bucket_cap_mb=bucket_cap_mb)
    if method.endswith("bits"):
        mxops.ddp.compress(model, bits=int(method[0]))
    elif method == "fp16":
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif method == "PowerSGD":
        state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=1, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model


def sharded(network: nn.Module, method: str) -> nn.Module:
    """With FSDP2. The children of a Sequential are units of their own."""
    for module in [*(network.children() if isinstance(network, nn.Sequential) else ()), network]:
        fully_shard(module, reshard_after_forward=False)
    if method.endswith("bits"):
        mxops.ddp.compress(network, bits=int(method[0]), gather_bits=8 if method == GATHERED else None)
    return network


def large_mlp() -> nn.Module:
    """25 million parameters."""
    blocks = (nn.Sequential(nn.Linear(2048, 2048), nn.ReLU()) for _ in range(6))
    return nn.Sequential(*blocks, nn.Linear(2048, 10))


def run_rank(
    rank: int, ranks: int, folder: str, interface: str, work: Callable[..., None], *args: Any
) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = interface
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    work(*args)
    dist.barrier()
    dist.destroy_process_group()


def on_loopback(ranks: int, work: Callable[..., None], *args: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        spawn(run_rank, (ranks, folder, "lo", work, *args), ranks)
