"""Layers from outside Gluon's core."""

from mxops.gluon_compat.gluon.contrib.nn import basic_layers
from mxops.gluon_compat.gluon.contrib.nn.basic_layers import *  # noqa: F403

__all__ = basic_layers.__all__
