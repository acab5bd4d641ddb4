"""The loops that train, score and predict, written on the steps that each kind of module defines."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mxops.gluon_compat import metric, ndarray
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.initializer import Uniform
from mxops.gluon_compat.io import DataBatch
from mxops.gluon_compat.module._inputs import _check_input_names, _parse_data_desc
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol._checkpoints import BatchEndParam, Params, _read_params, _write_params

__all__ = ["BaseModule", "_check_input_names", "_parse_data_desc"]

_UNIFORM = Uniform(0.01)
_SLOW_RATE = (("learning_rate", 0.01),)


def _as_list(things: Any) -> list[Any]:
    return list(things) if isinstance(things, list | tuple) else [things]


def _notify(callbacks: Any, *arguments: Any) -> None:
    for callback in () if callbacks is None else _as_list(callbacks):
        callback(*arguments)


def _as_metric(given: Any) -> Any:
    return given if isinstance(given, metric.EvalMetric) else metric.create(given)


def _undefined(module: "BaseModule", name: str) -> NotImplementedError:
    return NotImplementedError(f"{type(module).__name__} does not define {name}")


def _required(name: str) -> Any:
    def read(self: "BaseModule") -> Any:
        raise _undefined(self, name)

    return property(read)


class BaseModule:
    """A computation with parameters. It needs `bind`, `init_params` and `init_optimizer`, or `fit`."""

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.params_initialized = self.optimizer_initialized = False
        self.for_training = self.inputs_need_grad = False
        self._symbol: Any = None
        self._total_exec_bytes = 0

    def _require(self, params: bool = True, optimizer: bool = False) -> None:
        if not self.binded:
            raise AssertionError("the module is not bound yet; call bind first")
        if params and not self.params_initialized:
            raise AssertionError("the module has no parameters yet; call init_params or set_params first")
        if optimizer and not self.optimizer_initialized:
            raise AssertionError("the module has no optimizer yet; call init_optimizer first")

    def _stays_bound(self, for_training: bool, inputs_need_grad: bool, force_rebind: bool) -> bool:
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return True
        if inputs_need_grad and not for_training:
            raise AssertionError("inputs_need_grad needs for_training=True")
        return False

    def _keeps_optimizer(self, force_init: bool) -> bool:
        self._require()
        if keeps := self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
        return keeps

    def _measure(self, eval_metric: Any, batch: Any) -> None:
        if isinstance(batch, list):
            self.update_metric(eval_metric, [part.label for part in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    def _inferred(self, data: Any, count: int | None, reset: bool, sparse_row_id_fn: Any) -> Iterator[Any]:
        """Each batch, once the module has run on it."""
        self._require()
        if reset:
            data.reset()
        for batch in itertools.islice(data, None if count is None or count < 0 else int(count)):
            self.prepare(batch, sparse_row_id_fn=sparse_row_id_fn)
            self.forward(batch, is_train=False)
            yield batch

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Callable[[Any], Any] | None = None,
    ) -> list[tuple[str, Any]]:
        """The metric's names and values. Samples that pad the last batch count too."""
        eval_metric, nbatch = _as_metric(eval_metric), 0
        eval_metric.reset()
        for eval_batch in self._inferred(eval_data, num_batch, reset, sparse_row_id_fn):
            self._measure(eval_metric, eval_batch)
            if batch_end_callback is not None:
                _notify(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            nbatch += 1
        _notify(score_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: Callable[[Any], Any] | None = None,
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """(outputs, number, batch) without the padding. The next batch overwrites the outputs."""
        for number, batch in enumerate(self._inferred(eval_data, num_batch, reset, sparse_row_id_fn)):
            pad = batch.pad or 0
            yield [output[0 : len(output) - pad] for output in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Callable[[Any], Any] | None = None,
    ) -> Any:
        """The outputs for an iterator, or the first output for one array."""
        self._require()
        if isinstance(eval_data, NDArray | np.ndarray):
            self.forward(
                DataBatch([eval_data if isinstance(eval_data, NDArray) else ndarray.array(eval_data)])
            )
            return self.get_outputs()[0]
        if not hasattr(eval_data, "reset"):
            raise ValueError(f"expected an array or a DataIter, got {type(eval_data).__name__}")
        batches = [
            [output.copy() for output in outputs]
            for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)
        ]
        if not (batches and merge_batches):
            return batches
        if len(set(map(len, batches))) > 1:
            raise AssertionError("the batches give different numbers of outputs; pass merge_batches=False")
        merged = [ndarray.concat(*parts, dim=0) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SLOW_RATE,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = _UNIFORM,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        """Trains from `begin_epoch` up to `num_epoch`. Each callback may be a list of them."""
        if num_epoch is None:
            raise AssertionError("fit needs num_epoch")
        self.bind(
            data_shapes=train_data.provide_data,
            label_shapes=train_data.provide_label,
            for_training=True,
            force_rebind=force_rebind,
        )
        if monitor is not None:
            self.install_monitor(monitor)
        given = {"arg_params": arg_params, "aux_params": aux_params}
        self.init_params(initializer=initializer, allow_missing=allow_missing, force_init=force_init, **given)  # type: ignore[arg-type]
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        validation_metric = eval_metric if validation_metric is None else validation_metric
        eval_metric = _as_metric(eval_metric)
        # Callbacks get locals(), and read names such as self, epoch and data_batch there.
        for epoch in range(begin_epoch, num_epoch):
            tic = time.time()
            eval_metric.reset()
            self._begin_epoch(epoch, train_data)
            data_iter, nbatch = iter(train_data), 0
            if (data_batch := next(data_iter, None)) is None:
                raise ValueError("the training data gave no batch; reset the iterator if it has been used")
            if sparse_row_id_fn is not None:
                self.prepare(data_batch, sparse_row_id_fn=sparse_row_id_fn)
            while data_batch is not None:
                if monitor is not None:
                    monitor.tic()
                self.forward_backward(data_batch)
                self.update()
                self._measure(eval_metric, data_batch)
                next_data_batch = next(data_iter, None)
                if end_of_batch := next_data_batch is None:
                    eval_name_vals = eval_metric.get_global_name_value()  # before a callback resets it
                else:
                    self.prepare(next_data_batch, sparse_row_id_fn=sparse_row_id_fn)
                if monitor is not None:
                    monitor.toc_print()
                if batch_end_callback is not None:
                    _notify(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
                data_batch, nbatch = next_data_batch, nbatch + 1
            self._report(epoch, "Train", eval_name_vals)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - tic)
            arg_params, aux_params = self.get_params()
            self.set_params(arg_params, aux_params)  # every context goes on from the mean statistics
            _notify(epoch_end_callback, epoch, self.symbol, arg_params, aux_params)
            if eval_data is not None:
                scores = self.score(
                    eval_data,
                    validation_metric,
                    batch_end_callback=eval_batch_end_callback,
                    score_end_callback=eval_end_callback,
                    epoch=epoch,
                )
                self._report(epoch, "Validation", scores)
            train_data.reset()

    def _begin_epoch(self, epoch: int, train_data: Any) -> None:
        """For a subclass that needs a pass of its own over the data."""

    def _report(self, epoch: int, stage: str, scores: list[tuple[str, Any]]) -> None:
        for name, value in scores:
            self.logger.info(f"Epoch[%d] {stage}-%s=%f", epoch, name, value)

    @property
    def symbol(self) -> Any:
        return self._symbol

    data_names = _required("data_names")
    output_names = _required("output_names")
    data_shapes = _required("data_shapes")
    label_shapes = _required("label_shapes")
    output_shapes = _required("output_shapes")

    def set_params(
        self,
        arg_params: Params | None,
        aux_params: Params | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        self.init_params(
            initializer=None,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
            allow_extra=allow_extra,
        )

    def save_params(self, fname: Any) -> None:
        _write_params(fname, *self.get_params())

    def load_params(self, fname: Any) -> None:
        self.set_params(*_read_params(fname, strict=True))

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._require()
        return []

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        self._require()
        if states or value:
            raise AssertionError(f"{type(self).__name__} has no states")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Callable[[Any], Any] | None = None) -> None:
        """Gets ready for a batch. `sparse_row_id_fn(batch)` gives the rows it needs, by parameter."""
        if sparse_row_id_fn is not None:
            raise _undefined(self, "prepare with a sparse_row_id_fn")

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
        """Allocates for inputs of these shapes: lists of DataDescs, or of (name, shape)."""
        raise _undefined(self, "bind")

    def init_params(
        self,
        initializer: Any = _UNIFORM,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Copies the given values. `initializer` makes the others, where that is allowed or none is given."""
        raise _undefined(self, "init_params")

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SLOW_RATE,
        force_init: bool = False,
    ) -> None:
        raise _undefined(self, "init_optimizer")

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The parameters and the auxiliary states, on the CPU."""
        raise _undefined(self, "get_params")

    def install_monitor(self, mon: Any) -> None:
        raise _undefined(self, "install_monitor")

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """`is_train` defaults to `for_training`."""
        raise _undefined(self, "forward")

    def backward(self, out_grads: Any = None) -> None:
        raise _undefined(self, "backward")

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """An array for each output or, unmerged, a list with its part on each context."""
        raise _undefined(self, "get_outputs")

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        raise _undefined(self, "get_input_grads")

    def update(self) -> None:
        raise _undefined(self, "update")

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """With `pre_sliced`, `labels` has a list for each context."""
        raise _undefined(self, "update_metric")


_publish(__name__)
