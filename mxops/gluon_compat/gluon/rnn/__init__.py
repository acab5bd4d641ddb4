"""Recurrent layers, which take whole sequences, and cells, which take one step."""

from mxops.gluon_compat.gluon.rnn import rnn_cell, rnn_layer
from mxops.gluon_compat.gluon.rnn.rnn_cell import *  # noqa: F403
from mxops.gluon_compat.gluon.rnn.rnn_layer import *  # noqa: F403

__all__ = [*rnn_cell.__all__, *rnn_layer.__all__]
