"""The operators that also take sparse arrays."""

from mxops.gluon_compat.symbol._namespace import fill

__getattr__ = fill(globals(), "_sparse_")
