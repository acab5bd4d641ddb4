"""Optimizers, with MXNet's formulas."""

from mxops.gluon_compat.optimizer import contrib, optimizer
from mxops.gluon_compat.optimizer.optimizer import *  # noqa: F403

__all__ = ["contrib", "optimizer"]
__all__ += optimizer.__all__
