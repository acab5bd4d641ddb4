"""Metrics for predictions of real numbers."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mxops.gluon_compat.metric._base import EvalMetric, Names, alias, check_label_shapes, read_pairs, register


def _errors(labels: Any, preds: Any) -> list[np.ndarray]:
    """A vector counts as a column."""
    columns = [
        [side[:, None] if side.ndim == 1 else side for side in pair] for pair in read_pairs(labels, preds)
    ]
    return [label - pred for label, pred in columns]


@register
class MAE(EvalMetric):
    """The mean over batches of their mean absolute error."""

    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for errors in _errors(labels, preds):
            self._add_to_both(float(np.abs(errors).mean()), 1)


@register
class MSE(EvalMetric):
    """The mean over batches of their mean squared error."""

    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for errors in _errors(labels, preds):
            self._add_to_both(float((errors**2.0).mean()), 1)


@register
class RMSE(EvalMetric):
    """The mean over batches of the root of their mean squared error."""

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for errors in _errors(labels, preds):
            self._add_to_both(math.sqrt((errors**2.0).mean()), 1)


@dataclass(frozen=True)
class _Moments:
    """Of two variables. Products are taken about the means, so that large means cost no precision."""

    count: int = 0
    means: np.ndarray = field(default_factory=lambda: np.zeros(2))
    products: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))

    @staticmethod
    def of(first: np.ndarray, second: np.ndarray) -> "_Moments":
        values = np.array([first.ravel(), second.ravel()], np.float64)
        means = values.mean(1)
        centred = values - means[:, None]
        return _Moments(first.size, means, centred @ centred.T)

    def __add__(self, other: "_Moments") -> "_Moments":
        count, shift = self.count + other.count, other.means - self.means
        share = other.count / count
        between = np.outer(shift, shift) * self.count * share
        return _Moments(count, self.means + shift * share, self.products + other.products + between)

    def correlation(self) -> float:
        spread = math.sqrt(self.products[0, 0] * self.products[1, 1])
        return float(np.clip(self.products[0, 1] / spread, -1, 1)) if spread else math.nan


@register
@alias("pearsonr")
class PearsonCorrelation(EvalMetric):
    """With `average="macro"`, the mean of each batch's correlation; with "micro", that of all samples."""

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        self.average = average
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in read_pairs(labels, preds):
            batch = _Moments.of(*check_label_shapes(label, pred, shape=True))
            self._add_to_both(batch.correlation(), 1)
            if self.average != "macro":
                self._local += batch
                self._global += batch
                self.sum_metric = self._local.correlation() * self.num_inst
                self.global_sum_metric = self._global.correlation() * self.global_num_inst

    def reset_micro(self) -> None:
        self._local = self._global = _Moments()

    def reset(self) -> None:
        super().reset()
        self.reset_micro()

    def reset_local(self) -> None:
        super().reset_local()
        self._local = _Moments()
