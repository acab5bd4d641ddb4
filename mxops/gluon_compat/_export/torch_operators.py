"""Puts torch's own operators in the place of those of mxops, while a program is traced."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _softmax(
    log: bool, x: Tensor, dim: int = -1, temperature: float = 1.0, length: Tensor | None = None
) -> Tensor:
    normalise = torch.log_softmax if log else torch.softmax
    x = x if temperature == 1 else x / temperature
    if length is None:
        return normalise(x, dim)
    dim %= x.dim()
    positions = torch.arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (x.dim() - 1 - dim))
    beyond = positions >= length.unsqueeze(dim)
    return normalise(x.masked_fill(beyond, -torch.inf), dim).masked_fill(beyond, -torch.inf if log else 0)


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, ...]:
    """By a stable sort, since torch's topk breaks ties as it likes."""
    return tuple(part.narrow(dim, 0, k) for part in x.sort(dim=dim, descending=largest, stable=True))


def _dropout(x: Tensor, p: float = 0.5, axes: Sequence[int] = ()) -> Tensor:
    shared = [axis % x.dim() for axis in axes]
    mask = x.new_ones([1 if axis in shared else size for axis, size in enumerate(x.shape)])
    return x * torch.dropout(mask, p, True)


_IN_TORCH: dict[str, Callable[..., Any]] = {
    "_seeded_dropout": lambda x, seed, p, axes: _dropout(x, p, axes),
    "dropout": lambda x, p=0.5, training=True, axes=(): _dropout(x, p, axes) if training else x,
    "broadcast_add": torch.add,
    "broadcast_div": torch.div,
    "broadcast_hypot": torch.hypot,
    "broadcast_maximum": torch.maximum,
    "broadcast_minimum": torch.minimum,
    "broadcast_mul": torch.mul,
    "broadcast_power": torch.pow,
    "broadcast_sub": torch.sub,
    "fast_exp": torch.exp,
    "fast_log_softmax": partial(_softmax, True),
    "fast_softmax": partial(_softmax, False),
    "topk": _topk,
}


class OnlyTorch(TorchFunctionMode):
    """Also replaces `uniform_`, whose argument `from` keeps a saved program from loading."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.uniform_:
            blank, (low, high) = args[0], args[1:] or (0, 1)
            return blank.copy_(torch.rand_like(blank) * (high - low) + low)
        name = str(func)
        if name.startswith("mxops.") and (func := _IN_TORCH.get(name.split(".")[1])) is None:
            raise NotImplementedError(f"torch has no operator for {name}")
        return func(*args, **kwargs or {})
