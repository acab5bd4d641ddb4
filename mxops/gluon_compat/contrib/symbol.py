"""The older path of `sym.contrib`."""

from mxops.gluon_compat.symbol import contrib as _contrib
from mxops.gluon_compat.symbol.contrib import *  # noqa: F403

__all__ = _contrib.__all__
__getattr__ = _contrib.__getattr__
