"""A module that corrects each batch's gradient with those of a snapshot of its weights."""

import logging
from typing import Any

from mxops.gluon_compat._core.context import cpu
from mxops.gluon_compat.module import Module
from mxops.gluon_compat.ndarray import NDArray

__all__ = ["SVRGModule"]


class SVRGModule(Module):
    """Steps along the gradient, minus the snapshot's on the same batch, plus the snapshot's mean on all data.

    `fit` takes a snapshot every `update_freq` epochs. In a loop of your own, call `update_full_grads`.
    """

    def __init__(
        self,
        symbol: Any,
        data_names: Any = ("data",),
        label_names: Any = ("softmax_label",),
        logger: Any = logging,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Any = None,
        state_names: Any = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
        update_freq: int | None = None,
    ) -> None:
        if not isinstance(update_freq, int):
            raise TypeError(f"expected a whole number of epochs as update_freq, got {update_freq!r}")
        if update_freq <= 0:
            raise ValueError(f"expected a positive update_freq, got {update_freq}")
        shared = symbol, data_names, label_names, logger, context or cpu(), work_load_list, fixed_param_names
        self._mod_aux = Module(*shared, state_names, group2ctxs, compression_params)
        super().__init__(*shared, state_names, group2ctxs, compression_params)
        self.update_freq = update_freq
        self._param_dict: list[dict[str, NDArray]] = []  # the mean gradients, for each context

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
        leading = data_shapes, label_shapes, for_training, inputs_need_grad, force_rebind
        super().bind(*leading, shared_module, grad_req)
        if for_training:
            self._mod_aux.bind(*leading, None, grad_req)

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        super().reshape(data_shapes, label_shapes)
        if self._mod_aux.binded:
            self._mod_aux.reshape(data_shapes, label_shapes)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        super().forward(data_batch, is_train)
        if self._param_dict and (self.for_training if is_train is None else is_train):
            self._mod_aux.forward(data_batch, True)

    def backward(self, out_grads: Any = None) -> None:
        super().backward(out_grads)
        if self._param_dict:
            self._mod_aux.backward(out_grads)

    def update(self) -> None:
        if not self._param_dict:
            raise AssertionError("call update_full_grads before update")
        self._update_svrg_gradients()
        super().update()

    def _update_svrg_gradients(self) -> None:
        for own, snapshot, mean in zip(
            _gradients(self), _gradients(self._mod_aux), self._param_dict, strict=True
        ):
            for name, gradient in own.items():
                gradient[:] = self._svrg_grads_update_rule(gradient, snapshot[name], mean[name])

    def _svrg_grads_update_rule(self, current: NDArray, snapshot: NDArray, mean: NDArray) -> NDArray:
        return current - snapshot + mean

    def update_full_grads(self, train_data: Any) -> None:
        """Takes a snapshot, and a pass over `train_data` for its mean gradient."""
        self._mod_aux.set_params(*self.get_params())
        sums = [{name: grad.zeros_like() for name, grad in own.items()} for own in _gradients(self._mod_aux)]
        batches = 0.0
        train_data.reset()
        for batch in train_data:
            self._mod_aux.forward_backward(batch)
            batches += 1 - (batch.pad or 0) / len(batch.data[0])
            for total, own in zip(sums, _gradients(self._mod_aux), strict=True):
                for name, gradient in own.items():
                    total[name] += gradient
        if not batches:
            raise ValueError("the training data gave no batch")
        self._param_dict = [{name: value / batches for name, value in total.items()} for total in sums]

    def _begin_epoch(self, epoch: int, train_data: Any) -> None:
        if epoch % self.update_freq == 0 or not self._param_dict:
            self.update_full_grads(train_data)
            train_data.reset()


def _gradients(module: Module) -> list[dict[str, Any]]:
    """For each context, of the parameters that are trained."""
    return [
        {name: grad for name in module._param_names if (grad := executor.grad_dict.get(name)) is not None}
        for executor in module._exec_group.execs
    ]
