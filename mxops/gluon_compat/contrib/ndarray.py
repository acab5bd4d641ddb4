"""The older path of `nd.contrib`."""

from mxops.gluon_compat.ndarray import contrib as _contrib
from mxops.gluon_compat.ndarray.contrib import *  # noqa: F403

__all__ = _contrib.__all__
__getattr__ = _contrib.__getattr__
