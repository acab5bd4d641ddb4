"""All the cells, under MXNet's path."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.rnn._cell import BaseRNNCell, RNNParams
from mxops.gluon_compat.rnn._composed import (
    BidirectionalCell,
    DropoutCell,
    ModifierCell,
    ResidualCell,
    SequentialRNNCell,
    ZoneoutCell,
)
from mxops.gluon_compat.rnn._fused import FusedRNNCell
from mxops.gluon_compat.rnn._gated import (
    BaseConvRNNCell,
    ConvGRUCell,
    ConvLSTMCell,
    ConvRNNCell,
    GRUCell,
    LSTMCell,
    RNNCell,
)

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "BidirectionalCell",
    "ConvGRUCell",
    "ConvLSTMCell",
    "ConvRNNCell",
    "DropoutCell",
    "FusedRNNCell",
    "GRUCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RNNParams",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]
_publish(__name__)
