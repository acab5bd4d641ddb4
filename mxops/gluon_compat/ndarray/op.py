"""The operators that `nd` itself offers."""

from mxops.gluon_compat.ndarray._namespace import fill

__getattr__ = fill(globals(), "")
