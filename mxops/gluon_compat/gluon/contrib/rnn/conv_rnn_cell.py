"""Recurrent cells whose projections are convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

from mxops.gluon_compat._core.dtypes import numeric_types
from mxops.gluon_compat.gluon.rnn._cell import StateInfo
from mxops.gluon_compat.gluon.rnn._dense_cells import ProjectingCell

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
]

_Sizes = int | tuple[int, ...]


class _ConvCell(ProjectingCell):
    """`input_shape` is that of one sample at one step. The state keeps the size that `i2h_kernel` leaves."""

    _conv_layout: str
    _activation: Any
    _num_gates: int
    _state_count = 1

    def _build(
        self,
        input_shape: tuple[int, ...],
        hidden_channels: int,
        windows: Sequence[tuple[int, ...]],
        *inits: Any,
    ) -> None:
        self._input_shape, self._hidden_channels = input_shape, hidden_channels
        self._channel_axis = self._conv_layout.find("C")
        self._i2h_kernel, self._h2h_kernel, self._i2h_pad, self._i2h_dilate, self._h2h_dilate = windows
        if not all(size % 2 for size in self._h2h_kernel):
            raise AssertionError(f"expected odd sizes in h2h_kernel, got {self._h2h_kernel}")
        self._h2h_pad = tuple(
            gap * (size // 2) for size, gap in zip(self._h2h_kernel, self._h2h_dilate, strict=True)
        )

        sizes = list(input_shape)
        in_channels = sizes.pop(self._channel_axis - 1)
        axes = zip(sizes, self._i2h_kernel, self._i2h_pad, self._i2h_dilate, strict=False)
        sizes = [size and size + 2 * pad - gap * (kernel - 1) for size, kernel, pad, gap in axes]
        self._state_shape = self._with_channels(hidden_channels, tuple(sizes))
        filters = self._num_gates * hidden_channels
        self._add_parameters(
            i2h_weight=((filters, *self._with_channels(in_channels, self._i2h_kernel)), inits[0]),
            h2h_weight=((filters, *self._with_channels(hidden_channels, self._h2h_kernel)), inits[1]),
            i2h_bias=((filters,), inits[2]),
            h2h_bias=((filters,), inits[3]),
        )

    def _with_channels(self, channels: int, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return (channels, *sizes) if self._channel_axis == 1 else (*sizes, channels)

    def __repr__(self) -> str:
        return self._describe(self._activation, self._conv_layout, input_axis=self._channel_axis)

    def state_info(self, batch_size: int = 0) -> StateInfo:
        shape = (batch_size, *self._state_shape)
        return [{"shape": shape, "__layout__": self._conv_layout} for _ in range(self._state_count)]

    def _project(self, F: Any, source: str, data: Any, weight: Any, bias: Any) -> Any:
        window = {key: getattr(self, f"_{source}_{key}") for key in ("kernel", "pad", "dilate")}
        filters, name = self._num_gates * self._hidden_channels, f"t{self._counter}_{source}"
        return F.Convolution(
            data, weight, bias, num_filter=filters, layout=self._conv_layout, name=name, **window
        )

    def _next_states(self, F: Any, from_input: Any, from_state: Any, states: Any) -> list[Any]:
        raise NotImplementedError

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> tuple[Any, list[Any]]:
        from_input = self._project(F, "i2h", inputs, i2h_weight, i2h_bias)
        states = self._next_states(
            F, from_input, self._project(F, "h2h", states[0], h2h_weight, h2h_bias), states
        )
        return states[0], states


class _ConvRNNCell(_ConvCell):
    _num_gates = 1

    def _alias(self) -> str:
        return "conv_rnn"

    def _next_states(self, F: Any, from_input: Any, from_state: Any, states: Any) -> list[Any]:
        return [
            self._get_activation(F, from_input + from_state, self._activation, name=f"t{self._counter}_out")
        ]


class _ConvLSTMCell(_ConvCell):
    _num_gates, _state_count = 4, 2

    def _alias(self) -> str:
        return "conv_lstm"

    def _next_states(self, F: Any, from_input: Any, from_state: Any, states: Any) -> list[Any]:
        gates = from_input + from_state
        return list(self._lstm_step(F, gates, states[1], self._activation, "sigmoid", self._channel_axis))


class _ConvGRUCell(_ConvCell):
    _num_gates = 3

    def _alias(self) -> str:
        return "conv_gru"

    def _next_states(self, F: Any, from_input: Any, from_state: Any, states: Any) -> list[Any]:
        return [self._gru_step(F, from_input, from_state, states[0], self._activation, self._channel_axis)]


def _for_each_axis(sizes: Any, rank: int) -> tuple[int, ...]:
    sizes = (sizes,) * rank if isinstance(sizes, numeric_types) else tuple(sizes)
    if len(sizes) != rank:
        raise AssertionError(f"expected one or {rank} numbers in each kernel, pad and dilation, got {sizes}")
    return sizes


def _constructor(layout: str) -> Callable[..., None]:
    """An `__init__` with the defaults for this layout."""
    rank = len(layout) - 2
    zeros, ones = (0,) * rank, (1,) * rank

    def __init__(
        self: _ConvCell,
        input_shape: tuple[int, ...],
        hidden_channels: int,
        i2h_kernel: _Sizes,
        h2h_kernel: _Sizes,
        i2h_pad: _Sizes = zeros,
        i2h_dilate: _Sizes = ones,
        h2h_dilate: _Sizes = ones,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str = layout,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        ProjectingCell.__init__(self, prefix=prefix, params=params)
        self._conv_layout, self._activation = conv_layout, activation
        windows = [
            _for_each_axis(sizes, rank) for sizes in (i2h_kernel, h2h_kernel, i2h_pad, i2h_dilate, h2h_dilate)
        ]
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        self._build(input_shape, hidden_channels, windows, *inits)

    return __init__


class Conv1DRNNCell(_ConvRNNCell):
    __init__ = _constructor("NCW")


class Conv2DRNNCell(_ConvRNNCell):
    __init__ = _constructor("NCHW")


class Conv3DRNNCell(_ConvRNNCell):
    __init__ = _constructor("NCDHW")


class Conv1DLSTMCell(_ConvLSTMCell):
    __init__ = _constructor("NCW")


class Conv2DLSTMCell(_ConvLSTMCell):
    __init__ = _constructor("NCHW")


class Conv3DLSTMCell(_ConvLSTMCell):
    __init__ = _constructor("NCDHW")


class Conv1DGRUCell(_ConvGRUCell):
    __init__ = _constructor("NCW")


class Conv2DGRUCell(_ConvGRUCell):
    __init__ = _constructor("NCHW")


class Conv3DGRUCell(_ConvGRUCell):
    __init__ = _constructor("NCDHW")
