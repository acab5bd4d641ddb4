"""Automatic mixed precision."""

from mxops.gluon_compat.contrib.amp import amp, lists, loss_scaler  # noqa: F401
from mxops.gluon_compat.contrib.amp.amp import *  # noqa: F403
from mxops.gluon_compat.contrib.amp.amp import __all__  # noqa: F401
