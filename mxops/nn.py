"""Modules that stand in for their namesakes in `torch.nn`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mxops.ops.dropout import dropout
from mxops.ops.softmax import fast_log_softmax, fast_softmax

__all__ = ["Dropout", "LogSoftmax", "Softmax"]


class _Normaliser(torch.nn.Module):
    def __init__(self, dim: int = -1, temperature: float = 1.0) -> None:
        super().__init__()
        if not 0 < temperature < float("inf"):
            raise ValueError(
                f"mxops.nn.{type(self).__name__}: expected a positive finite temperature, got {temperature}"
            )
        self.dim = dim
        self.temperature = temperature

    def extra_repr(self) -> str:
        return f"dim={self.dim}, temperature={self.temperature}"


class Softmax(_Normaliser):
    """`mxops.fast_softmax` as a module."""

    def forward(self, x: Tensor, length: Tensor | None = None) -> Tensor:
        return fast_softmax(x, self.dim, float(self.temperature), length)


class LogSoftmax(_Normaliser):
    """`mxops.fast_log_softmax` as a module."""

    def forward(self, x: Tensor, length: Tensor | None = None) -> Tensor:
        return fast_log_softmax(x, self.dim, float(self.temperature), length)


class Dropout(torch.nn.Dropout):
    """`mxops.dropout` as a module. Code that looks for `torch.nn.Dropout` modules finds it."""

    def __init__(self, p: float = 0.5, axes: Sequence[int] = ()) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"mxops.nn.Dropout: expected p in [0, 1], got {p}")
        if not isinstance(axes, Sequence):
            raise TypeError(f"mxops.nn.Dropout: expected axes to be a sequence of integers, got {axes!r}")
        super().__init__(p)
        self.axes = tuple(axes)

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, float(self.p), self.training, self.axes)

    def extra_repr(self) -> str:
        return f"p={self.p}, axes={self.axes}"
