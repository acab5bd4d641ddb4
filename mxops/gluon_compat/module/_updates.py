"""Applies an optimizer to the copies of a module's parameters, through a store if there is one."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from mxops.gluon_compat import kvstore as kv
from mxops.gluon_compat.ndarray import NDArray

Copies = Sequence[Sequence[NDArray]]  # by parameter, then by context

_LARGEST_IN_LOCAL_STORE = 2**24  # elements


def _create_kvstore(kvstore: Any, num_device: int, arg_params: Mapping[str, NDArray]) -> tuple[Any, bool]:
    """The store, if one is needed, and whether it is the one to update."""
    if not isinstance(kvstore, kv.KVStoreBase | str | None):
        raise TypeError(f"expected a KVStore, its type or None as kvstore, got {type(kvstore).__name__}")
    if kvstore is None or (isinstance(kvstore, str) and num_device == 1 and "dist" not in kvstore):
        return None, False
    store = kv.create(kvstore) if isinstance(kvstore, str) else kvstore
    if kvstore == "local" and any(array.size > _LARGEST_IN_LOCAL_STORE for array in arg_params.values()):
        return store, False
    is_allowed = os.environ.get("MXNET_UPDATE_ON_KVSTORE", "1") != "0"
    return store, is_allowed and store.is_capable(kv.KVStoreBase.OPTIMIZER)


def _initialize_kvstore(
    kvstore: Any,
    param_arrays: Copies,
    arg_params: Mapping[str, NDArray],
    param_names: Sequence[str],
    update_on_kvstore: bool,
) -> None:
    for name, copies in zip(param_names, param_arrays, strict=True):
        value = arg_params.get(name, copies[0])
        if value.stype == "default":  # so that all workers start alike
            kvstore.broadcast(name, value.astype(copies[0].dtype, copy=False), list(copies))
        else:
            kvstore.init(name, value)


def _exchange(store: Any, names: Sequence[str], grads: Copies, outs: Copies, ignore_sparse: bool) -> None:
    trained = [entry for entry in zip(names, grads, outs, strict=True) if entry[1][0] is not None]
    if isinstance(store, kv.KVStore):
        store._push({name: copies for name, copies, _ in trained})
        store._pull({name: out for name, _, out in trained}, ignore_sparse)
    else:
        for at, (name, copies, out) in enumerate(trained):
            store.pushpull(name, copies, out=out, priority=-at)


def _update_params_on_kvstore(
    param_arrays: Copies, grad_arrays: Copies, kvstore: Any, param_names: Sequence[str]
) -> None:
    """Row-sparse weights stay in the store until `prepare` pulls their rows."""
    _exchange(kvstore, param_names, grad_arrays, param_arrays, ignore_sparse=True)


def _update_params(
    param_arrays: Copies,
    grad_arrays: Copies,
    updater: Any,
    num_device: int,
    kvstore: Any = None,
    param_names: Sequence[str] = (),
    places: Sequence[int] | None = None,
) -> None:
    """`places` numbers the parameters for the optimizer, if their order here does not."""
    if kvstore is not None:
        _exchange(kvstore, param_names, grad_arrays, grad_arrays, ignore_sparse=False)
    trained = [at for at, copies in enumerate(grad_arrays) if copies[0] is not None]
    places = places or range(len(grad_arrays))
    updates = []
    for device in range(num_device):
        indices = [places[at] * num_device + device for at in trained]
        weights = [param_arrays[at][device] for at in trained]
        updater(indices, [grad_arrays[at][device] for at in trained], weights)
        updates.append((updater, indices, weights))
    if isinstance(kvstore, kv.KVStore):
        kvstore._reconcile(updates)
