"""Keeps an optimizer's state for each weight."""

from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.optimizer import _states
from mxops.gluon_compat.optimizer._base import Index, Optimizer
from mxops.gluon_compat.optimizer._ruled import RuledOptimizer


class Updater:
    """`updater(index, grad, weight)` updates one weight in place, or several if it is given lists."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self.states_synced: dict[Index, bool] = {}  # false until a loaded state is on its weight's context
        self.aggregate_updates = optimizer.aggregate_num > 0

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if not isinstance(index, list | tuple):
            index, grad, weight = [index], [grad], [weight]
        indices = [one.decode() if type(one) is bytes else one for one in index]
        self._update(indices, grad, weight, self.optimizer.aggregate_num)

    def _update(
        self, indices: Sequence[Index], grads: Sequence[NDArray], weights: Sequence[NDArray], at_once: int
    ) -> None:
        """`at_once` is how many weights an optimizer that takes lists is to see in one call."""
        if not indices:
            return
        optimizer, synced = self.optimizer, self.states_synced
        if weights[0]._is_numpy and not getattr(optimizer, "allow_np_array", False):
            grads, weights = ([array.as_nd_ndarray() for array in arrays] for arrays in (grads, weights))
        optimizer._set_current_context(weights[0].context.device_id)
        for index, weight in zip(indices, weights, strict=True):
            if index not in self.states:
                self.states[index] = optimizer.create_state_multi_precision(index, weight)
                synced[index] = True
            elif not synced.get(index):
                self.states[index] = self.sync_state_context(self.states[index], weight.context)
                synced[index] = True
        states = [self.states[index] for index in indices]
        if isinstance(optimizer, RuledOptimizer) and optimizer._update_together(
            indices, weights, grads, states
        ):
            return
        updates = list(zip(indices, weights, grads, states, strict=True))
        if not (self.aggregate_updates and optimizer.aggregate_num > 0):
            for update in updates:
                optimizer.update_multi_precision(*update)
            return
        for dtype in dict.fromkeys(weight.dtype for weight in weights):
            alike = [update for update in updates if update[1].dtype == dtype]
            for first in range(0, len(alike), at_once):
                optimizer.update_multi_precision(
                    *map(list, zip(*alike[first : first + at_once], strict=True))
                )

    def sync_state_context(self, state: Any, context: Context) -> Any:
        if isinstance(state, tuple | list):
            moved = [self.sync_state_context(part, context) for part in state]
            return tuple(moved) if isinstance(state, tuple) else moved
        return state.as_in_context(context) if isinstance(state, NDArray) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """A pickle that MXNet can read too."""
        return _states.dumps((self.states, self.optimizer) if dump_optimizer else self.states)

    def set_states(self, states: bytes) -> None:
        """From `get_states`. If those hold an optimizer, it replaces this one."""
        self._restore(states, "the optimizer states")

    def _restore(self, content: bytes, source: str) -> None:
        self.states, optimizer = _states.loads(content, source)
        self.states_synced = dict.fromkeys(self.states, False)
        if optimizer is not None:
            self.optimizer = optimizer


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)
