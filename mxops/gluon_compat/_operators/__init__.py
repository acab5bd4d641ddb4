"""The table of operators, with a folder for each set that fills it."""

from mxops.gluon_compat._operators import classic, numpy  # noqa: F401
