"""Recurrent cells that build symbols, for use with modules. Gluon's cells are in `gluon.rnn`."""

from mxops.gluon_compat.rnn import io, rnn, rnn_cell
from mxops.gluon_compat.rnn.io import *  # noqa: F403
from mxops.gluon_compat.rnn.rnn import *  # noqa: F403
from mxops.gluon_compat.rnn.rnn_cell import *  # noqa: F403

__all__ = [*io.__all__, *rnn.__all__, *rnn_cell.__all__]
