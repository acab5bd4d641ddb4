"""The Elman, LSTM and GRU cells."""

from typing import Any

from mxops.gluon_compat import ndarray
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat.gluon.parameter import Parameter
from mxops.gluon_compat.gluon.rnn import _steps
from mxops.gluon_compat.gluon.rnn._cell import HybridRecurrentCell, StateInfo
from mxops.gluon_compat.gluon.rnn._fused import run_fused


class ProjectingCell(HybridRecurrentCell):
    """A cell whose gates come from one projection of the input and one of the first state."""

    i2h_weight: Any
    h2h_weight: Any
    i2h_bias: Any
    h2h_bias: Any
    _takes_either_form = True

    def _add_parameters(self, **shapes_and_initializers: tuple[tuple[int, ...], Any]) -> None:
        for name, (shape, init) in shapes_and_initializers.items():
            setattr(self, name, self.params.get(name, shape=shape, init=init, allow_deferred_init=True))

    def _project(self, F: Any, source: str, data: Any, weight: Any, bias: Any) -> Any:
        rows = self.h2h_weight.shape[0]
        return F.FullyConnected(data, weight, bias, num_hidden=rows, name=f"t{self._counter}_{source}")

    def _lstm_step(
        self,
        F: Any,
        gates: Any,
        cell: Any,
        activation: Any,
        gate_activation: Any,
        axis: int = 1,
        name: str = "out",
    ) -> tuple[Any, Any]:
        """The output and the next cell state."""
        step = f"t{self._counter}_"
        parts = F.SliceChannel(gates, num_outputs=4, axis=axis, name=step + "slice")
        admit, keep, candidate, emit = (
            self._get_activation(
                F, parts[index], activation if gate == "c" else gate_activation, name=step + gate
            )
            for index, gate in enumerate("ifco")
        )
        cell = F.elemwise_add(
            F.elemwise_mul(keep, cell), F.elemwise_mul(admit, candidate), name=step + "state"
        )
        return F.elemwise_mul(emit, self._get_activation(F, cell, activation), name=step + name), cell

    def _gru_step(
        self, F: Any, from_input: Any, from_state: Any, state: Any, activation: Any, axis: int = 1
    ) -> Any:
        step = f"t{self._counter}_"
        from_input = F.SliceChannel(from_input, num_outputs=3, axis=axis, name=step + "i2h_slice")
        from_state = F.SliceChannel(from_state, num_outputs=3, axis=axis, name=step + "h2h_slice")
        reset = F.sigmoid(F.elemwise_add(from_input[0], from_state[0]), name=step + "r_act")
        keep = F.sigmoid(F.elemwise_add(from_input[1], from_state[1]), name=step + "z_act")
        candidate = self._get_activation(
            F, from_input[2] + reset * from_state[2], activation, name=step + "h_act"
        )
        return F.elemwise_add((1.0 - keep) * candidate, F.elemwise_mul(keep, state), name=step + "out")

    def _describe(self, *details: Any, input_axis: int = 1) -> str:
        shape = self.i2h_weight.shape
        parts = [f"{shape[input_axis] or None} -> {shape[0]}", *map(str, details)]
        return f"{type(self).__name__}({', '.join(parts)})"


