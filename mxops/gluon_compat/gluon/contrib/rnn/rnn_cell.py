"""Variational dropout, the LSTM cell with a projection, and unrolling to any length."""

from typing import Any

from mxops.gluon_compat import ndarray
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat.gluon.rnn import BidirectionalCell, ModifierCell, RecurrentCell, _steps
from mxops.gluon_compat.gluon.rnn._cell import StateInfo
from mxops.gluon_compat.gluon.rnn._dense_cells import ProjectingCell
from mxops.gluon_compat.gluon.rnn._states import with_batch_of

__all__ = ["LSTMPCell", "VariationalDropoutCell", "dynamic_unroll"]


def _drop_across_time(sequence: Any, rate: float, layout: str) -> Any:
    return (
        _steps.namespace_of(sequence).Dropout(sequence, p=rate, axes=(layout.find("T"),))
        if rate
        else sequence
    )


class VariationalDropoutCell(ModifierCell):
    """Dropout on the inputs, the first state and the outputs, with masks that last until `reset`."""

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        if drop_states and isinstance(base_cell, BidirectionalCell):
            raise AssertionError(
                "drop_states needs single steps: put it on the cells inside the BidirectionalCell"
            )
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states, self.drop_outputs = drop_inputs, drop_states, drop_outputs

    def _alias(self) -> str:
        return "vardrop"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"

    def reset(self) -> None:
        super().reset()
        self.drop_inputs_mask = self.drop_states_mask = self.drop_outputs_mask = None

    def _drop(self, F: Any, data: Any, rate: float, mask_name: str) -> Any:
        if not rate:
            return data
        if getattr(self, mask_name) is None:
            setattr(self, mask_name, F.Dropout(F.ones_like(data), p=rate))
        return data * getattr(self, mask_name)

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, Any]:
        if self.drop_states:
            states = [self._drop(F, states[0], self.drop_states, "drop_states_mask"), *states[1:]]
        output, states = self.base_cell(self._drop(F, inputs, self.drop_inputs, "drop_inputs_mask"), states)
        return self._drop(F, output, self.drop_outputs, "drop_outputs_mask"), states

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
        if self.drop_states:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        states = self._start(length, inputs, begin_state, layout)
        inputs = _drop_across_time(_steps.as_merged(inputs, layout), self.drop_inputs, layout)
        outputs, states = self.base_cell.unroll(length, inputs, states, layout, True, valid_length)
        outputs = _drop_across_time(outputs, self.drop_outputs, layout)
        if valid_length is not None:
            outputs = _steps.without_padding(outputs, valid_length, layout)
        return _steps.in_form(outputs, length, layout, merge_outputs), states


class LSTMPCell(ProjectingCell):
    """An LSTM cell whose output, which is also its first state, is projected to `projection_size`."""

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._hidden_size, self._input_size, self._projection_size = hidden_size, input_size, projection_size
        self._add_parameters(
            i2h_weight=((4 * hidden_size, input_size), i2h_weight_initializer),
            h2h_weight=((4 * hidden_size, projection_size), h2h_weight_initializer),
            h2r_weight=((projection_size, hidden_size), h2r_weight_initializer),
            i2h_bias=((4 * hidden_size,), i2h_bias_initializer),
            h2h_bias=((4 * hidden_size,), h2h_bias_initializer),
        )

    def _alias(self) -> str:
        return "lstmp"

    def __repr__(self) -> str:
        return f"{self._describe()[:-1]} -> {self._projection_size})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        widths = self._projection_size, self._hidden_size
        return [{"shape": (batch_size, width), "__layout__": "NC"} for width in widths]

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        h2r_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> tuple[Any, list[Any]]:
        gates = self._project(F, "i2h", inputs, i2h_weight, i2h_bias)
        gates = gates + self._project(F, "h2h", states[0], h2h_weight, h2h_bias)
        hidden, cell = self._lstm_step(F, gates, states[1], "tanh", "sigmoid", name="hidden")
        name = f"t{self._counter}_out"
        output = F.FullyConnected(
            hidden, h2r_weight, num_hidden=self._projection_size, no_bias=True, name=name
        )
        return output, [output, cell]


def dynamic_unroll(
    cell: RecurrentCell,
    inputs: Any,
    begin_state: Any,
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> tuple[Any, Any]:
    """Like `cell.unroll` with merged outputs, but on `contrib.foreach`, so that a graph fits any length."""
    F, time_axis = _steps.namespace_of(inputs), layout.find("T")
    inputs = _drop_across_time(_steps.as_merged(inputs, layout), drop_inputs, layout)
    if time_axis:
        inputs = F.swapaxes(inputs, 0, time_axis)
    if F is not ndarray:
        begin_state = with_batch_of(inputs, 1, begin_state)

    def padded_step(data: Any, carried: list[Any]) -> tuple[Any, list[Any]]:
        *states, remaining = carried
        output, next_states = cell(data, states)
        is_valid = remaining > 0
        return output, [
            *(F.where(is_valid, *pair) for pair in zip(next_states, states, strict=True)),
            remaining - 1,
        ]

    if valid_length is None:
        outputs, states = F.contrib.foreach(cell, inputs, begin_state)
    else:
        first_states = [begin_state] if _steps.is_merged(begin_state) else begin_state
        outputs, (*states, _) = F.contrib.foreach(padded_step, inputs, [*first_states, valid_length])
        outputs = _steps.without_padding(outputs, valid_length, "TN")
    if time_axis:
        outputs = F.swapaxes(outputs, 0, time_axis)
    return _drop_across_time(outputs, drop_outputs, layout), states
