"""What all cells have in common."""

from collections.abc import Callable
from typing import Any

import torch

from mxops.gluon_compat import ndarray, symbol
from mxops.gluon_compat._core.dtypes import dtype_name, torch_dtype
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat.gluon.block import Block, HybridBlock
from mxops.gluon_compat.gluon.nn import LeakyReLU
from mxops.gluon_compat.gluon.rnn import _steps
from mxops.gluon_compat.gluon.rnn._states import with_batch_of
from mxops.gluon_compat.ndarray._numpy_array import as_active

StateInfo = list[dict[str, Any]]


class RecurrentCell(Block):
    """One step of a recurrence: `cell(inputs, states)` gives the output and the next states."""

    # Whether `unroll` means the same for merged inputs as for a list of steps, so that they can stay merged.
    _takes_either_form = False

    def __init__(self, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Starts a new sequence."""
        self._init_counter = self._counter = -1
        for child in self._children.values():
            if hasattr(child, "reset"):
                child.reset()

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The shape and layout of each state."""
        raise NotImplementedError(f"{type(self).__name__} has to define state_info")

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any
    ) -> list[Any]:
        """The first states, each made by `func` from its `state_info` and `kwargs`."""
        self._check_unmodified()
        states = []
        for info in self.state_info(batch_size):
            self._init_counter += 1
            states.append(
                as_active(
                    func(name=f"{self._prefix}begin_state_{self._init_counter}", **(info or {}) | kwargs)
                )
            )
        return states

    def _check_unmodified(self) -> None:
        if self._modified:
            raise AssertionError(f"{self.name} is inside a modifier cell: ask that one for the states")

    def _state_dtype(self) -> dict[str, Any]:
        """The argument that `begin_state` needs if the cell has been cast."""
        dtypes = {torch_dtype(parameter.dtype) for parameter in self.collect_params().values()}
        return {"dtype": dtype_name(*dtypes)} if len(dtypes) == 1 and torch.float32 not in dtypes else {}

    def _start(self, length: int, inputs: Any, begin_state: Any, layout: str) -> Any:
        """Prepares for `unroll`, and gives the first states."""
        self.reset()
        _steps.check_length(inputs, length, layout)
        sample = _steps.first_part(inputs)
        batch_axis = layout.find("N") if _steps.is_merged(inputs) else 0
        is_array = isinstance(sample, ndarray.NDArray)
        if begin_state is None and is_array:
            with sample.context:
                return self.begin_state(
                    func=ndarray.zeros, batch_size=sample.shape[batch_axis], **self._state_dtype()
                )
        if begin_state is None:
            begin_state = self.begin_state(func=symbol.zeros, batch_size=0, **self._state_dtype())
        return begin_state if is_array else with_batch_of(sample, batch_axis, begin_state)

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
        """Runs `length` steps, and gives the outputs and the last states.

        `inputs` is one array in `layout` or a list of steps, and `merge_outputs` chooses between those forms
        for the outputs. With `valid_length`, outputs past a sample's end are 0 and its states stop there.
        """
        states = self._start(length, inputs, begin_state, layout)
        outputs, history = [], []
        for step in _steps.as_steps(inputs, length, layout):
            output, states = self(step, states)
            outputs.append(output)
            if valid_length is not None:
                history.append(states)
        if valid_length is not None:
            states = [_steps.last_valid(kind, valid_length) for kind in zip(*history, strict=True)]
            outputs = _steps.without_padding(outputs, valid_length, layout)
        return _steps.in_form(outputs, length, layout, merge_outputs), states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if activation in ("tanh", "relu", "sigmoid", "softsign"):
            return getattr(F, activation)(inputs, **kwargs)
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        if isinstance(activation, LeakyReLU):
            return F.LeakyReLU(inputs, act_type="leaky", slope=activation._alpha, **kwargs)
        return activation(inputs) if isinstance(activation, Block) else activation(inputs, **kwargs)

    def forward(self, inputs: Any, states: Any) -> Any:
        self._counter += 1
        if isinstance(inputs, symbol.Symbol):
            states = with_batch_of(inputs, 0, states)
        return super().forward(inputs, states)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that defines its step in `hybrid_forward`."""

    def __init__(self, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)
