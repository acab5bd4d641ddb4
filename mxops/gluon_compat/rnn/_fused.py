"""All layers and steps as one RNN operator."""

import math
from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat import ndarray, symbol
from mxops.gluon_compat.initializer import _GATES, FusedRNN
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.rnn._cell import BaseRNNCell, RNNParams, Steps, Weights, arranged
from mxops.gluon_compat.rnn._composed import BidirectionalCell, DropoutCell, SequentialRNNCell
from mxops.gluon_compat.rnn._gated import GRUCell, LSTMCell, RNNCell


class FusedRNNCell(BaseRNNCell):
    """Faster than a stack of cells, but it can only be unrolled. All its weights are one flat array.

    `mode` is 'lstm', 'gru', 'rnn_tanh' or 'rnn_relu'. `unroll` gives states only with `get_next_state`.
    """

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        if mode not in _GATES:
            raise ValueError(f"expected a mode among {list(_GATES)}, got {mode!r}")
        self._num_hidden, self._num_layers, self._mode = num_hidden, num_layers, mode
        self._bidirectional, self._directions = bidirectional, ["l", "r"] if bidirectional else ["l"]
        self._dropout, self._get_next_state = dropout, get_next_state
        self._packing = FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=self._packing)

    @property
    def state_info(self) -> list[dict[str, Any]]:
        shape = len(self._directions) * self._num_layers, 0, self._num_hidden
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(2 if self._mode == "lstm" else 1)]

    @property
    def _gate_names(self) -> Sequence[str]:
        return _GATES[self._mode]

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        unpacked, start = dict(args), 0
        flat = unpacked.pop(str(self._parameter.name)).reshape(-1)
        for name, shape in self._packing._pieces(flat.size):
            piece = flat[start : (start := start + math.prod(shape))]
            unpacked[self._prefix + name] = piece.reshape(shape).copy()
        return unpacked

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        packed, layers, outputs = dict(args), self._num_layers, len(self._directions) * self._num_hidden
        inputs = packed[f"{self._prefix}l0_i2h{self._gate_names[0]}_weight"].shape[1]
        columns = inputs + (layers - 1) * outputs + layers * (self._num_hidden + 2)
        pieces = []
        for name, shape in self._packing._pieces(columns * outputs * len(self._gate_names)):
            if (piece := packed.pop(self._prefix + name)).shape != shape:
                raise ValueError(f"expected the shape {shape} for '{self._prefix}{name}', got {piece.shape}")
            pieces.append(piece.reshape(-1))
        return packed | {str(self._parameter.name): ndarray.concat(*pieces, dim=0)}

    def _unroll(self, length: int, inputs: Steps, states: Any, layout: str, merge: bool | None) -> Any:
        def swapped(sequence: Any) -> Any:
            return symbol.swapaxes(sequence, dim1=0, dim2=1) if layout.find("T") else sequence

        if layout.find("T") not in (0, 1):
            raise AssertionError(f"expected the layout NTC or TNC, got {layout!r}")
        results = symbol.RNN(
            swapped(arranged(length, inputs, layout, True)),
            self._parameter,
            *self._first_states(states)[: len(self.state_info)],
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=self._bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            mode=self._mode,
            name=f"{self._prefix}rnn",
        )
        outputs, *states = results
        if states:
            results._set_attr(__layout__="LNC")
        return arranged(length, swapped(outputs), layout, merge), states

    def _plain_cell(self, name: str) -> BaseRNNCell:
        if self._mode in ("lstm", "gru"):
            return (LSTMCell if self._mode == "lstm" else GRUCell)(self._num_hidden, self._prefix + name)
        return RNNCell(self._num_hidden, self._mode.removeprefix("rnn_"), self._prefix + name)

    def unfuse(self) -> SequentialRNNCell:
        """The same network as a stack that can run single steps. Its unpacked weights have the same names."""
        stack = SequentialRNNCell()
        for layer in range(self._num_layers):
            if layer and self._dropout > 0:
                stack.add(DropoutCell(self._dropout, f"{self._prefix}_dropout{layer - 1}_"))
            cell = self._plain_cell(f"l{layer}_")
            if self._bidirectional:
                reverse = self._plain_cell(f"r{layer}_")
                cell = BidirectionalCell(cell, reverse, output_prefix=f"{self._prefix}bi_l{layer}_")
            stack.add(cell)
        return stack
