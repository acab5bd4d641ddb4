"""Cells without weights of their own."""

from collections.abc import Callable
from typing import Any

from mxops.gluon_compat import symbol
from mxops.gluon_compat._core.dtypes import numeric_types
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat.gluon.rnn import _steps
from mxops.gluon_compat.gluon.rnn._cell import HybridRecurrentCell, RecurrentCell, StateInfo
from mxops.gluon_compat.gluon.rnn._containers import BidirectionalCell


class DropoutCell(HybridRecurrentCell):
    """Dropout on the input, with one mask along `axes`."""

    def __init__(
        self, rate: float, axes: tuple[int, ...] = (), prefix: str | None = None, params: Any = None
    ) -> None:
        super().__init__(prefix, params)
        if not isinstance(rate, numeric_types):
            raise AssertionError(f"expected a number as the rate, got {rate!r}")
        self._rate, self._axes = rate, axes

    @property
    def _takes_either_form(self) -> bool:  # type: ignore[override]
        return not self._axes

    def _alias(self) -> str:
        return "dropout"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, Any]:
        if self._rate > 0:
            inputs = F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd")
        return inputs, states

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
        states = self._start(length, inputs, begin_state, layout)
        inputs = _steps.in_form(inputs, length, layout, merge_outputs)
        if _steps.is_merged(inputs):
            return self.hybrid_forward(_steps.namespace_of(inputs), inputs, states)
        return super().unroll(length, inputs, states, layout, merge_outputs)


class ModifierCell(HybridRecurrentCell):
    """Wraps `base_cell`, whose parameters and states it takes over."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        if base_cell._modified:
            raise AssertionError(f"{base_cell.name} is already inside a modifier cell")
        base_cell._modified = True
        super().__init__(prefix=base_cell.prefix + self._alias(), params=None)
        self.base_cell = base_cell

    @property
    def params(self) -> Any:
        return self.base_cell.params if "base_cell" in vars(self) else self._params

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return self.base_cell.state_info(batch_size)

    def begin_state(self, func: Callable[..., Any] = symbol.zeros, **kwargs: Any) -> list[Any]:  # type: ignore[override]
        """Unlike other cells, it makes symbols unless `func` says otherwise."""
        self._check_unmodified()
        self.base_cell._modified = False
        try:
            return self.base_cell.begin_state(func=func, **kwargs)
        finally:
            self.base_cell._modified = True

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} has to define hybrid_forward")


class ZoneoutCell(ModifierCell):
    """In training, each value of the output and the states stays as it was with some probability."""

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        if isinstance(base_cell, BidirectionalCell):
            raise AssertionError(
                "zoneout needs single steps: put it on the cells inside the BidirectionalCell"
            )
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def _alias(self) -> str:
        return "zoneout"

    def __repr__(self) -> str:
        rates = f"p_out={self.zoneout_outputs}, p_state={self.zoneout_states}"
        return f"{type(self).__name__}({rates}, {self.base_cell})"

    def reset(self) -> None:
        super().reset()
        self._prev_output = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, Any]:
        def mix(new: Any, old: Any, rate: float) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old)

        output, next_states = self.base_cell(inputs, states)
        if self.zoneout_outputs:
            previous = F.zeros_like(output) if self._prev_output is None else self._prev_output
            output = mix(output, previous, self.zoneout_outputs)
        if self.zoneout_states:
            next_states = [mix(*pair, self.zoneout_states) for pair in zip(next_states, states, strict=True)]
        self._prev_output = output
        return output, next_states


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    @property
    def _takes_either_form(self) -> bool:  # type: ignore[override]
        return self.base_cell._takes_either_form

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, Any]:
        output, states = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs, name=f"t{self._counter}_fwd"), states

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
        self.reset()
        self.base_cell._modified = False
        try:
            outputs, states = self.base_cell.unroll(
                length, inputs, begin_state, layout, merge_outputs, valid_length
            )
        finally:
            self.base_cell._modified = True
        if valid_length is not None:
            inputs = _steps.without_padding(inputs, valid_length, layout)
        F, merged = _steps.namespace_of(inputs), _steps.is_merged(outputs)
        inputs = _steps.in_form(inputs, length, layout, merged)
        return F.elemwise_add(outputs, inputs) if merged else list(
            map(F.elemwise_add, outputs, inputs)
        ), states
