"""The base of the built-in optimizers, which update many weights in a few calls."""

import functools
import os
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from mxops.gluon_compat._arrays.row_updates import all_rows, update_rows
from mxops.gluon_compat._core.dtypes import torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.classic._update_rules import Rule, run
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray.sparse import zeros
from mxops.gluon_compat.optimizer._base import Index, Optimizer

Step = tuple[Rule, dict[str, Any]]

# A subclass that replaces one of these expects MXNet's calls to it, one weight or a few at a time.
_HOOKS = frozenset(
    ["_get_lr", "_get_lrs", "_get_wd", "_update_count", "_update_impl", "update", "update_multi_precision"]
)


@functools.cache
def _has_hooks(cls: type) -> bool:
    own = (RuledOptimizer, MasterAware, Optimizer)
    return any(not _HOOKS.isdisjoint(vars(base)) for base in cls.__mro__ if base not in own)


def aggregation_size(default: int) -> int:
    return int(os.environ.get("MXNET_OPTIMIZER_AGGREGATION_SIZE", default))


def zeros_like(weight: NDArray, stype: str = "default", dtype: Any = None, shape: Any = None) -> NDArray:
    shape, dtype, ctx = shape or weight.shape, dtype or weight.dtype, weight.context
    if stype == "default":
        return wrap(torch.zeros(shape, dtype=torch_dtype(dtype), device=ctx._device), ctx)
    return zeros(stype, shape, ctx, dtype)


def at_least_float32(weight: NDArray) -> str:
    return "float64" if torch_dtype(weight.dtype) is torch.float64 else "float32"


def _arrays_in(state: Any) -> Sequence[NDArray]:
    if state is None:
        return ()
    return (state,) if isinstance(state, NDArray) else [array for array in state if array is not None]


def _memory(array: NDArray, copies: list[tuple[NDArray, NDArray]]) -> Tensor:
    """What to update in place. For CSR that is a dense copy, which joins those that are written back."""
    if array.stype != "csr":
        return all_rows(array)
    copies.append((array, array.tostype("default")))
    return all_rows(copies[-1][1])


def _run_for_one(rule: Rule, settings: dict[str, Any], *tensors: Tensor) -> None:
    run(rule, [[tensor] for tensor in tensors], settings)


