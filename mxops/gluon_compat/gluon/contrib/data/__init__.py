"""Data tools from outside Gluon's core."""

from mxops.gluon_compat._core.paths import submodules
from mxops.gluon_compat.gluon.contrib.data.sampler import IntervalSampler

__all__ = ["IntervalSampler"]
__getattr__ = submodules(globals())
