"""Operators on images."""

from mxops.gluon_compat.symbol._namespace import fill

__getattr__ = fill(globals(), "_image_")