class RuledOptimizer(Optimizer):
    """A subclass gives `create_state` and `_step`."""

    # False if `_step` or `_adapt` must see the weights one at a time.
    _groups_weights: ClassVar[bool] = True
    # Whether a multi-precision state is (state, master), and not (master, state).
    _master_last: ClassVar[bool] = False
    # Whether `create_state` gives two arrays, which could be taken for a master and a state.
    _state_is_pair: ClassVar[bool] = False

    def _step(self, lr: float, wd: float, t: int) -> Step:
        """The rule and its settings for the t-th update of a weight."""
        raise NotImplementedError

    def _adapt(self, index: Index, weight: NDArray, grad: NDArray, lr: float, wd: float) -> float:
        """The learning rate of one weight, if `_groups_weights` is false."""
        return lr

    def _is_lazy(self, weight: NDArray, has_master: bool, wd: float) -> bool:
        """Whether rows that a row-sparse gradient does not store are left alone."""
        return False

    def _settings(self, **settings: Any) -> dict[str, Any]:
        clip = float(self.clip_gradient or -1)
        return {"rescale_grad": float(self.rescale_grad), "clip_gradient": clip, **settings}

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._update_impl(index, weight, grad, state)

    def _update_impl(
        self, indices: Any, weights: Any, grads: Any, states: Any, multi_precision: bool = False
    ) -> None:
        if not isinstance(indices, list | tuple):
            indices, weights, grads, states = [indices], [weights], [grads], [states]
        if not all(isinstance(array, NDArray) for array in (*weights, *grads)):
            raise AssertionError("expected the weight and the gradient to be NDArrays")
        lrs, wds = self._count_and_rate(indices)
        self._apply(indices, weights, grads, states, lrs, wds, multi_precision)

    def _count_and_rate(self, indices: Sequence[Index]) -> tuple[list[float], list[float]]:
        """Counts an update, and gives the rates and decays, through the methods that MXNet would call."""
        lrs, wds = [], []
        for index in indices:
            self._update_count(index)
            lrs.append(self._get_lr(index))
            wds.append(self._get_wd(index))
        return lrs, wds

    def _count_and_rate_all(self, indices: Sequence[Index]) -> tuple[list[float], list[float]]:
        self._update_count(indices)
        return self._get_lrs(indices), self._get_wds(indices)

    def _is_plain(self) -> bool:
        cls: type = type(self)
        return self._groups_weights and not _has_hooks(cls) and _HOOKS.isdisjoint(vars(self))

    def _last_settings(self, indices: Sequence[Index]) -> object:
        """What decided the last update of these weights, beside the arrays. None if that is not known."""
        if not self._is_plain():
            return None
        plain = {
            name: value
            for name, value in sorted(vars(self).items())
            if name != "lr_scheduler" and not isinstance(value, dict | tuple)
        }
        counts = [self._index_update_count.get(index) for index in indices]
        return type(self).__name__, plain, counts, self._get_lrs(indices), self._get_wds(indices)

    def _update_together(
        self,
        indices: Sequence[Index],
        weights: Sequence[NDArray],
        grads: Sequence[NDArray],
        states: list[Any],
    ) -> bool:
        """Updates all the weights, if that gives what updating them in turn would."""
        if not self._is_plain():
            return False
        if self.lr_scheduler is not None:
            counts = [self._index_update_count.get(index, self.begin_num_update) for index in indices]
            if counts[0] < max(counts):  # the schedule may advance between two of them
                return False
        lrs, wds = self._count_and_rate_all(indices)
        self._apply(indices, weights, grads, states, lrs, wds, self.multi_precision)
        return True

    def _split_master(self, index: Index, state: Any) -> tuple[NDArray, Any]:
        if isinstance(state, tuple | list) and len(state) == 2:
            master, inner = reversed(state) if self._master_last else state
            if isinstance(master, NDArray) and not (self._state_is_pair and isinstance(inner, NDArray)):
                return master, inner
        raise MXNetError(
            f"the state of weight {index!r} has no float32 copy: it predates the cast to a half type"
        )

    def _apply(
        self,
        indices: Sequence[Index],
        weights: Sequence[NDArray],
        grads: Sequence[NDArray],
        states: Sequence[Any],
        lrs: Sequence[float],
        wds: Sequence[float],
        multi_precision: bool,
    ) -> None:
        counts, adapts = self._index_update_count, not self._groups_weights
        groups: dict[tuple, list[list[Tensor]]] = {}
        copies: list[tuple[NDArray, NDArray]] = []
        for index, weight, grad, state, lr, wd in zip(indices, weights, grads, states, lrs, wds, strict=True):
            if adapts:
                lr = self._adapt(index, weight, grad, lr, wd)
            if has_master := multi_precision and self._wants_master(weight):
                master, state = self._split_master(index, state)
                copies.append((weight, master))
                weight = master
            tensor = _memory(weight, copies)
            held = () if state is None else [_memory(array, copies) for array in _arrays_in(state)]
            if grad.stype == "row_sparse" and self._is_lazy(weight, has_master, wd):
                step = self._step(float(lr), float(wd), counts[index])
                update_rows(functools.partial(_run_for_one, *step), tensor, grad, held)
            else:
                key = lr, wd, counts[index], tensor.dtype, len(held)
                groups.setdefault(key, []).append([tensor, grad._tensor, *held])
        for (lr, wd, t, _, _), members in groups.items():
            rule, settings = self._step(float(lr), float(wd), t)
            run(rule, list(map(list, zip(*members, strict=True))), settings)
        for weight, master in copies:
            if weight.stype == "csr":
                master.astype(weight.dtype, copy=False).copyto(weight)
            else:
                all_rows(weight).copy_(all_rows(master))


class MasterAware(RuledOptimizer):
    """Those whose `update_multi_precision` does not go through `update`, as in MXNet."""

    _master_last = True

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        state = super().create_state_multi_precision(index, weight)
        return state[::-1] if self._master_last and self._wants_master(weight) else state

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        first = weight[0] if isinstance(index, list | tuple) else weight
        self._update_impl(index, weight, grad, state, multi_precision=self._wants_master(first))
