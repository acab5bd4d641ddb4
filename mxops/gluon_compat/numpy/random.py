"""Random numbers. `npx.random.seed` seeds them."""

from mxops.gluon_compat.ndarray.numpy.random import *  # noqa: F403
from mxops.gluon_compat.ndarray.numpy.random import __all__, __getattr__  # noqa: F401
