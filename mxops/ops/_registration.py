"""What the operators' modules share: the way in, and parts of their fake, vmap and autocast rules."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

# Dynamo and TorchScript cannot see into the binary, so under them each function takes the torch.ops path.
from torch.compiler import is_dynamo_compiling as compiling
from torch.jit import is_scripting as scripting

from mxops._loader import native

__all__ = [
    "KERNEL_FLOATS",
    "BatchInfo",
    "InDims",
    "autocast_like_mm",
    "autocast_to_float32",
    "batch_first",
    "check_float",
    "compiling",
    "map_over_batch",
    "native",
    "ops",
    "scripting",
    "wrap_dim",
]

ops = torch.ops.mxops
KERNEL_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
InDims = Sequence[int | None]
_library = torch.library.Library("mxops", "IMPL")


class BatchInfo(Protocol):
    batch_size: int


def check_float(op: str, name: str, tensor: Tensor) -> None:
    if tensor.dtype not in KERNEL_FLOATS:
        raise RuntimeError(
            f"mxops.{op}: expected {name} to be float32, float64, float16 or bfloat16, got {tensor.dtype}"
        )


def wrap_dim(op: str, dim: int, rank: int) -> int:
    axes = max(rank, 1)
    if not -axes <= dim < axes:
        raise IndexError(
            f"mxops.{op}: expected dim in [{-axes}, {axes - 1}] for a {rank}-D tensor, got {dim}"
        )
    return dim % axes


def batch_first(info: BatchInfo, tensor: Tensor, dim: int | None) -> Tensor:
    """`tensor` with vmap's axis in front, added if it has none."""
    return tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def map_over_batch(
    op: Callable[..., Any], info: BatchInfo, in_dims: Sequence[Any], *args: Any
) -> tuple[Any, Any]:
    """A vmap rule for arguments that the kernel cannot take as a batch."""
    results = [
        op(
            *(
                arg.select(dim, i) if isinstance(dim, int) else arg
                for arg, dim in zip(args, in_dims, strict=False)
            )
        )
        for i in range(info.batch_size)
    ]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])


def autocast_like_mm(name: str, *places: int) -> None:
    """The tensors at these places among the arguments go to autocast's dtype."""

    def call(*args: Any) -> Any:
        device = args[places[-1]].device.type
        dtype = torch.get_autocast_dtype(device)
        cast = [
            x.to(dtype) if place in places and x.is_floating_point() and x.dtype != torch.float64 else x
            for place, x in enumerate(args)
        ]
        with torch.autocast(device, enabled=False):
            return getattr(ops, name)(*cast)

    for key in ("AutocastCPU", "AutocastCUDA"):
        _library.impl(name, call, key)


def autocast_to_float32(name: str) -> None:
    """For the operators that torch's autocast runs in float32 on CUDA. On the CPU it leaves them alone."""
    torch.library.register_autocast(f"mxops::{name}", "cuda", torch.float32)
