"""Recurrent cells."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.gluon.rnn._cell import HybridRecurrentCell, RecurrentCell
from mxops.gluon_compat.gluon.rnn._containers import (
    BidirectionalCell,
    HybridSequentialRNNCell,
    SequentialRNNCell,
)
from mxops.gluon_compat.gluon.rnn._dense_cells import GRUCell, LSTMCell, RNNCell
from mxops.gluon_compat.gluon.rnn._modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]
_publish(__name__)
