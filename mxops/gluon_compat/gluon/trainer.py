"""Applies an optimizer to parameters."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from mxops.gluon_compat import kvstore as kv
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat.gluon.parameter import Parameter, ParameterDict
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.optimizer import _states as states
from mxops.gluon_compat.optimizer._base import Optimizer
from mxops.gluon_compat.optimizer._updater import Updater

__all__ = ["Trainer"]


def _as_list(params: Any) -> list[Parameter]:
    if isinstance(params, dict | ParameterDict):
        params = [params[name] for name in sorted(params.keys())]
    if not isinstance(params, list | tuple):
        raise ValueError(f"expected a list or dict of Parameters, got {type(params).__name__}")
    for param in params:
        if not isinstance(param, Parameter):
            raise ValueError(f"expected a list or dict of Parameters, got a {type(param).__name__} in it")
    return list(dict.fromkeys(params))  # one that is listed twice is still updated once


def _copies(param: Parameter) -> list[NDArray]:
    """On all contexts. Unlike `list_data`, it gives row-sparse weights too."""
    return param._data or param._check_and_get(param._data, list)


class Trainer:
    """Sums the gradients over contexts and workers, and updates the parameters.

    Args:
        params: a ParameterDict, or a dict or list of Parameters.
        optimizer: an Optimizer, or the name of one to make with `optimizer_params`.
        kvstore: a store, or its type. It serves only several contexts or workers, or sparse weights.
        compression_params: as for `KVStore.set_gradient_compression`.
        update_on_kvstore: whether the store updates one copy of each weight and hands it out, as it does by
            default. Otherwise each context updates its own, and `allreduce_grads` and `update` can be called.
    """

    _amp_loss_scaler: Any = None  # amp.init_trainer sets both
    _amp_original_scale = 1.0
    _has_summed = False  # between `allreduce_grads` and `update`

    def __init__(
        self,
        params: Any,
        optimizer: str | Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | kv.KVStoreBase | None = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        self._params = _as_list(params)
        self._param2idx = {param.name: index for index, param in enumerate(self._params)}
        for param in self._params:
            param._set_trainer(self)
        self._contains_sparse_weight = any(param._stype != "default" for param in self._params)
        self._contains_sparse_grad = any(param._grad_stype != "default" for param in self._params)
        self._compression_params = compression_params
        self._contexts = self._check_contexts()
        self._init_optimizer(optimizer, optimizer_params or {})
        self._scale = self._optimizer.rescale_grad
        self._kvstore_params: dict[str, Any] = {"kvstore": kvstore, "update_on_kvstore": update_on_kvstore}
        self._kvstore: Any = None
        self._reset_kvstore()

    def _check_contexts(self) -> list[Context]:
        contexts = self._params[0].list_ctx() if self._params else []
        for param in self._params:
            if param.list_ctx() != contexts:
                raise AssertionError(
                    f"expected all parameters on the same contexts, but '{self._params[0].name}' is on "
                    f"{contexts} and '{param.name}' is on {param.list_ctx()}"
                )
        return contexts

    def _init_optimizer(self, optimizer: str | Optimizer, optimizer_params: Mapping[str, Any]) -> None:
        by_index: dict[Any, Parameter] = dict(enumerate(self._params))
        if not isinstance(optimizer, Optimizer):
            optimizer = Optimizer.create_optimizer(optimizer, param_dict=by_index, **optimizer_params)
        elif optimizer_params:
            raise AssertionError("expected no optimizer_params with an optimizer that is already made")
        optimizer.param_dict = by_index
        self._optimizer = optimizer
        self._updaters = [Updater(optimizer) for _ in self._contexts]

    def _reset_kvstore(self) -> None:
        """Parameters call this when they get new values, which the store has to take over."""
        if self._kvstore is not None and "dist" in self._kvstore.type:
            raise RuntimeError("parameters cannot be replaced once a distributed store holds them")
        if isinstance(self._kvstore, kv.KVStore):
            self._withdraw_params()
        self._entered: dict[int, list[NDArray]] = {}  # the copies that each value in the store came from
        self._kv_initialized = False
        self._kvstore = None
        self._distributed: bool | None = None
        self._update_on_kvstore: bool | None = None
        self._params_to_init = list(self._params)

    def _withdraw_params(self) -> None:
        """Only the store has all the rows of a row-sparse weight, so they are fetched before it lets go."""
        for index, copies in self._entered.items():
            param = self._params[index]
            was_replaced = param._data is not copies and _copies(param)[0].dtype == copies[0].dtype
            if param._stype != "default" and not was_replaced:
                self._kvstore.pull(index, _copies(param), ignore_sparse=False)
            self._kvstore._forget(index)

    def _open_store(self) -> Any:
        wanted = self._kvstore_params["kvstore"]
        if isinstance(wanted, kv.KVStoreBase):
            return wanted
        if not isinstance(wanted, str | None):
            raise TypeError(f"expected a KVStore, its type or None as kvstore, got {type(wanted).__name__}")
        if self._contains_sparse_weight or (wanted and (len(self._contexts) > 1 or "dist" in wanted)):
            return kv.create(wanted)  # type: ignore[arg-type]
        return None

    def _updates_in(self, store: Any) -> bool:
        chosen = self._kvstore_params["update_on_kvstore"]
        if (self._contains_sparse_weight or self._contains_sparse_grad) and not isinstance(store, kv.KVStore):
            raise ValueError(f"sparse weights and gradients need a KVStore, got {type(store).__name__}")
        if self._contains_sparse_weight:
            if chosen is False:
                raise ValueError("row_sparse weights live in the store, so update_on_kvstore cannot be False")
            return True
        if not store.is_capable(kv.KVStoreBase.OPTIMIZER):
            if chosen:
                raise ValueError(f"{type(store).__name__} cannot update, so update_on_kvstore cannot be True")
            return False
        if chosen is not None:
            return chosen
        if self._contains_sparse_grad:
            return "dist" in store.type
        return os.environ.get("MXNET_UPDATE_ON_KVSTORE", "1") != "0"

    def _init_kvstore(self) -> None:
        if (store := self._open_store()) is not None:
            updates = self._updates_in(store)
            if self._compression_params:
                store.set_gradient_compression(self._compression_params)
            if updates:
                store.set_optimizer(self._optimizer)
            self._kvstore, self._update_on_kvstore = store, updates
            self._distributed = "dist" in store.type
        self._kv_initialized = True

    def _init_params(self) -> None:
        """Enters the parameters that have values by now into the store."""
        store = self._kvstore
        waiting = [] if store is None else self._params_to_init
        for param in waiting:
            if not param._deferred_init:
                index, copies = self._param2idx[param.name], _copies(param)
                if param._stype == "default":
                    store.broadcast(index, copies[0], copies)
                else:
                    store.init(index, copies[0])
                self._entered[index] = copies
        self._params_to_init = [param for param in waiting if param._deferred_init]

    def _prepare(self) -> None:
        if not self._kv_initialized:
            self._init_kvstore()
        if self._params_to_init:
            self._init_params()

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def _row_sparse_pull(self, parameter: Parameter, out: Any, row_id: Any, full_idx: bool = False) -> None:
        self._prepare()
        index = self._param2idx[parameter.name]
        if full_idx:
            self._kvstore.pull(index, out=out, ignore_sparse=False)
        else:
            self._kvstore.row_sparse_pull(index, out=out, row_ids=row_id)

    def _check_and_rescale_grad(self, scale: float) -> None:
        self._optimizer.rescale_grad = scale

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """One update, with the gradients divided by `batch_size`.

        A gradient that no backward has written since the last step raises UserWarning, unless
        `ignore_stale_grad` says to leave its parameter alone.
        """
        self._check_and_rescale_grad(self._scale / batch_size)
        self._prepare()
        if self._update_on_kvstore and not ignore_stale_grad:
            self._fresh_copies(False)  # before the store changes any weight
        self._allreduce_grads()
        self._update_with_workers(ignore_stale_grad, grads_were_shown=False)

    def _prepare_half_step(self, name: str) -> None:
        self._prepare()
        if self._update_on_kvstore:
            raise AssertionError(f"{name}() needs a Trainer made with update_on_kvstore=False")

    def allreduce_grads(self) -> None:
        """The first half of `step`: each gradient becomes the sum over all contexts and workers."""
        self._prepare_half_step("allreduce_grads")
        self._allreduce_grads()
        self._has_summed = True

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The second half of `step`."""
        self._prepare_half_step("update")
        self._check_and_rescale_grad(self._scale / batch_size)
        if self._has_summed:
            self._update_with_workers(ignore_stale_grad, grads_were_shown=True)
        else:  # the program wants each worker to go its own way
            self._update(ignore_stale_grad)
            self._note_new_weights()

    def _note_new_weights(self) -> None:
        if isinstance(self._kvstore, kv.KVStore):
            self._kvstore._note_new_weights()

    def _update_with_workers(self, ignore_stale_grad: bool, grads_were_shown: bool) -> None:
        store, self._has_summed = self._kvstore, False
        if self._update_on_kvstore or not (self._distributed and isinstance(store, kv.KVStore)):
            self._update(ignore_stale_grad)
            return
        if trained := [_copies(param) for param in self._params if param.grad_req != "null"]:
            used = [any(weight._fresh_grad for weight in copies) for copies in trained]
            for copies, is_used in zip(trained, store._on_any_worker(used, trained[0][0]), strict=True):
                for weight in copies if is_used and ignore_stale_grad else ():
                    weight._fresh_grad = True  # the sum holds another worker's gradient
            work = self._fresh_copies(ignore_stale_grad)
            self._update(ignore_stale_grad)
            pairs = zip(self._updaters, work, strict=True)
            updates = [(updater, indices, weights) for updater, (indices, _, weights) in pairs if indices]
            if updates:
                store._reconcile(updates, work[0][1] if grads_were_shown else ())

    def _allreduce_grads(self) -> None:
        if (store := self._kvstore) is None:
            return
        trained = [param for param in self._params if param.grad_req != "null"]
        grads = {self._param2idx[param.name]: param.list_grad() for param in trained}
        outs: dict[int, Sequence[NDArray]] = dict(grads)
        if self._update_on_kvstore:  # row-sparse weights are pulled when they are used
            outs = {self._param2idx[p.name]: p.list_data() for p in trained if p._stype == "default"}
        if isinstance(store, kv.KVStore):
            store._push(grads)
            store._pull(outs, ignore_sparse=False)
        else:
            for index, copies in grads.items():
                store.pushpull(index, copies, out=outs.get(index, []), priority=-index)

    def _fresh_copies(self, ignore_stale_grad: bool) -> list[tuple[list[int], list[NDArray], list[NDArray]]]:
        """For each context, the indices, gradients and weights to update."""
        work: list[Any] = [([], [], []) for _ in self._updaters]
        for index, param in enumerate(self._params):
            if param.grad_req == "null":
                continue
            copies = _copies(param)
            while len(work) < len(copies):  # after reset_ctx
                self._updaters.append(Updater(self._optimizer))
                work.append(([], [], []))
            for at, weight in enumerate(copies):
                if weight._fresh_grad:
                    indices, grads, weights = work[at]
                    indices.append(index)
                    grads.append(param._grad[at])
                    weights.append(weight)
                elif not ignore_stale_grad:
                    raise UserWarning(
                        f"the gradient of '{param.name}' on {weight.context} is stale: no backward has "
                        "reached it since the last step. If the model is meant to use only some of its "
                        "parameters, call step with ignore_stale_grad=True."
                    )
        return work

    def _update(self, ignore_stale_grad: bool = False) -> None:
        if self._update_on_kvstore:
            return
        work = self._fresh_copies(ignore_stale_grad)
        if self._amp_loss_scaler and self._amp_loss_scaler.has_overflow(self._params):
            return
        for updater, (indices, grads, weights) in zip(self._updaters, work, strict=True):
            updater(indices, grads, weights)
            for weight in weights:
                weight._fresh_grad = False

    def save_states(self, fname: str | os.PathLike) -> None:
        """Writes the optimizer and its states, but not the parameters. MXNet can read the file."""
        self._prepare()
        if self._update_on_kvstore:
            self._kvstore.save_optimizer_states(fname, dump_optimizer=True)
        else:
            states.write(fname, self._updaters[0].get_states(dump_optimizer=True))

    def load_states(self, fname: str | os.PathLike) -> None:
        """Restores the states and the optimizer, with its learning rate. lr_mult and wd_mult stay."""
        self._prepare()
        if self._update_on_kvstore:
            self._kvstore.load_optimizer_states(fname)
            self._optimizer = self._kvstore._updater.optimizer
        else:
            content = states.read(fname)
            for updater in self._updaters:
                updater._restore(content, os.fspath(fname))
            self._optimizer = self._updaters[0].optimizer
        self._optimizer.param_dict = dict(enumerate(self._params))
        for updater in self._updaters:
            updater.optimizer = self._optimizer
