"""The operators whose names begin with an underscore."""

from mxops.gluon_compat.symbol._namespace import fill

__getattr__ = fill(globals(), "_")
