"""Seeding, and the functions of `nd.random`."""

import torch

from mxops.gluon_compat._sampling import FUNCTIONS
from mxops.gluon_compat.base import integer_types
from mxops.gluon_compat.context import Context
from mxops.gluon_compat.ndarray import random as _arrays

globals().update({name: getattr(_arrays, name) for name in FUNCTIONS})

__all__ = ["seed", *FUNCTIONS]


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Seeds torch's generators, or only that of `ctx`. All CPU contexts share one."""
    if not isinstance(seed_state, integer_types):
        raise ValueError(f"expected an integer as seed_state, got {seed_state!r}")
    value = int(seed_state) % 2**64
    if ctx == "all":
        torch.manual_seed(value)
    elif (device := Context(ctx)._device).type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(value)
    else:
        torch.default_generator.manual_seed(value)
