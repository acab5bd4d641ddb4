"""The operators that `sym` itself offers."""

from mxops.gluon_compat.symbol._namespace import fill

__getattr__ = fill(globals(), "")
