"""Cells made of several cells."""

from collections.abc import Iterator
from typing import Any

from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat.gluon.rnn import _steps
from mxops.gluon_compat.gluon.rnn._cell import HybridRecurrentCell, RecurrentCell, StateInfo


class _Container(RecurrentCell):
    """Its states are those of its cells, in one flat list."""

    def _cells(self) -> list[Any]:
        return list(self._children.values())

    @property
    def _takes_either_form(self) -> bool:  # type: ignore[override]
        return all(getattr(cell, "_takes_either_form", False) for cell in self._cells())

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def begin_state(self, *args: Any, **kwargs: Any) -> list[Any]:
        self._check_unmodified()
        if args:  # by name, since modifier cells take them in another order
            kwargs |= dict(zip(("batch_size", "func")[: len(args)], args, strict=True))
        return [state for cell in self._cells() for state in cell.begin_state(**kwargs)]

    def _share_out(self, states: Any) -> Iterator[tuple[Any, Any]]:
        end = 0
        for cell in self._cells():
            start, end = end, end + len(cell.state_info())
            yield cell, states[start:end]


class _Stack(_Container):
    def add(self, cell: RecurrentCell) -> None:
        """Puts a cell on top."""
        self.register_child(cell)

    def __getitem__(self, i: int) -> Any:
        if str(i) not in self._children:
            raise KeyError(f"there is no cell {i} among these {len(self)}")
        return self._children[str(i)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cells())

    def __len__(self) -> int:
        return len(self._children)

    def __repr__(self) -> str:
        lines = [f"({key}): " + repr(cell).replace("\n", "\n  ") for key, cell in self._children.items()]
        return "\n".join([f"{type(self).__name__}(", "\n".join(lines), ")"])

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        self._counter += 1
        if any(isinstance(cell, BidirectionalCell) for cell in self._cells()):
            raise AssertionError("a stack with a BidirectionalCell cannot take single steps: use unroll")
        next_states = []
        for cell, own_states in self._share_out(states):
            inputs, own_states = cell(inputs, own_states)
            next_states += own_states
        return inputs, next_states

    @switched(mixes_kinds=True)
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        states = self._start(length, inputs, begin_state, layout)
        stays_merged = merge_outputs and valid_length is None and self._takes_either_form
        last_states = []
        for number, (cell, own_states) in enumerate(self._share_out(states), 1):
            inputs, own_states = cell.unroll(
                length,
                inputs=inputs,
                begin_state=own_states,
                layout=layout,
                merge_outputs=merge_outputs if stays_merged or number == len(self) else None,
                valid_length=valid_length,
            )
            last_states += own_states
        return inputs, last_states


class SequentialRNNCell(_Stack):
    """A stack of cells, each of which takes the output of the one before."""


class HybridSequentialRNNCell(_Stack, HybridRecurrentCell):
    """A stack of hybrid cells."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        return self(inputs, states)


class BidirectionalCell(_Container, HybridRecurrentCell):
    """Runs `l_cell` forwards and `r_cell` backwards, and joins their outputs. It can only be unrolled."""

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="", params=None)
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")
        self._output_prefix = output_prefix

    def __call__(self, inputs: Any, states: Any) -> Any:
        raise NotImplementedError("BidirectionalCell needs the whole sequence: use unroll")

    def __repr__(self) -> str:
        return "{}(forward={}, backward={})".format(type(self).__name__, *self._cells())

    @switched(mixes_kinds=True)
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        (ahead, ahead_states), (back, back_states) = self._share_out(
            self._start(length, inputs, begin_state, layout)
        )
        F = _steps.namespace_of(inputs)
        stays_merged = bool(merge_outputs and valid_length is None and self._takes_either_form)
        inputs = _steps.in_form(inputs, length, layout, stays_merged)
        left, ahead_states = ahead.unroll(length, inputs, ahead_states, layout, merge_outputs, valid_length)
        inputs = _steps.backwards(inputs, length, layout, valid_length)
        right, back_states = back.unroll(length, inputs, back_states, layout, stays_merged, valid_length)
        right = _steps.backwards(right, length, layout, valid_length)
        merged = _steps.is_merged(left) if merge_outputs is None else merge_outputs
        left, right = (_steps.in_form(side, length, layout, merged) for side in (left, right))
        if merged:
            outputs = F.concat(left, right, dim=2, name=f"{self._output_prefix}out")
        else:
            pairs = enumerate(zip(left, right, strict=True))
            outputs = [F.concat(*pair, dim=1, name=f"{self._output_prefix}t{step}") for step, pair in pairs]
        if valid_length is not None:
            outputs = _steps.in_form(
                _steps.without_padding(outputs, valid_length, layout), length, layout, merged
            )
        return outputs, [*ahead_states, *back_states]
