"""Modules without parameters, which compute in Python."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from mxops.gluon_compat import ndarray
from mxops.gluon_compat.module.base_module import _SLOW_RATE, _UNIFORM, BaseModule, _undefined
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol._checkpoints import Params

__all__ = ["PythonLossModule", "PythonModule"]


class PythonModule(BaseModule):
    """A subclass defines `_compute_output_shapes`, `forward`, `backward` and the getters of their results."""

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = logging,
    ) -> None:
        super().__init__(logger)
        self._data_names, self._output_names = list(data_names), output_names
        self._label_names = None if label_names is None else list(label_names)
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._output_shapes: Any = None

    data_names = property(lambda self: self._data_names)
    output_names = property(lambda self: self._output_names)
    data_shapes = property(lambda self: self._data_shapes)
    label_shapes = property(lambda self: self._label_shapes)
    output_shapes = property(lambda self: self._output_shapes)

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        return {}, {}

    def init_params(
        self,
        initializer: Any = _UNIFORM,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        self.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SLOW_RATE,
        force_init: bool = False,
    ) -> None:
        self.optimizer_initialized = True

    def update(self) -> None:
        """There is nothing to update."""

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        if self._label_shapes is None:
            return
        if pre_sliced:
            raise RuntimeError("a PythonModule runs on one context, so it takes no pre-sliced labels")
        eval_metric.update(labels, self.get_outputs())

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
        if grad_req != "write":
            raise AssertionError(f"a PythonModule supports only grad_req='write', got {grad_req!r}")
        for names, shapes in ((self._data_names, data_shapes), (self._label_names, label_shapes)):
            if shapes is not None and [name for name, _ in shapes] != names:
                raise AssertionError(f"expected shapes for {names}, got {shapes}")
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self._data_shapes, self._label_shapes = data_shapes, label_shapes
        self._output_shapes, self.binded = self._compute_output_shapes(), True

    def _compute_output_shapes(self) -> list[tuple[str, Any]]:
        raise _undefined(self, "_compute_output_shapes")


class PythonLossModule(PythonModule):
    """Passes its scores on unchanged. `grad_func(scores, labels)` gives the loss's gradient."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = logging,
        grad_func: Callable[[NDArray, NDArray], Any] | None = None,
    ) -> None:
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        if len(data_names) != 1 or len(label_names) != 1:
            raise AssertionError(
                f"expected one data name and one label name, got {data_names}, {label_names}"
            )
        if not (grad_func is None or callable(grad_func)):
            raise AssertionError(f"expected a function as grad_func, got {type(grad_func).__name__}")
        self._name, self._grad_func = name, grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def _compute_output_shapes(self) -> list[tuple[str, Any]]:
        return [(self._output_names[0], self._data_shapes[0][1])]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._scores = data_batch.data[0]
        if self.for_training if is_train is None else is_train:
            self._labels = data_batch.label[0]

    def backward(self, out_grads: Any = None) -> None:
        if out_grads is not None or not self.for_training:
            raise AssertionError("a loss takes no out_grads, and has to be bound with for_training=True")
        self._backward_impl()

    def _backward_impl(self) -> None:
        """Sets `_scores_grad`."""
        if self._grad_func is None:
            raise _undefined(self, "_backward_impl, and has no grad_func")
        grad = self._grad_func(self._scores, self._labels)
        self._scores_grad = grad if isinstance(grad, NDArray) else ndarray.array(grad)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores if merge_multi_context else [self._scores]]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]
