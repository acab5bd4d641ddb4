"""The seed, and distributions that numpy lacks."""

from mxops.gluon_compat.ndarray.numpy_extension.random import *  # noqa: F403
from mxops.gluon_compat.random import seed as _seed


def seed(seed: int, ctx: object = "all") -> None:
    _seed(seed, ctx)  # type: ignore[arg-type]
