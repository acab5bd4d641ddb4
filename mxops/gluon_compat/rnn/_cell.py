"""What all symbolic cells share."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mxops.gluon_compat import ndarray, symbol
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol

Steps = Symbol | Sequence[Symbol]  # a whole sequence, or a list of its steps
Weights = Mapping[str, NDArray]


def arranged(length: int, inputs: Steps, layout: str, merge: bool | None) -> Any:
    """As one symbol if `merge` is true, as a list if it is false, and unchanged if it is None."""
    axis = layout.find("T")
    if inputs is None:
        raise AssertionError("unroll needs its inputs: a symbol, or a list with one for each step")
    if isinstance(inputs, Symbol):
        if merge is None or merge:
            return inputs
        if len(inputs) != 1:
            raise AssertionError("expected a symbol with one output; give a group of steps as list(group)")
        return list(symbol.split(inputs, axis=axis, num_outputs=length, squeeze_axis=1))
    if length is not None and len(inputs) != length:
        raise AssertionError(f"expected {length} steps, got {len(inputs)}")
    if merge:
        return symbol.Concat(*(symbol.expand_dims(step, axis=axis) for step in inputs), dim=axis)
    return inputs


class RNNParams:
    """Variables by name. Cells that are given the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """The variable, made with `kwargs` on first use."""
        if (full_name := self._prefix + name) not in self._params:
            self._params[full_name] = symbol.Variable(full_name, **kwargs)
        return self._params[full_name]


class BaseRNNCell:
    """`cell(inputs, states)` adds one step to a graph, and gives its output and the next states."""

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self._own_params = prefix, params is None
        self._params = RNNParams(prefix) if params is None else params
        self._modified = False  # whether a ModifierCell has taken this one over
        self.reset()

    def reset(self) -> None:
        """Numbers steps and states from zero again, for the next graph."""
        self._init_counter = self._counter = -1
        for cell in getattr(self, "_cells", ()):
            cell.reset()

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Any]]:
        raise NotImplementedError(f"{type(self).__name__} cannot run a single step; use unroll")

    @property
    def params(self) -> RNNParams:
        self._own_params = False
        return self._params

    @property
    def state_info(self) -> list[dict[str, Any]]:
        """The shape and layout of each state, with 0 for the batch size."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_info")

    @property
    def state_shape(self) -> list[tuple[int, ...]]:
        return [info["shape"] for info in self.state_info]

    @property
    def _gate_names(self) -> Sequence[str]:
        return ()

    def _check_unmodified(self) -> None:
        if self._modified:
            raise AssertionError("this cell is inside a modifier such as ZoneoutCell; use the modifier")

    def begin_state(self, func: Callable[..., Symbol] = symbol.zeros, **kwargs: Any) -> list[Symbol]:
        """The first states, each from `func(name=..., shape=..., **kwargs)`."""
        self._check_unmodified()
        states = []
        for info in self.state_info:
            self._init_counter += 1
            states.append(
                func(name=f"{self._prefix}begin_state_{self._init_counter}", **kwargs | (info or {}))
            )
        return states

    def _gate_keys(self) -> dict[str, list[str]]:
        """For each array, the names of its gates' parts."""
        stems = itertools.product(("i2h", "h2h") if self._gate_names else (), ("weight", "bias"))
        return {
            f"{self._prefix}{source}_{kind}": [f"{self._prefix}{source}{g}_{kind}" for g in self._gate_names]
            for source, kind in stems
        }

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        """A copy of `args` in which each gate has its own arrays, as fused and plain cells both accept."""
        unpacked = dict(args)
        for whole, parts in self._gate_keys().items():
            array = unpacked.pop(whole)
            rows = len(array) // len(parts)
            unpacked |= {name: array[at * rows : (at + 1) * rows].copy() for at, name in enumerate(parts)}
        return unpacked

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        """The reverse of `unpack_weights`."""
        packed = dict(args)
        for whole, parts in self._gate_keys().items():
            packed[whole] = ndarray.concat(*map(packed.pop, parts), dim=0)
        return packed

    def unroll(
        self,
        length: int,
        inputs: Steps,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Any, list[Any]]:
        """The outputs and the last states. `merge_outputs=None` gives whichever form costs nothing."""
        self.reset()
        return self._unroll(length, inputs, begin_state, layout, merge_outputs)

    def _first_states(self, given: Any) -> Any:
        return self.begin_state() if given is None else given

    def _unroll(self, length: int, inputs: Steps, states: Any, layout: str, merge: bool | None) -> Any:
        steps, states, outputs = arranged(length, inputs, layout, False), self._first_states(states), []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
        return arranged(length, outputs, layout, merge), states

    def _get_activation(self, inputs: Symbol, activation: Any, **kwargs: Any) -> Symbol:
        if isinstance(activation, str):
            return symbol.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs, **kwargs)
