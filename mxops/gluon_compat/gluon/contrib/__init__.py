"""Blocks and data tools from outside Gluon's core."""

from mxops.gluon_compat._core.paths import submodules

__getattr__ = submodules(globals())
