"""Blocks and data tools from outside Gluon's core."""

from mxops.gluon_compat._lazy import submodules

__getattr__ = submodules(globals())
