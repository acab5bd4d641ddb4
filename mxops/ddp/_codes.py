"""The three codes, and the kernels that write and read them."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mxops.ops._registration import ops


class Kind(enum.IntEnum):
    """As in csrc/core/exchange.h."""

    THRESHOLD = 0
    ADAPTIVE = 1
    SCALED = 2


class Code(NamedTuple):
    kind: Kind
    threshold: float = 0.0
    reach: float = math.inf  # a residual of more than this many times the new gradient is dropped

    @property
    def has_residuals(self) -> bool:
        return self.kind != Kind.SCALED


class Status:
    """What the kernels report, as in csrc/kernel/exchange.h. Reading it waits for the device."""

    def __init__(self, device: torch.device) -> None:
        self.counts = torch.zeros(2, dtype=torch.int64, device=device)
        self.values_sent = self.counts[0]  # by the threshold code
        self.overflowed = self.counts[1]  # a mean was not finite


@dataclass
class Round:
    """One use of a code on one buffer."""

    code: Code
    buffer: Tensor  # the gradients, and in the end their mean
    residuals: list[Tensor]
    status: Status
    divisor: int = 1
    loss_scale: Tensor | None = None
    salt: int = 0  # differs between steps and between the group's ranks
    earlier: Tensor | None = None  # taken out of the buffer, and to be added to the mean

    def encode(self, table: Tensor, message: Tensor, received: Tensor | None = None) -> None:
        """With `received`, it encodes the sum, and leaves in the buffer the mean that others will decode."""
        settings = *self.code, self.loss_scale, self.salt, self.divisor, self.status.counts
        ops._exchange_encode(self.buffer, self.residuals, table, message, received, *settings)

    def decode(self, table: Tensor, messages: Tensor, mean: Tensor, own: Tensor | None = None) -> None:
        ops._exchange_decode(mean, table, messages, own, self.code.kind, self.divisor, self.status.counts)
