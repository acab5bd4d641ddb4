"""The store of one process."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import mxops
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.nesting import leaves_of
from mxops.gluon_compat.kvstore._rows import from_rows, select_rows, sum_rows
from mxops.gluon_compat.kvstore.base import KVStoreBase
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.optimizer import _states as states
from mxops.gluon_compat.optimizer._base import Optimizer
from mxops.gluon_compat.optimizer._updater import Updater

__all__ = ["KVStore"]

Key = int | str
ByKey = Mapping[Any, Sequence[NDArray]]
Update = tuple[Any, Sequence[Any], Sequence[NDArray]]  # an updater, and the indices and weights that it had


def _pairs(key: Any, value: Any) -> list[tuple[Key, NDArray]]:
    """From a key with an array or a list of them, or from a list of keys with a list of those."""
    if isinstance(key, list | tuple):
        if len(key) != len(value):
            raise AssertionError(f"expected a value for each of {len(key)} keys, got {len(value)}")
        pairs = [pair for one in zip(key, value, strict=True) for pair in _pairs(*one)]
        if len({isinstance(one, str) for one, _ in pairs}) > 1:
            raise AssertionError(f"expected keys that are all integers or all strings, got {key}")
        return pairs
    if not isinstance(key, int | np.integer | str):
        raise AssertionError(f"expected an integer or a string as a key, got {key!r}")
    arrays = [value] if isinstance(value, NDArray) else list(value)
    if not all(isinstance(array, NDArray) for array in arrays):
        raise AssertionError(f"expected NDArrays for the key {key!r}")
    return [(key if isinstance(key, str) else int(key), array) for array in arrays]


def _by_key(key: Any, value: Any) -> ByKey:
    grouped: dict[Key, list[NDArray]] = {}
    for one, array in _pairs(key, value):
        grouped.setdefault(one, []).append(array)
    return grouped if any(isinstance(one, str) for one in grouped) else dict(sorted(grouped.items()))


def _copy(source: NDArray, target: NDArray) -> None:
    if source.stype == target.stype == "default":
        target._tensor.copy_(source._tensor)
    else:
        source.copyto(target)


class KVStore(KVStoreBase):
    """Arrays by key. `push` sums what it is given, and stores the sum or hands it to the updater.

    Everything happens at once, so `priority` has nothing to order.
    """

    def __init__(self, handle: str) -> None:
        """`create` makes stores. The handle is the type's name."""
        self._name = handle
        self._values: dict[Key, NDArray] = {}
        self._updater: Any = None
        self._threshold: float | None = None
        self._residuals: dict[tuple[Key, int], Tensor] = {}

    @property
    def type(self) -> str:
        return self._name

    @property
    def rank(self) -> int:
        return 0

    @property
    def num_workers(self) -> int:
        return 1

    def is_capable(self: Any = None, capability: Any = None) -> bool:
        """It may be called on the class, as the base class's static method is."""
        capability = str(self if capability is None else capability)
        if capability.lower() != KVStoreBase.OPTIMIZER:
            raise ValueError(f"expected the capability '{KVStoreBase.OPTIMIZER}', got {capability!r}")
        return True

    def init(self, key: Any, value: Any) -> None:
        """Enters a copy of each value under a new key."""
        for one, array in _pairs(key, value):
            if one in self._values:
                raise MXNetError(f"the key {one!r} is already in the store")
            if self._values and isinstance(one, str) != isinstance(next(iter(self._values)), str):
                raise MXNetError(f"a store's keys are all integers or all strings, so {one!r} does not fit")
            self._values[one] = self._first_value(one, array)

    def _forget(self, key: Key) -> None:
        del self._values[key]

    def _first_value(self, key: Key, array: NDArray) -> NDArray:
        if array.stype == "default":
            return wrap(array._tensor.clone(), array.context)
        return array.copyto(array.context)

    def _stored(self, key: Key, arrays: Sequence[NDArray]) -> NDArray:
        if key not in self._values:
            raise MXNetError(f"the key {key!r} is not in the store; init it first")
        stored = self._values[key]
        for array in arrays:
            if array.shape != stored.shape:
                raise MXNetError(f"expected the shape {stored.shape} for the key {key!r}, got {array.shape}")
        return stored

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        self._push(_by_key(key, value))

    def _push(self, pushed: ByKey) -> None:
        stored = [self._stored(key, arrays) for key, arrays in pushed.items()]
        for key, arrays in pushed.items():
            if len({(array.stype, array.dtype) for array in arrays}) > 1:
                raise MXNetError(f"expected arrays of one dtype and storage type for the key {key!r}")
        totals = self._totals(pushed)
        if self._updater is None:
            self._values.update(zip(pushed, totals, strict=True))
            return
        for place, (key, total) in enumerate(zip(pushed, totals, strict=True)):
            if stored[place].context != total.context:
                stored[place] = self._values[key] = stored[place].as_in_context(total.context)
        if type(self._updater) is Updater:
            self._updater._update(list(pushed), totals, stored, at_once=1)
        else:
            for key, total, value in zip(pushed, totals, stored, strict=True):
                self._updater(key.encode() if isinstance(key, str) else key, total, value)
        self._reconcile([(self._updater, list(pushed), stored)])

    def _reconcile(self, updates: Sequence[Update], edited: Sequence[NDArray] = ()) -> None:
        """After an update, given for each context, leaves all workers with the same weights and states.

        `edited` are gradients that the program may have changed since they were summed.
        """

    def _note_new_weights(self) -> None:
        """Tells `_reconcile` that the program has set weights, perhaps on this worker alone."""

    def _on_any_worker(self, flags: list[bool], like: NDArray) -> list[bool]:
        return flags

    def _totals(self, pushed: ByKey) -> list[NDArray]:
        return [self._sum(key, arrays, self._threshold) for key, arrays in pushed.items()]

    def _sum(self, key: Key, arrays: Sequence[NDArray], threshold: float | None) -> NDArray:
        """In new memory, on the context of the stored value."""
        first, ctx = arrays[0], self._values[key].context
        if first.stype == "row_sparse":
            if self._threshold is not None:
                raise MXNetError(f"the key {key!r} has a row_sparse gradient, which cannot be compressed")
            return from_rows(sum_rows([array._parts() for array in arrays], ctx._device), first, ctx)
        if first.stype != "default":
            raise MXNetError(f"expected dense or row_sparse arrays for the key {key!r}, got {first.stype}")
        tensors = [array._tensor for array in arrays]
        if threshold is not None:
            tensors = [self._compress((key, place), t, threshold) for place, t in enumerate(tensors)]
        return wrap(self._add(tensors, ctx._device), ctx)

    def _add(self, tensors: list[Tensor], device: torch.device) -> Tensor:
        if len(tensors) == 1:
            return tensors[0].to(device, copy=True)
        total = tensors[0].to(device) + tensors[1].to(device)
        for tensor in tensors[2:]:
            total += tensor.to(device)
        return total

    def _compress(self, sender: tuple[Key, int], grad: Tensor, threshold: float) -> Tensor:
        """What arrives of a gradient. The rest waits in the sender's residual."""
        if not grad.is_floating_point():
            raise MXNetError(f"the key {sender[0]!r} holds integers, which cannot be compressed")
        grad, device = grad.cpu(), self._values[sender[0]].context._device
        residual = self._residuals[sender].to(grad) if sender in self._residuals else torch.zeros_like(grad)
        self._residuals[sender] = residual
        packed = mxops.quantize_2bit(grad, residual, threshold)
        return mxops.dequantize_2bit(packed, grad.numel(), threshold).to(device, grad.dtype).view(grad.shape)

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copies values into `out`. Sparse arrays there are skipped unless `ignore_sparse` is false."""
        if out is None:
            raise AssertionError("pull needs out, the arrays to copy into")
        self._pull(_by_key(key, out), ignore_sparse)

    def _pull(self, outs: ByKey, ignore_sparse: bool) -> None:
        for key, arrays in outs.items():
            stored = self._stored(key, arrays)
            for array in arrays:
                if array.stype == "default" or not ignore_sparse:
                    _copy(stored, array)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        self.push(key, value, priority)
        self.pull(key, value if out is None else out, priority)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        self.init(key, value)
        self.pull(key, out, priority)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Gives each array in `out` just the rows in its `row_ids`, or in the one array of them."""
        if out is None or row_ids is None:
            raise AssertionError("row_sparse_pull needs both out and row_ids")
        row_ids = [row_ids] if isinstance(row_ids, NDArray) else row_ids
        if not isinstance(row_ids, list):
            raise AssertionError(f"expected an NDArray or a list as row_ids, got {type(row_ids).__name__}")
        pairs = _pairs(key, out)
        row_ids = leaves_of(row_ids)
        row_ids = row_ids * len(pairs) if len(row_ids) == 1 else row_ids
        if len(row_ids) != len(pairs):
            raise AssertionError(f"expected row_ids for each of {len(pairs)} arrays, got {len(row_ids)}")
        for (one, array), ids in zip(pairs, row_ids, strict=True):
            stored = self._stored(one, [array])
            if not stored.stype == array.stype == "row_sparse":
                raise MXNetError(
                    f"row_sparse_pull: expected a row_sparse value and out for the key {one!r}, "
                    f"got {stored.stype} and {array.stype}"
                )
            data, rows = select_rows(stored, ids)
            like = array._parts()[0]
            array._set_parts((data.to(like), rows.to(like.device)))

    def set_gradient_compression(self, compression_params: Mapping[str, Any]) -> None:
        """With {'type': '2bit', 'threshold': t}, every pushed value travels as -t, 0 or +t.

        What is not sent is added to the next push. The threshold defaults to 0.5.
        """
        if "device" not in self._name and "dist" not in self._name:
            raise Exception(f"gradient compression needs a 'device' or 'dist' store, not '{self._name}'")
        settings = {"type": None, "threshold": 0.5, **compression_params}
        if settings["type"] != "2bit":
            raise MXNetError(f"expected the compression type '2bit', got {settings['type']!r}")
        try:
            threshold = float(settings["threshold"])
        except (TypeError, ValueError):
            threshold = 0
        if not torch.finfo(torch.float32).tiny <= threshold <= torch.finfo(torch.float32).max:
            raise MXNetError(f"expected a positive compression threshold, got {settings['threshold']!r}")
        self._threshold = threshold

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """From now on, the sum of a push is a gradient with which `optimizer` updates the value."""
        self._set_updater(Updater(optimizer))

    def _set_updater(self, updater: Callable[[Any, NDArray, NDArray], Any]) -> None:
        """`updater(key, pushed, stored)` changes `stored` in place. A string key comes as bytes."""
        self._updater = updater

    def _state_keeper(self) -> Updater:
        if self._updater is None:
            raise AssertionError("the store has no optimizer; call set_optimizer first")
        return self._updater

    def save_optimizer_states(self, fname: str | os.PathLike, dump_optimizer: bool = False) -> None:
        states.write(fname, self._state_keeper().get_states(dump_optimizer))

    def load_optimizer_states(self, fname: str | os.PathLike) -> None:
        self._state_keeper()._restore(states.read(fname), os.fspath(fname))

    def _barrier(self) -> None:
        """Waits for all workers."""
