"""Cells made of other cells, and dropout between them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mxops.gluon_compat import symbol
from mxops.gluon_compat._core.dtypes import numeric_types
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.rnn._cell import BaseRNNCell, RNNParams, Steps, Weights, arranged
from mxops.gluon_compat.symbol import Symbol


def unpacked(cells: Sequence[BaseRNNCell], args: Weights) -> dict[str, NDArray]:
    return functools.reduce(lambda weights, cell: cell.unpack_weights(weights), cells, dict(args))


def packed(cells: Sequence[BaseRNNCell], args: Weights) -> dict[str, NDArray]:
    return functools.reduce(lambda weights, cell: cell.pack_weights(weights), cells, dict(args))


class _Container(BaseRNNCell):
    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__("", params)
        self._override_cell_params = params is not None
        self._cells: list[BaseRNNCell] = []

    def _adopt(self, cell: BaseRNNCell) -> None:
        if self._override_cell_params:
            if not cell._own_params:
                raise AssertionError("give params either to the container or to its cells, not to both")
            cell.params._params.update(self.params._params)
        self._cells.append(cell)
        self.params._params.update(cell.params._params)

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, **kwargs: Any) -> list[Symbol]:  # type: ignore[override]
        self._check_unmodified()
        return [state for cell in self._cells for state in cell.begin_state(**kwargs)]

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        return unpacked(self._cells, args)

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        return packed(self._cells, args)

    def _with_states(self, states: Sequence[Symbol]) -> Iterator[tuple[BaseRNNCell, Sequence[Symbol]]]:
        start = 0
        for cell in self._cells:
            yield cell, states[start : (start := start + len(cell.state_info))]


class SequentialRNNCell(_Container):
    """A stack of cells. Its states are theirs, in one flat list."""

    def add(self, cell: BaseRNNCell) -> None:
        self._adopt(cell)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Any]]:
        self._counter += 1
        following = []
        for cell, own in self._with_states(states):
            if isinstance(cell, BidirectionalCell):
                raise AssertionError("a stack with a BidirectionalCell cannot run a single step; use unroll")
            inputs, own = cell(inputs, own)
            following += own
        return inputs, following

    def _unroll(self, length: int, inputs: Steps, states: Any, layout: str, merge: bool | None) -> Any:
        last = []
        for left, (cell, own) in enumerate(
            self._with_states(self._first_states(states)), 1 - len(self._cells)
        ):
            inputs, own = cell.unroll(length, inputs, own, layout, None if left else merge)
            last += own
        return inputs, last


class BidirectionalCell(_Container):
    """Joins the outputs of `l_cell`, which reads forwards, and `r_cell`. Its last states are two lists."""

    def __init__(
        self,
        l_cell: BaseRNNCell,
        r_cell: BaseRNNCell,
        params: RNNParams | None = None,
        output_prefix: str = "bi_",
    ) -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._adopt(l_cell)
        self._adopt(r_cell)

    def _unroll(self, length: int, inputs: Steps, states: Any, layout: str, merge: bool | None) -> Any:
        steps = arranged(length, inputs, layout, False)
        (left, left_states), (right, right_states) = self._with_states(self._first_states(states))
        forwards, left_states = left.unroll(length, steps, left_states, layout, merge)
        backwards, right_states = right.unroll(length, steps[::-1], right_states, layout, merge)
        if merge is None:
            merge = isinstance(forwards, Symbol) and isinstance(backwards, Symbol)
        forwards, backwards = (arranged(length, side, layout, merge) for side in (forwards, backwards))
        if merge:
            backwards = symbol.reverse(backwards, axis=layout.find("T"))
            outputs = symbol.Concat(forwards, backwards, dim=2, name=f"{self._output_prefix}out")
        else:
            outputs = [
                symbol.Concat(*pair, dim=1, name=f"{self._output_prefix}t{at}")
                for at, pair in enumerate(zip(forwards, backwards[::-1], strict=True))
            ]
        return outputs, [left_states, right_states]


class DropoutCell(BaseRNNCell):
    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        if not isinstance(dropout, numeric_types):
            raise AssertionError(f"expected a number as dropout, got {dropout!r}")
        self.dropout = dropout

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return []

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Any]]:
        return symbol.Dropout(inputs, p=self.dropout) if self.dropout > 0 else inputs, list(states)

    def _unroll(self, length: int, inputs: Steps, states: Any, layout: str, merge: bool | None) -> Any:
        inputs = arranged(length, inputs, layout, merge)
        if isinstance(inputs, Symbol):
            return self(inputs, [])
        return super()._unroll(length, inputs, states, layout, merge)


class ModifierCell(BaseRNNCell):
    """Changes how `base_cell` steps, and has no weights of its own. The base cell is no longer used alone."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__()
        self.base_cell, base_cell._modified = base_cell, True

    @property
    def params(self) -> RNNParams:
        self._own_params = False
        return self.base_cell.params

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return self.base_cell.state_info

    def _on_base(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.base_cell._modified = False
        try:
            return method(*args, **kwargs)
        finally:
            self.base_cell._modified = True

    def begin_state(self, init_sym: Callable[..., Symbol] = symbol.zeros, **kwargs: Any) -> list[Symbol]:  # type: ignore[override]
        self._check_unmodified()
        maker = "init_sym" if isinstance(self.base_cell, ModifierCell) else "func"
        return self._on_base(self.base_cell.begin_state, **{maker: kwargs.pop("func", init_sym)}, **kwargs)

    def unpack_weights(self, args: Weights) -> dict[str, NDArray]:
        return self.base_cell.unpack_weights(args)

    def pack_weights(self, args: Weights) -> dict[str, NDArray]:
        return self.base_cell.pack_weights(args)


def _sometimes_kept(new: Symbol, old: Symbol | None, chance: float) -> Symbol:
    if not chance:
        return new
    changes = symbol.Dropout(symbol.ones_like(new), p=chance)
    return symbol.where(changes, new, symbol.zeros_like(new) if old is None else old)


class ZoneoutCell(ModifierCell):
    """In training, each output and state keeps its last value with the given probability."""

    def __init__(
        self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        if type(base_cell).__call__ is BaseRNNCell.__call__:
            raise AssertionError(f"zoneout needs single steps, which a {type(base_cell).__name__} cannot run")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output: Symbol | None = None

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Any]]:
        output, following = self.base_cell(inputs, states)
        self.prev_output = output = _sometimes_kept(output, self.prev_output, self.zoneout_outputs)
        pairs = zip(following, states, strict=True)
        return output, [_sometimes_kept(new, old, self.zoneout_states) for new, old in pairs]


def _plus_residual(output: Symbol, inputs: Symbol) -> Symbol:
    return symbol.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> tuple[Symbol, list[Any]]:
        output, following = self.base_cell(inputs, states)
        return _plus_residual(output, inputs), following

    def _unroll(self, length: int, inputs: Steps, states: Any, layout: str, merge: bool | None) -> Any:
        outputs, states = self._on_base(self.base_cell.unroll, length, inputs, states, layout, merge)
        inputs = arranged(length, inputs, layout, isinstance(outputs, Symbol))
        if isinstance(inputs, Symbol):
            return _plus_residual(outputs, inputs), states
        return list(map(_plus_residual, outputs, inputs)), states
