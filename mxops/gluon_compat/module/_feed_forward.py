"""MXNet's oldest way to train, on top of `Module`."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat._core.context import Context, cpu
from mxops.gluon_compat.callback import LogValidationMetricsCallback
from mxops.gluon_compat.io import NDArrayIter, ResizeIter
from mxops.gluon_compat.module.base_module import _UNIFORM, BaseModule, _as_metric
from mxops.gluon_compat.module.bucketing_module import BucketingModule
from mxops.gluon_compat.module.module import Module
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol, _checkpoints
from mxops.gluon_compat.symbol._checkpoints import Params

_LOG_VALIDATION = LogValidationMetricsCallback()


def _names(shapes: Any) -> list[str]:
    return [name for name, _ in shapes or ()]


class FeedForward:
    """`symbol` may be a function of the bucket key. `kwargs` are the settings of the optimizer."""

    def __init__(
        self,
        symbol: Any,
        ctx: Context | Sequence[Context] | None = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = _UNIFORM,
        numpy_batch_size: int = 128,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        warnings.warn("FeedForward is deprecated; mod.Module replaces it", DeprecationWarning, stacklevel=2)
        self.symbol: Any = symbol if isinstance(symbol, Symbol) else None
        self.sym_gen: Any = None if isinstance(symbol, Symbol) else symbol
        self.ctx = [ctx] if isinstance(ctx, Context) else list(ctx or [cpu()])
        self.num_epoch, self.epoch_size, self.begin_epoch = num_epoch, epoch_size, begin_epoch
        self.optimizer, self.kwargs, self.initializer = optimizer, kwargs, initializer
        self.numpy_batch_size, self.allow_extra_params = numpy_batch_size, allow_extra_params
        self.arg_params, self.aux_params = arg_params, aux_params

    def _batches(self, x: Any, y: Any, is_train: bool) -> Any:
        if not isinstance(x, np.ndarray | NDArray):
            if not hasattr(x, "provide_data"):
                raise TypeError(f"expected an array or a DataIter, got {type(x).__name__}")
            return x
        if y is None and is_train:
            raise ValueError("training on an array needs the labels y")
        y = np.zeros(len(x)) if y is None else y
        if len(y) != len(x) or y.size != len(x):
            raise ValueError(f"expected one label for each of {len(x)} samples, got the shape {y.shape}")
        size, last = min(len(x), self.numpy_batch_size), "roll_over" if is_train else "pad"
        return NDArrayIter(x, y.reshape(-1), size, shuffle=is_train, last_batch_handle=last)

    def _module(self, batches: Any, **settings: Any) -> BaseModule:
        data, labels = _names(batches.provide_data), _names(batches.provide_label)
        if self.sym_gen is None:
            return Module(
                self.symbol, data, [n for n in labels if n in self.symbol.list_arguments()], **settings
            )
        key = batches.default_bucket_key
        module = BucketingModule(lambda key: (self.sym_gen(key), data, labels), key, **settings)
        self.symbol = module._default.symbol
        return module

    def _predictor(self, batches: Any) -> BaseModule:
        if self.arg_params is None:
            raise AssertionError("the model has no parameters yet; fit or load it first")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # labels need not match here
            module = self._module(batches, context=self.ctx[0])
            module.bind(batches.provide_data, for_training=False)
        module.set_params(self.arg_params, self.aux_params, True, allow_extra=self.allow_extra_params)
        return module

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        """Numpy arrays: the outputs or, with `return_data`, (outputs, data, labels)."""
        batches, rows = self._batches(X, None, False), []
        for outputs, _, batch in self._predictor(batches).iter_predict(batches, num_batch, reset):
            inputs = [batch.data, batch.label or []] if return_data else []
            unpadded = [[array[: len(array) - (batch.pad or 0)] for array in group] for group in inputs]
            rows.append([[array.asnumpy() for array in group] for group in (outputs, *unpadded)])
        groups = [list(map(np.concatenate, zip(*group, strict=True))) for group in zip(*rows, strict=True)]
        results = tuple(group[0] if len(group) == 1 else group for group in groups)
        return results if return_data else results[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        batches, eval_metric = self._batches(X, None, False), _as_metric(eval_metric)
        self._predictor(batches).score(batches, eval_metric, num_batch, batch_end_callback, reset=reset)
        return eval_metric.get()[1]

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Sequence[float] | None = None,
        monitor: Any = None,
        eval_end_callback: Any = _LOG_VALIDATION,
        eval_batch_end_callback: Any = None,
    ) -> None:
        """`eval_data` is an iterator, or a pair of data and labels."""
        batches = self._batches(X, y, True)
        if isinstance(eval_data, tuple | list):
            data, labels = (np.array(part) if isinstance(part, list) else part for part in eval_data)
            eval_data = self._batches(data, labels, True)
        module = self._module(
            batches, logger=logger or logging, context=self.ctx, work_load_list=work_load_list
        )
        batches.reset()
        if self.epoch_size is not None:
            batches = ResizeIter(batches, self.epoch_size, reset_internal=False)
        module.fit(
            batches,
            eval_data,
            eval_metric,
            epoch_end_callback,
            batch_end_callback,
            kvstore,
            self.optimizer,
            self.kwargs,
            None if eval_end_callback is _LOG_VALIDATION else eval_end_callback,  # the module logs the same
            eval_batch_end_callback,
            self.initializer,
            self.arg_params,
            self.aux_params,
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )
        self.arg_params, self.aux_params = module.get_params()

    def save(self, prefix: Any, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        epoch = self.num_epoch if epoch is None else epoch
        if epoch is None or self.arg_params is None:
            raise AssertionError("save needs an epoch, and a model that has parameters")
        _checkpoints.save_checkpoint(
            prefix, epoch, self.symbol, self.arg_params, self.aux_params or {}, remove_amp_cast
        )

    @staticmethod
    def load(prefix: Any, epoch: int, ctx: Any = None, **kwargs: Any) -> "FeedForward":
        symbol, args, states = _checkpoints.load_checkpoint(prefix, epoch)
        return FeedForward(symbol, ctx, arg_params=args, aux_params=states, begin_epoch=epoch, **kwargs)

    @staticmethod
    def create(
        symbol: Any,
        X: Any,
        y: Any = None,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = _UNIFORM,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Sequence[float] | None = None,
        eval_end_callback: Any = _LOG_VALIDATION,
        eval_batch_end_callback: Any = None,
        **kwargs: Any,
    ) -> "FeedForward":
        """A new model, fitted."""
        fitted = FeedForward(symbol, ctx, num_epoch, epoch_size, optimizer, initializer, **kwargs)
        training = eval_data, eval_metric, epoch_end_callback, batch_end_callback, kvstore, logger
        fitted.fit(X, y, *training, work_load_list, None, eval_end_callback, eval_batch_end_callback)
        return fitted
