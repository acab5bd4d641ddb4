"""A module for each shape of input, all on the same parameters."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mxops.gluon_compat import ndarray, symbol
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._formats.atomic import together
from mxops.gluon_compat.module.base_module import _SLOW_RATE, _UNIFORM, BaseModule
from mxops.gluon_compat.module.module import _CPU, Module
from mxops.gluon_compat.name import NameManager
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import _checkpoints
from mxops.gluon_compat.symbol._checkpoints import Params

__all__ = ["BucketingModule"]


def _of_current(name: str) -> Any:
    def read(self: "BucketingModule") -> Any:
        self._require(params=False)
        return getattr(self._curr_module, name)

    return property(read)


class BucketingModule(BaseModule):
    """`sym_gen(key)` gives (symbol, data_names, label_names) for a batch's `bucket_key`.

    The default bucket has to use every parameter. The other arguments are those of `Module`.
    """

    def __init__(
        self,
        sym_gen: Callable[[Any], tuple[Any, Any, Any]],
        default_bucket_key: Any = None,
        logger: Any = logging,
        context: Context | Sequence[Context] = _CPU,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise AssertionError("BucketingModule needs a default_bucket_key")
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._context, self._work_load_list, self._group2ctxs = context, work_load_list, group2ctxs
        self._fixed_param_names, self._state_names = list(fixed_param_names or ()), list(state_names or ())
        self._compression_params = compression_params
        self._loaded_symbols: dict[Any, Any] = {}
        self._monitor: Any = None
        self._grad_req: Any = None
        self._buckets: dict[Any, Module] = {}
        self._curr_module: Any = None
        self._curr_bucket_key: Any = None
        self._last_run: Module | None = None
        self._default = self._new_module(default_bucket_key)  # it keeps the parameters and the optimizer

    def _call_sym_gen(self, key: Any) -> tuple[Any, Any, Any]:
        with NameManager():  # so that unnamed layers get the same names in every bucket
            return self._sym_gen(key)

    def _new_module(self, key: Any) -> Module:
        graph, data_names, label_names = self._call_sym_gen(key)
        graph = self._loaded_symbols.get(key, graph)
        fixed = self._fixed_param_names
        if key != self._default_bucket_key:
            fixed = [name for name in graph.list_arguments() if name in fixed]
        return Module(
            graph,
            data_names,
            label_names,
            self.logger,
            self._context,
            self._work_load_list,
            fixed,
            self._state_names,
            self._group2ctxs,
            self._compression_params,
        )

    @property
    def data_names(self) -> list[str]:
        return (self._curr_module or self._default).data_names

    @property
    def output_names(self) -> list[str]:
        return (self._curr_module or self._default).output_names

    data_shapes = _of_current("data_shapes")
    label_shapes = _of_current("label_shapes")
    output_shapes = _of_current("output_shapes")
    symbol = _of_current("symbol")

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        return self._default.get_params()

    def set_params(
        self,
        arg_params: Params | None,
        aux_params: Params | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        self._default.set_params(arg_params, aux_params, allow_missing, force_init, allow_extra)
        self.params_initialized = True

    def init_params(
        self,
        initializer: Any = _UNIFORM,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if force_init or not self.params_initialized:
            self._default.init_params(initializer, arg_params, aux_params, allow_missing, True, allow_extra)
            self.params_initialized = True

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        """The shapes are those of the default bucket. The others are bound when their first batch comes."""
        if self._stays_bound(for_training, inputs_need_grad, force_rebind):
            return
        if shared_module is not None:
            raise AssertionError("a BucketingModule takes no shared_module")
        self._default.bind(data_shapes, label_shapes, for_training, inputs_need_grad, True, None, grad_req)
        self.for_training, self.inputs_need_grad, self._grad_req = for_training, inputs_need_grad, grad_req
        self._curr_bucket_key, self._curr_module = self._default_bucket_key, self._default
        self._buckets, self.binded = {self._default_bucket_key: self._default}, True

    def _bucket(self, key: Any, data_shapes: Any, label_shapes: Any) -> Module:
        if key not in self._buckets:
            if data_shapes is None:
                raise ValueError(f"the first batch of the bucket {key!r} needs provide_data")
            module = self._new_module(key)
            module.bind(
                data_shapes,
                label_shapes,
                self.for_training,
                self.inputs_need_grad,
                shared_module=self._default,
                grad_req=self._grad_req,
            )
            if self._monitor is not None:
                module.install_monitor(self._monitor)
            self._buckets[key] = module
        return self._buckets[key]

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        self._require(params=False)
        self._curr_module = self._bucket(bucket_key, data_shapes, label_shapes)
        self._curr_bucket_key = bucket_key

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SLOW_RATE,
        force_init: bool = False,
    ) -> None:
        if self._keeps_optimizer(force_init):
            return
        self._default.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default)
        self.optimizer_initialized = True

    def prepare(self, data_batch: Any, sparse_row_id_fn: Callable[[Any], Any] | None = None) -> None:
        """Binds the batch's bucket, but does not switch to it."""
        self._require()
        module = self._bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        module.prepare(data_batch, sparse_row_id_fn)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require()
        self.switch_bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        if self._last_run is not None and self._last_run is not self._curr_module:
            self._last_run._exec_group._free_activations()
        self._last_run = self._curr_module
        self._curr_module.forward(data_batch, is_train)

    def _current(self) -> Module:
        self._require()
        return self._curr_module

    def backward(self, out_grads: Any = None) -> None:
        self._current().backward(out_grads)

    def update(self) -> None:
        self._current().update()
        self._default._params_dirty = True

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._current().get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._current().get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self._current().get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        self._current().set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._current().update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        self._require(params=False)
        self._monitor = mon
        for module in self._buckets.values():
            module.install_monitor(mon)

    @together()
    def save_checkpoint(self, prefix: Any, epoch: int, remove_amp_cast: bool = False) -> None:
        """Writes the parameters, PREFIX-KEY-symbol.json for each bucket, and the keys as PREFIX.buckets."""
        self._require()
        keys = ndarray.array(list(self._buckets), dtype="int32")
        self.save_params(_checkpoints._epoch_path(prefix, epoch, "params"))
        for key, module in self._buckets.items():
            module.symbol.save(f"{prefix}-{key}-symbol.json", remove_amp_cast)
        ndarray.save(f"{prefix}.buckets", keys)

    @staticmethod
    def load(
        prefix: Any, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **kwargs: Any
    ) -> "BucketingModule":
        """From the files of `save_checkpoint`. `sym_gen` gives the input names, and any other bucket."""
        keys = [int(key) for array in ndarray.load(f"{prefix}.buckets") for key in array.asnumpy().ravel()]
        symbols = {key: symbol.load(f"{prefix}-{key}-symbol.json") for key in keys}
        params = _checkpoints.load_params(prefix, epoch)
        return BucketingModule.load_dict(symbols, sym_gen, default_bucket_key, *params, **kwargs)

    @staticmethod
    def load_dict(
        sym_dict: Mapping[Any, Any] | None = None,
        sym_gen: Any = None,
        default_bucket_key: Any = None,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        **kwargs: Any,
    ) -> "BucketingModule":
        """From a symbol for each key, and the parameters."""
        if sym_dict is None or sym_gen is None or arg_params is None or aux_params is None:
            raise AssertionError("a loaded BucketingModule needs symbols, sym_gen, arg_params and aux_params")
        loaded = BucketingModule(sym_gen, default_bucket_key, **kwargs)
        loaded._loaded_symbols = dict(sym_dict)
        default = loaded._default = loaded._new_module(default_bucket_key)
        default._arg_params, default._aux_params = dict(arg_params), dict(aux_params)
        loaded.params_initialized = default.params_initialized = True
        return loaded
