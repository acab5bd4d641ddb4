"""Modules in a chain."""

import copy
import logging
from collections import Counter
from typing import Any

from mxops.gluon_compat.io import DataDesc
from mxops.gluon_compat.module.base_module import _SLOW_RATE, _UNIFORM, BaseModule
from mxops.gluon_compat.module.module import Module, _check_values
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol._checkpoints import Params

__all__ = ["SequentialModule"]


class SequentialModule(BaseModule):
    """The outputs of each module are the data of the next."""

    META_TAKE_LABELS = "take_labels"
    META_AUTO_WIRING = "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[BaseModule] = []
        self._metas: list[dict[str, Any]] = []
        self._label_shapes: Any = None

    def add(self, module: BaseModule, **kwargs: Any) -> "SequentialModule":
        """`take_labels=True` gives it the labels. `auto_wiring=True` matches its data by order, not name."""
        if unknown := sorted(kwargs.keys() - {self.META_TAKE_LABELS, self.META_AUTO_WIRING}):
            raise AssertionError(f"expected take_labels or auto_wiring, got {unknown}")
        self._modules.append(module)
        self._metas.append(kwargs)
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    def _labelled(self) -> list[BaseModule]:
        pairs = zip(self._modules, self._metas, strict=True)
        return [module for module, meta in pairs if meta.get(self.META_TAKE_LABELS)]

    @property
    def data_names(self) -> list[str]:
        return self._modules[0].data_names if self._modules else []

    @property
    def output_names(self) -> list[str]:
        return self._modules[-1].output_names if self._modules else []

    @property
    def data_shapes(self) -> Any:
        self._require(params=False)
        return self._modules[0].data_shapes

    @property
    def label_shapes(self) -> Any:
        self._require(params=False)
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        self._require(params=False)
        return self._modules[-1].output_shapes

    def _merged_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        merged = []
        for tables in zip(*(module.get_params() for module in self._modules), strict=True):
            counts = Counter(name for table in tables for name in table)
            if repeated := [name for name, count in counts.items() if count > 1]:
                raise AssertionError(f"more than one module has parameters called {repeated}")
            merged.append({name: array for table in tables for name, array in table.items()})
        return merged[0], merged[1]

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        self._require()
        return self._merged_params()

    def init_params(
        self,
        initializer: Any = _UNIFORM,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            return
        self._require(params=False)
        for module in self._modules:  # a value that a later module refuses must not change an earlier one
            if isinstance(module, Module) and (force_init or not module.params_initialized):
                _check_values(arg_params, module._arg_params, allow_missing, initializer is not None)
                _check_values(aux_params, module._aux_params, allow_missing, initializer is not None)
        for module in self._modules:
            module.init_params(initializer, arg_params, aux_params, allow_missing, force_init, allow_extra)
        self._merged_params()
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
        if self._stays_bound(for_training, inputs_need_grad, force_rebind):
            return
        if shared_module is not None or not self._modules:
            raise AssertionError("a SequentialModule needs at least one module, and takes no shared_module")
        for at, (module, meta) in enumerate(zip(self._modules, self._metas, strict=True)):
            if meta.get(self.META_AUTO_WIRING):
                if len(module.data_names) != len(data_shapes):
                    raise AssertionError(f"module {at} takes {module.data_names}, but gets {data_shapes}")
                data_shapes = [
                    (name, shape) for name, (_, shape) in zip(module.data_names, data_shapes, strict=True)
                ]
            labels = label_shapes if meta.get(self.META_TAKE_LABELS) else None
            needs_grad = inputs_need_grad or (for_training and at > 0)
            module.bind(data_shapes, labels, for_training, needs_grad, force_rebind, None, grad_req)
            data_shapes = module.output_shapes
        self._label_shapes = label_shapes if self._labelled() else None
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SLOW_RATE,
        force_init: bool = False,
    ) -> None:
        if not self._keeps_optimizer(force_init):
            for module in self._modules:
                module.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
            self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require()
        self._modules[0].forward(data_batch, is_train=is_train)
        for before, module in zip(self._modules, self._modules[1:], strict=False):
            data_batch = copy.copy(data_batch)
            data_batch.data = before.get_outputs()
            data_batch.provide_data = [
                DataDesc(name, array.shape, array.dtype)
                for name, array in zip(module.data_names, data_batch.data, strict=False)
            ]
            module.forward(data_batch, is_train=is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._require()
        for module in self._modules[:0:-1]:
            module.backward(out_grads=out_grads)
            out_grads = module.get_input_grads()
        self._modules[0].backward(out_grads=out_grads)

    def update(self) -> None:
        self._require(optimizer=True)
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._require()
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._require()
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._require()
        for module in self._labelled():
            module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        self._require(params=False)
        for module in self._modules:
            module.install_monitor(mon)
