"""Plain, LSTM and GRU cells. Each recurrence works with either dense or convolutional projections."""

import functools
from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat import symbol
from mxops.gluon_compat.initializer import _GATES, LSTMBias
from mxops.gluon_compat.rnn._cell import BaseRNNCell, RNNParams
from mxops.gluon_compat.symbol import Symbol

Pair = tuple[int, int]
Step = tuple[Symbol, list[Symbol]]

_LEAKY = functools.partial(symbol.LeakyReLU, act_type="leaky", slope=0.2)


class _Projecting(BaseRNNCell):
    """Projects the input and the first state onto all the gates at once."""

    _mode = "rnn_tanh"
    _channel_axis = 1
    _activation: Any = "tanh"

    def _declare(self, num_hidden: int, initializers: Sequence[Any] = (None,) * 4) -> None:
        self._num_hidden = num_hidden
        names = "i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"
        self._iW, self._hW, self._iB, self._hB = (
            self.params.get(name, init=init) for name, init in zip(names, initializers, strict=True)
        )

    @property
    def _gate_names(self) -> Sequence[str]:
        return _GATES[self._mode]

    @property
    def _num_gates(self) -> int:
        return len(self._gate_names)

    def _one_state(self) -> dict[str, Any]:
        return {"shape": (0, self._num_hidden), "__layout__": "NC"}

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [self._one_state() for _ in range(2 if self._mode == "lstm" else 1)]

    def _project(self, inputs: Symbol, states: Sequence[Symbol], name: str) -> tuple[Symbol, Symbol]:
        width = self._num_hidden * self._num_gates
        return (
            symbol.FullyConnected(inputs, self._iW, self._iB, num_hidden=width, name=f"{name}i2h"),
            symbol.FullyConnected(states[0], self._hW, self._hB, num_hidden=width, name=f"{name}h2h"),
        )

    def _next_name(self) -> str:
        self._counter += 1
        return f"{self._prefix}t{self._counter}_"

    def _by_gate(self, gates: Symbol, name: str) -> Symbol:
        return symbol.SliceChannel(gates, num_outputs=self._num_gates, axis=self._channel_axis, name=name)

    def _plain_step(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_name()
        from_input, from_state = self._project(inputs, states, name)
        output = self._get_activation(from_input + from_state, self._activation, name=f"{name}out")
        return output, [output]

    def _lstm_step(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_name()
        from_input, from_state = self._project(inputs, states, name)
        gates = self._by_gate(from_input + from_state, f"{name}slice")
        write, keep, new, read = (
            self._get_activation(gate, self._activation if letter == "c" else "sigmoid", name=name + letter)
            for gate, letter in zip(gates, "ifco", strict=True)
        )
        memory = symbol.elemwise_add(keep * states[1], write * new, name=f"{name}state")
        output = symbol.elemwise_mul(read, self._get_activation(memory, self._activation), name=f"{name}out")
        return output, [output, memory]

    def _gru_step(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_name()
        x, h = self._project(inputs, states, f"{name}_" if isinstance(self, GRUCell) else name)
        x, h = self._by_gate(x, f"{name}_i2h_slice"), self._by_gate(h, f"{name}_h2h_slice")
        reset = self._get_activation(x[0] + h[0], "sigmoid", name=f"{name}_r_act")
        keep = self._get_activation(x[1] + h[1], "sigmoid", name=f"{name}_z_act")
        new = self._get_activation(x[2] + reset * h[2], self._activation, name=f"{name}_h_act")
        output = symbol.elemwise_add((1.0 - keep) * new, keep * states[0], name=f"{name}out")
        return output, [output]


class RNNCell(_Projecting):
    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self._activation = activation
        self._declare(num_hidden)

    __call__ = _Projecting._plain_step


class LSTMCell(_Projecting):
    _mode = "lstm"

    def __init__(
        self,
        num_hidden: int,
        prefix: str = "lstm_",
        params: RNNParams | None = None,
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden, [None, None, LSTMBias(forget_bias=forget_bias), None])

    __call__ = _Projecting._lstm_step


class GRUCell(_Projecting):
    _mode = "gru"

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden)

    __call__ = _Projecting._gru_step


class BaseConvRNNCell(_Projecting):
    """`input_shape` is that of one step, with the batch axis. All states have the same size."""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Pair,
        h2h_dilate: Pair,
        i2h_kernel: Pair,
        i2h_stride: Pair,
        i2h_pad: Pair,
        i2h_dilate: Pair,
        i2h_weight_initializer: Any,
        h2h_weight_initializer: Any,
        i2h_bias_initializer: Any,
        h2h_bias_initializer: Any,
        activation: Any,
        prefix: str = "",
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(prefix, params)
        if not all(size % 2 for size in h2h_kernel):
            raise AssertionError(f"expected odd sizes in h2h_kernel, got {h2h_kernel}")
        same = tuple(step * (size // 2) for size, step in zip(h2h_kernel, h2h_dilate, strict=True))
        self._i2h = {"kernel": i2h_kernel, "stride": i2h_stride, "pad": i2h_pad, "dilate": i2h_dilate}
        self._h2h = {"kernel": h2h_kernel, "stride": (1, 1), "pad": same, "dilate": h2h_dilate}
        self._activation, self._conv_layout, self._channel_axis = (
            activation,
            conv_layout,
            conv_layout.find("C"),
        )
        probe = symbol.Convolution(
            symbol.var("step"), num_filter=num_hidden, layout=conv_layout, name="probe", **self._i2h
        )
        self._state_shape = (0, *probe.infer_shape(step=(1, *input_shape[1:]))[1][0][1:])
        self._declare(
            num_hidden,
            [i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer],
        )

    def _one_state(self) -> dict[str, Any]:
        return {"shape": self._state_shape, "__layout__": self._conv_layout}

    def _conv_forward(self, inputs: Symbol, states: Sequence[Symbol], name: str) -> tuple[Symbol, Symbol]:
        both = {"num_filter": self._num_hidden * self._num_gates, "layout": self._conv_layout}
        return (
            symbol.Convolution(inputs, self._iW, self._iB, name=f"{name}i2h", **self._i2h, **both),
            symbol.Convolution(states[0], self._hW, self._hB, name=f"{name}h2h", **self._h2h, **both),
        )

    _project = _conv_forward


def _constructor(default_prefix: str) -> Any:
    """The convolutional cells differ only in this default."""

    def __init__(
        self: BaseConvRNNCell,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Pair = (3, 3),
        h2h_dilate: Pair = (1, 1),
        i2h_kernel: Pair = (3, 3),
        i2h_stride: Pair = (1, 1),
        i2h_pad: Pair = (1, 1),
        i2h_dilate: Pair = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY,
        prefix: str = default_prefix,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        windows = h2h_kernel, h2h_dilate, i2h_kernel, i2h_stride, i2h_pad, i2h_dilate
        initial = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        BaseConvRNNCell.__init__(
            self, input_shape, num_hidden, *windows, *initial, activation, prefix, params, conv_layout
        )

    return __init__


class ConvRNNCell(BaseConvRNNCell):
    __init__ = _constructor("ConvRNN_")
    __call__ = _Projecting._plain_step


class ConvLSTMCell(BaseConvRNNCell):
    _mode = "lstm"
    __init__ = _constructor("ConvLSTM_")
    __call__ = _Projecting._lstm_step


class ConvGRUCell(BaseConvRNNCell):
    _mode = "gru"
    __init__ = _constructor("ConvGRU_")
    __call__ = _Projecting._gru_step
