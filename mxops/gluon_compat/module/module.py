"""The module of one symbol."""

import logging
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mxops.gluon_compat import kvstore as kv
from mxops.gluon_compat._core.context import Context, cpu
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.atomic import together
from mxops.gluon_compat.initializer import InitDesc
from mxops.gluon_compat.io import DataDesc
from mxops.gluon_compat.module import _updates
from mxops.gluon_compat.module._inputs import _check_input_names, _parse_data_desc, with_shapes
from mxops.gluon_compat.module.base_module import _SLOW_RATE, _UNIFORM, BaseModule
from mxops.gluon_compat.module.executor_group import DataParallelExecutorGroup, _copy
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.optimizer import Optimizer, Updater
from mxops.gluon_compat.optimizer import _states as state_files
from mxops.gluon_compat.symbol import Symbol, _checkpoints
from mxops.gluon_compat.symbol._checkpoints import Params

__all__ = ["Module"]

_CPU = cpu()


def _check_values(given: Params | None, own: Params, allow_missing: bool, can_initialize: bool) -> None:
    if given is None and can_initialize:
        return
    if not allow_missing and (missing := [name for name in own if name not in (given or ())]):
        raise RuntimeError(f"there are no values for {missing}; allow_missing=True would accept that")
    for name, array in (given or {}).items():
        if name in own and not isinstance(array, NDArray):
            raise TypeError(f"expected an NDArray for '{name}', got {type(array).__name__}")
        if name in own and array.shape != own[name].shape:
            raise MXNetError(f"expected the shape {own[name].shape} for '{name}', got {array.shape}")


def _shapes_in(batch: Any, field: str, axes: Sequence[int]) -> list[tuple[int, ...]]:
    """Of the data or the labels of a batch, which may be a list of its parts."""
    if not isinstance(batch, list):
        return [array.shape for array in getattr(batch, field, None) or ()]
    by_input = zip(*(_shapes_in(part, field, axes) for part in batch), strict=True)
    return [
        tuple(sum(sizes) if at == axis else sizes[0] for at, sizes in enumerate(zip(*shapes, strict=True)))
        for shapes, axis in zip(by_input, axes, strict=False)
    ]


