"""Recurrent cells from outside Gluon's core."""

from mxops.gluon_compat.gluon.contrib.rnn import conv_rnn_cell, rnn_cell
from mxops.gluon_compat.gluon.contrib.rnn.conv_rnn_cell import *  # noqa: F403
from mxops.gluon_compat.gluon.contrib.rnn.rnn_cell import *  # noqa: F403

__all__ = [*conv_rnn_cell.__all__, *rnn_cell.__all__]
