"""Tools from outside MXNet's core."""

from mxops.gluon_compat._lazy import submodules

__getattr__ = submodules(globals(), {"nd": "ndarray", "sym": "symbol"})