class Module(BaseModule):
    """Every argument of the symbol that is not data, a label or a state is a parameter.

    Args:
        context: one, or a list among which each batch is split in proportion to `work_load_list`.
        fixed_param_names: parameters that get no gradient.
        state_names: inputs that keep their values between batches, and that `set_states` writes.
        group2ctxs: accepted for MXNet's placement of layers; each copy of the graph runs on one context.
        compression_params: as for `KVStore.set_gradient_compression`.
    """

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] = _CPU,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(logger)
        self._symbol, self._group2ctxs, self._compression_params = symbol, group2ctxs, compression_params
        self._context = [context] if isinstance(context, Context) else list(context)
        self._work_load_list = [1] * len(self._context) if work_load_list is None else work_load_list
        if len(self._work_load_list) != len(self._context):
            raise AssertionError(f"expected a work load for each of {self._context}, got {work_load_list}")
        self._data_names, self._label_names = list(data_names or ()), list(label_names or ())
        self._state_names, self._fixed_param_names = list(state_names or ()), list(fixed_param_names or ())
        for kind in ("data", "label", "state", "fixed_param"):
            _check_input_names(symbol, getattr(self, f"_{kind}_names"), kind, throw=kind != "label")
        inputs = {*self._data_names, *self._label_names, *self._state_names}
        self._param_names = [name for name in symbol.list_arguments() if name not in inputs]
        self._aux_names, self._output_names = symbol.list_auxiliary_states(), symbol.list_outputs()
        # Copies on the CPU. They lag behind the executors' arrays while _params_dirty is set.
        self._arg_params: Any = None
        self._aux_params: Any = None
        self._params_dirty = False
        self._optimizer: Any = None
        self._kvstore: Any = None
        self._updater: Any = None
        self._update_on_kvstore: bool | None = None
        self._places: list[int] | None = None  # of the parameters, in the module that lent its optimizer
        self._preload_opt_states: str | None = None
        self._grad_req: Any = None
        self._reset_bind()

    def _reset_bind(self) -> None:
        self.binded = False
        self._exec_group: Any = None
        self._data_shapes: Any = None
        self._label_shapes: Any = None

    @staticmethod
    def load(prefix: Any, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> "Module":
        """From the files of `save_checkpoint`. It is not bound yet; `kwargs` go to the constructor."""
        symbol, arg_params, aux_params = _checkpoints.load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._arg_params, module._aux_params, module.params_initialized = arg_params, aux_params, True
        if load_optimizer_states:
            module._preload_opt_states = _checkpoints._epoch_path(prefix, epoch, "states")
        return module

    @together()
    def save_checkpoint(
        self, prefix: Any, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        """Writes PREFIX-symbol.json, PREFIX-EPOCH.params and, if asked, PREFIX-EPOCH.states."""
        if save_optimizer_states:
            self._require(optimizer=True)
        _checkpoints.save_checkpoint(prefix, epoch, self._symbol, *self.get_params(), remove_amp_cast)
        if save_optimizer_states:
            path = _checkpoints._epoch_path(prefix, epoch, "states")
            self.save_optimizer_states(path)
            logging.info('Saved optimizer state to "%s"', path)

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def label_names(self) -> list[str]:
        return self._label_names

    @property
    def output_names(self) -> list[str]:
        return self._output_names

    @property
    def data_shapes(self) -> list[DataDesc]:
        self._require(params=False)
        return self._data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        self._require(params=False)
        return self._label_shapes

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        self._require(params=False)
        return self._exec_group.get_output_shapes()

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The module's own copies on the CPU. Changes to them take effect through `set_params`."""
        if not self.params_initialized:
            self._require()
        if self._params_dirty:
            self._sync_params_from_devices()
        return self._arg_params, self._aux_params

    def _sync_params_from_devices(self) -> None:
        self._exec_group.get_params(self._arg_params, self._aux_params)
        if self._update_on_kvstore:
            for name, array in self._arg_params.items():
                if array.stype == "row_sparse":
                    self._kvstore.pull(name, array, ignore_sparse=False)
        self._params_dirty = False

    def _update_store(self, arg_params: Params | None) -> None:
        """A store that updates would otherwise bring its own, older weights back at the next step."""
        if not isinstance(store := self._kvstore, kv.KVStore):
            return
        store._note_new_weights()
        if self._update_on_kvstore:
            for name, array in (arg_params or {}).items():
                if name in store._values:
                    _copy(array, store._values[name])

    def _keeps_params(self, force_init: bool) -> bool:
        if self.params_initialized and not force_init:
            warnings.warn("the module already has parameters; force_init=True replaces them", stacklevel=3)
            return True
        self._require(params=False)
        return False

    def _add_missing_copies(self) -> None:
        group = self._exec_group
        for names, arrays, own in (
            (self._param_names, group.param_arrays, self._arg_params),
            (self._aux_names, group.aux_arrays, self._aux_params),
        ):
            for name, (first, *_) in zip(names, arrays, strict=True):
                if name not in own or own[name].shape != first.shape:
                    own[name] = first.copyto(_CPU)

    def init_params(
        self,
        initializer: Any = _UNIFORM,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self._keeps_params(force_init):
            return
        pairs = (arg_params, self._arg_params), (aux_params, self._aux_params)
        for given, own in pairs:
            _check_values(given, own, allow_missing, initializer is not None)
        if (
            self._params_dirty
            and allow_missing
            and initializer is None
            and arg_params is not self._arg_params
        ):
            self._sync_params_from_devices()
        self._add_missing_copies()
        self._params_dirty = self.params_initialized  # if an initializer fails, the executors are right
        attributes = {} if initializer is None else self._symbol.attr_dict()
        for given, own in pairs:
            for name in sorted(own):
                if given is not None and name in given:
                    _copy(given[name], own[name])
                elif initializer is not None:
                    initializer(InitDesc(name, attributes.get(name)), own[name])
        self._exec_group.set_params(self._arg_params, self._aux_params, allow_extra=True)
        self._update_store(self._arg_params)
        self.params_initialized, self._params_dirty = True, False

    def set_params(
        self,
        arg_params: Params | None,
        aux_params: Params | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Nothing changes if a value is refused. Extra names matter only with `allow_missing`."""
        if not allow_missing:
            super().set_params(arg_params, aux_params, False, force_init, allow_extra)
        elif not self._keeps_params(force_init):
            self._exec_group.set_params(arg_params, aux_params, allow_extra)
            self._update_store(arg_params)
            self.params_initialized = self._params_dirty = True

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: "Module | None" = None,
        grad_req: Any = "write",
    ) -> None:
        """With `shared_module`, both use the same parameters, gradients and optimizer."""
        if self._stays_bound(for_training, inputs_need_grad, force_rebind):
            return
        if shared_module is not None:
            if not isinstance(shared_module, Module) or len(shared_module._context) < len(self._context):
                raise AssertionError("expected a Module with at least as many contexts as shared_module")
            shared_module._require()
        elif self.binded and self._params_dirty:
            self._sync_params_from_devices()
        data, labels = _parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes)
        group = DataParallelExecutorGroup(
            self._symbol,
            self._context,
            self._work_load_list,
            data,
            labels,
            self._param_names,
            for_training,
            inputs_need_grad,
            shared_module._exec_group if shared_module else None,
            self.logger,
            self._fixed_param_names,
            grad_req,
            self._state_names,
        )
        if self.params_initialized and shared_module is None:
            bound = group.execs[0].arg_dict
            for name in [name for name in self._arg_params if name.endswith("label") and name in bound]:
                if self._arg_params[name].shape != bound[name].shape:  # it follows the batch size
                    del self._arg_params[name]
            group.set_params(self._arg_params, self._aux_params)
        self._exec_group, self._data_shapes, self._label_shapes = group, data, labels
        self.for_training, self.inputs_need_grad, self._grad_req = for_training, inputs_need_grad, grad_req
        self.binded = True
        if shared_module is not None:
            self._arg_params, self._aux_params = shared_module._arg_params, shared_module._aux_params
            self.params_initialized, self._params_dirty = True, shared_module._params_dirty
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif not self.params_initialized:
            self._arg_params, self._aux_params = {}, {}
            self._add_missing_copies()

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """For inputs of other shapes, with the same parameters."""
        self._require(params=False)
        shapes = _parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes)
        self._exec_group.reshape(*shapes)
        self._data_shapes, self._label_shapes = shapes

    def _make_optimizer(self, optimizer: Any, settings: Any, store: Any, store_updates: bool) -> Optimizer:
        samples = self._exec_group.batch_size
        if store is not None and "dist" in store.type and "_async" not in store.type:
            samples *= store.num_workers
        copies = 1 if store_updates else len(self._context)
        names: dict[Any, str] = dict(enumerate(name for name in self._param_names for _ in range(copies)))
        if isinstance(optimizer, str):
            settings = {"rescale_grad": 1.0 / samples, **dict(settings)}
            return Optimizer.create_optimizer(optimizer, sym=self._symbol, param_idx2name=names, **settings)
        if not isinstance(optimizer, Optimizer):
            raise AssertionError(f"expected an Optimizer or its name, got {type(optimizer).__name__}")
        if optimizer.rescale_grad != 1.0 / samples:
            message = f"the optimizer's rescale_grad is {optimizer.rescale_grad}, and not 1/{samples}"
            warnings.warn(f"{message}, which would average over the batch", stacklevel=3)
        optimizer.idx2name = optimizer.idx2name or names
        return optimizer

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SLOW_RATE,
        force_init: bool = False,
    ) -> None:
        """An optimizer given by name divides the gradients by the batch size, unless told `rescale_grad`."""
        if self._keeps_optimizer(force_init):
            return
        arg_params, _ = self.get_params()
        store, store_updates = _updates._create_kvstore(kvstore, len(self._context), arg_params)
        optimizer = self._make_optimizer(optimizer, optimizer_params, store, store_updates)
        updater = Updater(optimizer)
        if saved := self._preload_opt_states:  # first, since a bad file must leave the store empty
            updater._restore(state_files.read(saved), saved)
        if store is not None:
            if self._compression_params:
                store.set_gradient_compression(self._compression_params)
            if store_updates:
                store.set_optimizer(optimizer)
                if saved:
                    store.load_optimizer_states(saved)
            arrays = self._exec_group.param_arrays
            _updates._initialize_kvstore(store, arrays, arg_params, self._param_names, store_updates)
        self._optimizer, self._updater = optimizer, None if store_updates else updater
        self._kvstore, self._update_on_kvstore = store, store_updates
        self._places = self._preload_opt_states = None
        self.optimizer_initialized = True

    def borrow_optimizer(self, shared_module: "Module") -> None:
        shared_module._require(optimizer=True)
        names = shared_module._param_names
        places = dict(zip(names, shared_module._places or range(len(names)), strict=True))
        self._places = [places.get(name, len(names) + at) for at, name in enumerate(self._param_names)]
        self._optimizer, self._updater = shared_module._optimizer, shared_module._updater
        self._kvstore, self._update_on_kvstore = shared_module._kvstore, shared_module._update_on_kvstore
        self.optimizer_initialized = True

    def _follow(self, batch: Any, shapes: list[tuple[int, ...]]) -> None:
        """Reshapes for a batch whose data has other shapes."""
        if len(shapes) < len(self._data_shapes):
            raise ValueError(f"expected the data {self._exec_group.data_names}, got {len(shapes)} arrays")
        data = with_shapes(self._data_shapes, shapes)
        if (provided := getattr(batch, "provide_data", None)) and [tuple(d[1]) for d in provided] == shapes:
            data = provided
        labels = self._label_shapes
        if label_shapes := _shapes_in(batch, "label", self._exec_group.label_layouts):
            labels = labels and with_shapes(labels, label_shapes)
        elif labels:
            inferred = self._symbol.infer_shape_partial(**{name: tuple(shape) for name, shape in data})[0]
            by_name = dict(zip(self._exec_group.arg_names, inferred, strict=True))
            labels = with_shapes(labels, [by_name.get(one.name) for one in labels])
            labels = [one for one in labels if one.shape and all(one.shape)]
        self._exec_group.reshape(data, labels)
        self._data_shapes, self._label_shapes = self._exec_group.data_shapes, self._exec_group.label_shapes

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Reshapes by itself if the batch has other shapes than the last."""
        self._require()
        shapes = _shapes_in(data_batch, "data", self._exec_group.data_layouts)[: len(self._data_shapes)]
        if shapes != [tuple(one.shape) for one in self._data_shapes]:
            self._follow(data_batch, shapes)
        self._exec_group.forward(data_batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._require()
        self._exec_group.backward(out_grads)

    def update(self) -> None:
        self._require(optimizer=True)
        if not self.for_training:
            raise AssertionError("update needs a module that is bound with for_training=True")
        self._params_dirty = True
        arrays = self._exec_group.param_arrays, self._exec_group.grad_arrays
        if self._update_on_kvstore:
            _updates._update_params_on_kvstore(*arrays, self._kvstore, self._param_names)
        else:
            _updates._update_params(
                *arrays, self._updater, len(self._context), self._kvstore, self._param_names, self._places
            )

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._require()
        return self._exec_group.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._require()
        return self._exec_group.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._require()
        return self._exec_group.get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        self._require()
        self._exec_group.set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._require(params=False)
        self._exec_group.update_metric(eval_metric, labels, pre_sliced)

    def save_optimizer_states(self, fname: str | os.PathLike) -> None:
        """Momenta and the like, but neither the optimizer nor its count of updates."""
        self._require(optimizer=True)
        if self._update_on_kvstore:
            self._kvstore.save_optimizer_states(fname)
        else:
            state_files.write(fname, self._updater.get_states())

    def load_optimizer_states(self, fname: str | os.PathLike) -> None:
        self._require(optimizer=True)
        if self._update_on_kvstore:
            self._kvstore.load_optimizer_states(fname)
        else:
            self._updater._restore(state_files.read(fname), os.fspath(fname))

    def install_monitor(self, mon: Any) -> None:
        self._require(params=False)
        self._exec_group.install_monitor(mon)

    def prepare(self, data_batch: Any, sparse_row_id_fn: Callable[[Any], Any] | None = None) -> None:
        """Pulls the rows of row-sparse weights that `sparse_row_id_fn(data_batch)` gives by name."""
        self._require(params=False)
        if sparse_row_id_fn is None:
            return
        if not self._update_on_kvstore:
            warnings.warn("sparse_row_id_fn is not needed, since no store holds the weights", stacklevel=2)
            return
        rows = sparse_row_id_fn(data_batch)
        if not isinstance(rows, Mapping):
            raise AssertionError(f"expected sparse_row_id_fn to give a dict, got {type(rows).__name__}")
        for name, ids in rows.items():
            copies = self._exec_group.param_arrays[self._param_names.index(name)]
            if copies[0].stype == "row_sparse":
                self._kvstore.row_sparse_pull(name, copies, row_ids=ids)
            else:
                warnings.warn(f"'{name}' is not row_sparse, so it has all its rows already", stacklevel=2)
