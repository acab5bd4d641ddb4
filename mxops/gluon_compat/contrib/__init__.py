"""Tools from outside MXNet's core."""

from mxops.gluon_compat._core.paths import submodules

__getattr__ = submodules(globals(), {"nd": "ndarray", "sym": "symbol"})
