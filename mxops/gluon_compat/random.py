"""Seeding, and the functions of `nd.random`."""

from typing import Any

import numpy as np
import torch

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.dtypes import integer_types
from mxops.gluon_compat._graph.sampling import FUNCTIONS
from mxops.gluon_compat.ndarray import random as _arrays

globals().update({name: getattr(_arrays, name) for name in FUNCTIONS})

__all__ = ["seed", *FUNCTIONS]
# numpy 1.23, which MXNet's programs were written for, has no public way to its global generator.
_global: Any = np.random.mtrand._rand


class _Shuffling:
    """Samplers shuffle with numpy's global generator, as in MXNet, unless `seed` was called after numpy's."""

    def __init__(self) -> None:
        self.own: np.random.RandomState | None = None

    def seed(self, value: int) -> None:
        self.own = np.random.RandomState(value % 2**32)
        if self.numpy_was_seeded() and type(_global._bit_generator) is np.random.MT19937:
            # The same stream, but with a seed sequence again, so that the next np.random.seed shows.
            state = np.random.get_state()
            _global.__init__(np.random.MT19937(0))
            np.random.set_state(state)

    @staticmethod
    def numpy_was_seeded() -> bool:
        return _global._bit_generator._seed_seq is None  # np.random.seed removes it

    def permutation(self, length: int) -> np.ndarray:
        source: Any = np.random if self.own is None or self.numpy_was_seeded() else self.own
        return source.permutation(length)


_shuffling = _Shuffling()


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Seeds torch's generators, or only that of `ctx`. All CPU contexts, and the samplers, count as one."""
    if not isinstance(seed_state, integer_types):
        raise ValueError(f"expected an integer as seed_state, got {seed_state!r}")
    value = int(seed_state) % 2**64
    if ctx != "all" and (device := Context(ctx)._device).type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(value)
    else:
        (torch if ctx == "all" else torch.default_generator).manual_seed(value)
        _shuffling.seed(value)
