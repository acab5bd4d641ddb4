"""Recurrent layers on the fused RNN operator."""

import functools
import re
from collections.abc import Callable
from typing import Any

from mxops.gluon_compat import ndarray, symbol
from mxops.gluon_compat._graph.expression import Expression
from mxops.gluon_compat._operators.classic.recurrent import GATES
from mxops.gluon_compat.gluon.block import HybridBlock
from mxops.gluon_compat.gluon.rnn import rnn_cell
from mxops.gluon_compat.gluon.rnn._cell import StateInfo
from mxops.gluon_compat.gluon.rnn._fused import run_fused
from mxops.gluon_compat.gluon.rnn._states import with_batch_of
from mxops.gluon_compat.ndarray._numpy_array import as_active

__all__ = ["GRU", "LSTM", "RNN"]

_PARAMETER_NAME = re.compile(r"([lr])(\d+)_(\w+)")  # direction, layer and role
_ROLES = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")


class _RNNLayer(HybridBlock):
    """`layer(inputs)` gives the output, and `layer(inputs, states)` also the last states."""

    _projection_size: int | None = None
    _lstm_state_clip_min: float | None = None
    _lstm_state_clip_max: float | None = None
    _lstm_state_clip_nan = False

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        initializers: tuple[Any, ...],
        dtype: Any,
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if layout not in ("TNC", "NTC"):
            raise AssertionError(f"expected the layout 'TNC' or 'NTC', got {layout!r}")
        self._mode, self._gates, self._hidden_size, self._num_layers = (
            mode,
            GATES[mode],
            hidden_size,
            num_layers,
        )
        self._layout, self._dropout, self._dir = layout, dropout, 2 if bidirectional else 1
        self._input_size, self._dtype, self._use_sequence_length = input_size, dtype, use_sequence_length
        self.skip_states: bool | None = None

        rows, width = self._gates * hidden_size, self._projection_size or hidden_size
        for layer in range(num_layers):
            columns = self._dir * width if layer else input_size
            shapes = dict(zip(_ROLES, [(rows, columns), (rows, width), (rows,), (rows,)], strict=True))
            if self._projection_size:
                shapes["h2r_weight"] = (width, hidden_size)
            for direction in "lr"[: self._dir]:
                for (role, shape), init in zip(shapes.items(), initializers, strict=False):
                    name = f"{direction}{layer}_{role}"
                    parameter = self.params.get(
                        name, shape=shape, init=init, allow_deferred_init=True, dtype=dtype
                    )
                    setattr(self, name, parameter)

    @functools.cached_property
    def _flat_order(self) -> list[str]:
        return sorted(
            filter(_PARAMETER_NAME.fullmatch, self._reg_params), key=lambda name: name.endswith("bias")
        )

    def __repr__(self) -> str:
        rows, columns = self._reg_params["l0_i2h_weight"].shape
        parts = [f"{columns or None} -> {rows // self._gates}", self._layout]
        parts += [f"num_layers={self._num_layers}"] * (self._num_layers != 1)
        parts += [f"dropout={self._dropout}"] * (self._dropout != 0)
        parts += ["bidirectional"] * (self._dir == 2)
        return f"{type(self).__name__}({', '.join(parts)})"

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Any]:
        """Files name the parameters as those of the equivalent stack of cells."""
        start = f"{prefix}." if prefix else ""
        spelling = r"_unfused.\2.\1_cell.\3" if self._dir == 2 else r"_unfused.\2.\3"
        found = {}
        for name, parameter in self._reg_params.items():
            match = _PARAMETER_NAME.fullmatch(name)
            found[start + (match.expand(spelling) if match else name)] = parameter
        for name, child in self._children.items():
            found |= child._collect_params_with_prefix(start + name)
        return found

    def _unfuse(self) -> rnn_cell.HybridSequentialRNNCell:
        """That stack of cells, on the same parameters."""
        if (
            self._projection_size
            or self._lstm_state_clip_min is not None
            or self._lstm_state_clip_max is not None
        ):
            raise AssertionError("a layer with a projection or with state clipping has no equivalent cells")
        options = {f"{role}_initializer": self._reg_params[f"l0_{role}"].init for role in _ROLES}
        kind = {"lstm": rnn_cell.LSTMCell, "gru": rnn_cell.GRUCell}.get(self._mode, rnn_cell.RNNCell)
        if kind is rnn_cell.RNNCell:
            options["activation"] = self._mode.removeprefix("rnn_")
        stack = rnn_cell.HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            for layer in range(self._num_layers):
                if layer and self._dropout > 0:
                    stack.add(rnn_cell.DropoutCell(self._dropout))
                options["input_size"] = self._dir * self._hidden_size if layer else self._input_size
                cells = [
                    kind(self._hidden_size, prefix=f"{side}{layer}_", **options) for side in "lr"[: self._dir]
                ]
                stack.add(rnn_cell.BidirectionalCell(*cells) if self._dir == 2 else cells[0])
        return stack

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def _state_shapes(self, batch_size: int) -> list[tuple[int, int, int]]:
        widths = [self._projection_size or self._hidden_size] + [self._hidden_size] * (self._mode == "lstm")
        return [(self._num_layers * self._dir, batch_size, width) for width in widths]

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [
            {"shape": shape, "__layout__": "LNC", "dtype": self._dtype}
            for shape in self._state_shapes(batch_size)
        ]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any
    ) -> list[Any]:
        """The first states, each made by `func` from its `state_info` and `kwargs`."""
        infos = enumerate(self.state_info(batch_size))
        return [as_active(func(name=f"{self.prefix}h0_{index}", **info | kwargs)) for index, info in infos]

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        if self.skip_states is not (states is None):
            if self.skip_states is not None:
                self._clear_cached_op()  # the graph has other outputs
            self.skip_states = states is None
        if states is None and isinstance(inputs, ndarray.NDArray):
            states = self.begin_state(
                inputs.shape[self._layout.find("N")], ctx=inputs.context, dtype=inputs.dtype
            )
        elif states is None:
            states = self.begin_state(0, func=symbol.zeros)
        elif isinstance(states, Expression):
            states = [states]
        if self._use_sequence_length:
            return super().__call__(inputs, states, sequence_length)
        if sequence_length is not None:
            raise ValueError(
                f"{self.name} takes a sequence_length only if it is made with use_sequence_length=True"
            )
        return super().__call__(inputs, states)

    def hybrid_forward(  # type: ignore[override]
        self, F: Any, inputs: Any, states: Any, sequence_length: Any = None, **weights: Any
    ) -> Any:
        batch_axis = self._layout.find("N")
        if F is ndarray:
            for state, shape in zip(states, self._state_shapes(inputs.shape[batch_axis]), strict=False):
                if state.shape != shape:
                    raise ValueError(f"{self.name}: expected a state of shape {shape}, got {state.shape}")
        else:
            states = with_batch_of(inputs, batch_axis, states)
        output, states = run_fused(
            F,
            inputs if batch_axis else F.swapaxes(inputs, dim1=0, dim2=1),
            [weights[name] for name in self._flat_order],
            states,
            sequence_length,
            mode=self._mode,
            state_size=self._hidden_size,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            p=self._dropout,
            projection_size=self._projection_size,
            lstm_state_clip_min=self._lstm_state_clip_min,
            lstm_state_clip_max=self._lstm_state_clip_max,
            lstm_state_clip_nan=self._lstm_state_clip_nan,
            use_sequence_length=self._use_sequence_length,
        )
        if not batch_axis:
            output = F.swapaxes(output, dim1=0, dim2=1)
        return output if self.skip_states else (output, states)


class RNN(_RNNLayer):
    """Layers of h' = activation(W x + b + U h + c), where the activation is 'relu' or 'tanh'."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise KeyError(f"expected the activation 'relu' or 'tanh', got {activation!r}")
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        mode = f"rnn_{activation}"
        super().__init__(
            mode, hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, dtype, **kwargs
        )


class LSTM(_RNNLayer):
    """Layers of long short-term memory, with the states h and c. A projection makes h narrower than c."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        self._projection_size = projection_size or None
        self._lstm_state_clip_min, self._lstm_state_clip_max = state_clip_min, state_clip_max
        self._lstm_state_clip_nan = state_clip_nan
        inits = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
            h2r_weight_initializer,
        )
        super().__init__(
            "lstm",
            hidden_size,
            num_layers,
            layout,
            dropout,
            bidirectional,
            input_size,
            inits,
            dtype,
            **kwargs,
        )


class GRU(_RNNLayer):
    """Layers of gated recurrent units."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(
            "gru", hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, dtype, **kwargs
        )