class _DenseCell(ProjectingCell):
    _gates: int
    _state_count = 1

    def _build(self, hidden_size: int, input_size: int, *initializers: Any) -> None:
        self._hidden_size, self._input_size = hidden_size, input_size
        rows = self._gates * hidden_size
        self._add_parameters(
            i2h_weight=((rows, input_size), initializers[0]),
            h2h_weight=((rows, hidden_size), initializers[1]),
            i2h_bias=((rows,), initializers[2]),
            h2h_bias=((rows,), initializers[3]),
        )

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [
            {"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(self._state_count)
        ]

    def __repr__(self) -> str:
        return self._describe()

    def _fused_mode(self) -> str | None:
        """The mode of the RNN operator that computes the same as this cell, if there is one."""
        raise NotImplementedError

    def _can_fuse(self, inputs: Any, merge_outputs: bool | None) -> bool:
        is_customised = (
            type(self) not in (RNNCell, LSTMCell, GRUCell) or self._forward_hooks or self._forward_pre_hooks
        )
        # A subclass of Parameter may give another value at each step, as for dropout on weights.
        is_plain = all(type(parameter) is Parameter for parameter in self._reg_params.values())
        if is_customised or not is_plain or not self._fused_mode():
            return False
        if _steps.namespace_of(inputs) is ndarray:
            return all(parameter._data is not None for parameter in self._reg_params.values())
        # Programs look up the symbols of separate steps by name.
        return _steps.is_merged(inputs) and bool(merge_outputs)

    @switched(mixes_kinds=True)
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, Any]:
        _steps.check_length(inputs, length, layout)
        if (
            valid_length is not None
            or layout[:2] not in ("NT", "TN")
            or not self._can_fuse(inputs, merge_outputs)
        ):
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        states = self._start(length, inputs, begin_state, layout)
        F, data = _steps.namespace_of(inputs), _steps.as_merged(inputs, "TN")
        if _steps.is_merged(inputs) and layout[0] == "N":
            data = F.swapaxes(data, 0, 1)
        if F is not ndarray or data.ndim != 3:
            data = F.reshape(data, shape=(0, 0, -1))
        parameters = self.i2h_weight, self.h2h_weight, self.i2h_bias, self.h2h_bias
        weights = [item.data(data.context) if F is ndarray else item.var() for item in parameters]
        states = [F.expand_dims(states[index], axis=0) for index in range(self._state_count)]
        settings = {"mode": self._fused_mode(), "state_size": self._hidden_size, "num_layers": 1}
        output, states = run_fused(F, data, weights, states, **settings)
        self._counter = length - 1
        if not merge_outputs:
            output = _steps.as_steps(output, length, "TN")
        elif layout[0] == "N":
            output = F.swapaxes(output, 0, 1)
        return output, [F.squeeze(state, axis=0) for state in states]


class RNNCell(_DenseCell):
    """h' = activation(W x + b + U h + c)."""

    _gates = 1

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._activation = activation
        initializers = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        self._build(hidden_size, input_size, *initializers)

    def _alias(self) -> str:
        return "rnn"

    def __repr__(self) -> str:
        return self._describe(self._activation)

    def _fused_mode(self) -> str | None:
        return f"rnn_{self._activation}" if self._activation in ("tanh", "relu") else None

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> tuple[Any, list[Any]]:
        from_input = self._project(F, "i2h", inputs, i2h_weight, i2h_bias)
        total = F.elemwise_add(from_input, self._project(F, "h2h", states[0], h2h_weight, h2h_bias))
        output = self._get_activation(F, total, self._activation, name=f"t{self._counter}_out")
        return output, [output]


class LSTMCell(_DenseCell):
    """Long short-term memory. The gates are input, forget, candidate and output; the states are h and c."""

    _gates, _state_count = 4, 2

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._activation, self._recurrent_activation = activation, recurrent_activation
        initializers = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        self._build(hidden_size, input_size, *initializers)

    def _alias(self) -> str:
        return "lstm"

    def _fused_mode(self) -> str | None:
        return "lstm" if (self._activation, self._recurrent_activation) == ("tanh", "sigmoid") else None

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> tuple[Any, list[Any]]:
        from_input = self._project(F, "i2h", inputs, i2h_weight, i2h_bias)
        gates = F.elemwise_add(from_input, self._project(F, "h2h", states[0], h2h_weight, h2h_bias))
        output, cell = self._lstm_step(F, gates, states[1], self._activation, self._recurrent_activation)
        return output, [output, cell]


class GRUCell(_DenseCell):
    """The gated recurrent unit. The gates are reset, update and candidate; reset scales U h + c."""

    _gates = 3

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        initializers = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        self._build(hidden_size, input_size, *initializers)

    def _alias(self) -> str:
        return "gru"

    def _fused_mode(self) -> str:
        return "gru"

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> tuple[Any, list[Any]]:
        from_input = self._project(F, "i2h", inputs, i2h_weight, i2h_bias)
        from_state = self._project(F, "h2h", states[0], h2h_weight, h2h_bias)
        output = self._gru_step(F, from_input, from_state, states[0], "tanh")
        return output, [output]
