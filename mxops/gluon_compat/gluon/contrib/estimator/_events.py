"""The moments of a run, as base classes of the handlers that want to hear of them."""

import warnings
from typing import Any

import numpy as np

from mxops.gluon_compat.metric import CompositeEvalMetric, EvalMetric


class EventHandler:
    """Handlers run in rising order of `priority`, which is 0 if they have none."""


class TrainBegin(EventHandler):
    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        pass


class TrainEnd(EventHandler):
    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        pass


class EpochBegin(EventHandler):
    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        pass


class EpochEnd(EventHandler):
    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """True ends the run."""
        return False


class BatchBegin(EventHandler):
    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        pass


class BatchEnd(EventHandler):
    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """It gets `batch`, `pred`, `label` and `loss`. True ends the epoch."""
        return False


def listed(items: Any, kind: type, what: str) -> list[Any]:
    found = [items] if isinstance(items, kind) else [] if items is None else items
    if not isinstance(found, list | tuple) or not all(isinstance(item, kind) for item in found):
        raise ValueError(f"expected a {kind.__name__} or a list of them as {what}, got {items!r}")
    return list(found)


def metrics_of(metrics: Any) -> list[Any]:
    return listed(
        metrics.metrics if isinstance(metrics, CompositeEvalMetric) else metrics, EvalMetric, "metrics"
    )


def is_better(monitor: Any, mode: str) -> np.ufunc:
    """In the mode 'auto', accuracies and F1 scores should rise and everything else should fall."""
    if not isinstance(monitor, EvalMetric):
        raise ValueError(f"expected one of the estimator's train_metrics or val_metrics, got {monitor!r}")
    if mode not in ("auto", "min", "max"):
        warnings.warn(
            f"expected the mode 'min', 'max' or 'auto', got {mode!r}; using 'auto'", RuntimeWarning, 3
        )
    if mode not in ("min", "max"):
        mode = "max" if any(word in monitor.get()[0].lower() for word in ("acc", "f1")) else "min"
    return np.greater if mode == "max" else np.less


def value_of(monitor: EvalMetric) -> float | None:
    name, value = monitor.get()
    if np.isnan(value):
        warnings.warn(f"{name} has no value; is it one of the estimator's own metrics?", RuntimeWarning, 2)
        return None
    return value
