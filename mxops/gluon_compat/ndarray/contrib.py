"""Operators from outside MXNet's core."""

from mxops.gluon_compat.ndarray._namespace import fill

__getattr__ = fill(globals(), "_contrib_")
