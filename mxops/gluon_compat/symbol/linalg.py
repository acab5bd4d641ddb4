"""Linear algebra on batches of matrices."""

from mxops.gluon_compat.symbol._namespace import fill

__getattr__ = fill(globals(), "_linalg_")
