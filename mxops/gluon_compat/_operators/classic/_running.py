"""Running statistics, which are auxiliary states."""

import torch
from torch import Tensor


def move_average(average: Tensor, value: Tensor, momentum: float) -> Tensor:
    """In place, and unseen by autograd, which may have saved `average` for an earlier call."""
    # torch.export does not follow `.data`.
    target = average.detach() if torch.compiler.is_compiling() else average.data
    return target.lerp_(value, 1 - momentum)
