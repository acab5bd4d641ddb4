"""The training loop."""

import copy
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat import metric
from mxops.gluon_compat._core.context import Context, cpu, gpu, num_gpus
from mxops.gluon_compat.gluon.contrib.estimator import event_handler as events
from mxops.gluon_compat.gluon.contrib.estimator._events import listed, metrics_of
from mxops.gluon_compat.gluon.contrib.estimator.batch_processor import BatchProcessor
from mxops.gluon_compat.gluon.data import DataLoader
from mxops.gluon_compat.gluon.loss import Loss, SoftmaxCrossEntropyLoss
from mxops.gluon_compat.gluon.trainer import Trainer

__all__ = ["Estimator"]

_EVENTS = {
    "train_begin": events.TrainBegin,
    "epoch_begin": events.EpochBegin,
    "batch_begin": events.BatchBegin,
    "batch_end": events.BatchEnd,
    "epoch_end": events.EpochEnd,
    "train_end": events.TrainEnd,
}


def _checked(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"expected a {kind.__name__} as {what}, got {value!r:.80}")
    return value


def _contexts(context: Any) -> list[Context]:
    contexts = listed(context, Context, "context") or [gpu() if num_gpus() else cpu()]
    if absent := [ctx for ctx in contexts if ctx.device_type == "gpu" and ctx.device_id >= num_gpus()]:
        raise AssertionError(f"{absent[0]} is not available; there are {num_gpus()} GPUs")
    return contexts


def _with_defaults(given: Any, defaults: Sequence[Any]) -> list[Any]:
    """A default is left out if a handler of its class is given. Ties keep the given ones first."""
    handlers = listed(given, events.EventHandler, "event_handlers")
    handlers += [default for default in defaults if not any(isinstance(h, type(default)) for h in handlers)]
    return sorted(handlers, key=lambda handler: getattr(handler, "priority", 0))


class Estimator:
    """Trains `net` on `loss`. What is not given is made: accuracy for a softmax loss, and plain SGD."""

    logger: Any = None

    def __init__(
        self,
        net: Any,
        loss: Loss,
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Any = None,
        trainer: Trainer | None = None,
        context: Any = None,
        val_net: Any = None,
        val_loss: Loss | None = None,
        batch_processor: Any = None,
    ) -> None:
        self.net, self.loss = net, _checked(loss, Loss, "loss")
        self.val_net = net if val_net is None else val_net
        self.val_loss = loss if val_loss is None else _checked(val_loss, Loss, "val_loss")
        self._train_metrics, self._val_metrics = metrics_of(train_metrics), metrics_of(val_metrics)
        self._complete_metrics()
        self.logger = logging.Logger("Estimator", logging.INFO)  # its own, which no other estimator shares
        self.logger.addHandler(logging.StreamHandler(sys.stdout))
        self.context = _contexts(context)
        if any(parameter._data is None for parameter in net.collect_params().values()):
            net.initialize(**{"init": initializer} if initializer else {}, ctx=self.context)
        elif initializer:
            warnings.warn("the network is already initialized, so the initializer is not used", stacklevel=2)
        if trainer is None:
            warnings.warn("no trainer was given; using SGD with a learning rate of 0.001", stacklevel=2)
            trainer = Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001})
        self.trainer = _checked(trainer, Trainer, "trainer")
        self.batch_processor = BatchProcessor() if batch_processor is None else batch_processor
        if not all(
            callable(getattr(self.batch_processor, f"{name}_batch", None)) for name in ("fit", "evaluate")
        ):
            raise ValueError("a batch_processor needs the methods fit_batch and evaluate_batch")

    def _complete_metrics(self) -> None:
        if not self._train_metrics:
            self._train_metrics += [metric.Accuracy()] * isinstance(self.loss, SoftmaxCrossEntropyLoss)
            self._train_metrics.append(metric.Loss(self.loss.name.rstrip("0123456789")))
        self._val_metrics = self._val_metrics or copy.deepcopy(self._train_metrics)
        for word, metrics in ("training", self._train_metrics), ("validation", self._val_metrics):
            for one in metrics:
                one.name = f"{word} {one.name}"

    @property
    def train_metrics(self) -> list[Any]:
        return self._train_metrics

    @property
    def val_metrics(self) -> list[Any]:
        return self._val_metrics

    def _tell(self, handlers: Sequence[Any], event: str, **details: Any) -> bool:
        """Whether any asks to stop. All are told first."""
        answers = [getattr(h, event)(self, **details) for h in handlers if isinstance(h, _EVENTS[event])]
        return any(answers)

    def _run_epoch(self, data: DataLoader, process: Any, batch_axis: int, handlers: Sequence[Any]) -> bool:
        self._tell(handlers, "epoch_begin")
        for batch in data:
            self._tell(handlers, "batch_begin", batch=batch)
            _, label, pred, loss = process(self, batch, batch_axis)
            if self._tell(handlers, "batch_end", batch=batch, pred=pred, label=label, loss=loss):
                break
        return self._tell(handlers, "epoch_end")

    def _prepare_default_validation_handlers(self, event_handlers: Any) -> list[Any]:
        defaults = events.MetricHandler(self.val_metrics), events.LoggingHandler(metrics=self.val_metrics)
        return _with_defaults(event_handlers, defaults)

    def _prepare_default_handlers(self, val_data: Any, event_handlers: Any) -> list[Any]:
        defaults = [events.GradientUpdateHandler(), events.MetricHandler(self.train_metrics)]
        defaults += [] if val_data is None else [events.ValidationHandler(val_data, self.evaluate)]
        stopping = events.StoppingHandler(self.max_epoch, self.max_batch)
        handlers = [*listed(event_handlers, events.EventHandler, "event_handlers"), stopping]
        return _with_defaults(handlers, [*defaults, events.LoggingHandler(metrics=self.train_metrics)])

    def evaluate(self, val_data: DataLoader, batch_axis: int = 0, event_handlers: Any = None) -> None:
        """The results are in `val_metrics`."""
        _checked(val_data, DataLoader, "val_data")
        for one in self.val_metrics:
            one.reset()
        handlers = self._prepare_default_validation_handlers(event_handlers)
        self._run_epoch(val_data, self.batch_processor.evaluate_batch, batch_axis, handlers)

    def fit(
        self,
        train_data: DataLoader,
        val_data: DataLoader | None = None,
        epochs: int | None = None,
        event_handlers: Any = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> None:
        """For a number of `epochs`, or of `batches`."""
        _checked(train_data, DataLoader, "train_data")
        if bool(epochs) == bool(batches) or min(epochs or 1, batches or 1) < 0:
            raise ValueError(f"expected either epochs or batches, above 0; got {epochs} and {batches}")
        if batches and not len(train_data):
            raise ValueError("train_data has no batches")
        self.max_epoch, self.max_batch, self.batch_axis = epochs, batches, batch_axis
        handlers = self._prepare_default_handlers(val_data, event_handlers)
        self._tell(handlers, "train_begin")
        while not self._run_epoch(train_data, self.batch_processor.fit_batch, batch_axis, handlers):
            pass
        self._tell(handlers, "train_end")
