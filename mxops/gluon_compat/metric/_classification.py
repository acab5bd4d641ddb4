"""Metrics that count right and wrong classes."""

import math
from typing import Any

import numpy as np
import torch

import mxops
from mxops.gluon_compat._operators.checks import wrap_axis
from mxops.gluon_compat.metric._base import (
    EvalMetric,
    Names,
    alias,
    check_label_shapes,
    read,
    read_pairs,
    register,
)


def _classes(label: np.ndarray, pred: np.ndarray, axis: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """True and predicted, flattened. A prediction of the label's shape is a class, and otherwise scores."""
    if pred.shape != label.shape:
        pred = pred.argmax(wrap_axis(axis, pred.ndim))
    return check_label_shapes(label.astype(np.int32).ravel(), pred.astype(np.int32).ravel())


@register
@alias("acc")
class Accuracy(EvalMetric):
    """The share of right classes. Predictions are classes, or scores with the classes along `axis`."""

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis, has_global_stats=True)
        self.axis = axis

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in read_pairs(labels, preds):
            true, predicted = _classes(label, pred, self.axis)
            self._add_to_both(int(np.count_nonzero(true == predicted)), len(true))


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(EvalMetric):
    """The share of labels among the `top_k` highest scores of their rows. Ties go to the lower class."""

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if top_k <= 1:
            raise AssertionError(f"expected top_k above 1, got {top_k}; for 1 there is Accuracy")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k, has_global_stats=True)
        self.top_k = top_k

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in read_pairs(labels, preds):
            if pred.ndim != 2:
                raise AssertionError(f"expected a row of scores for each sample, got the shape {pred.shape}")
            if pred.shape[1] < self.top_k:
                raise ValueError(f"expected at least top_k={self.top_k} classes, got {pred.shape[1]}")
            check_label_shapes(label, pred)
            best = mxops.topk(torch.from_numpy(pred), self.top_k, sorted=False).indices.numpy()
            self._add_to_both(int(np.count_nonzero(best == label.astype(np.int32).reshape(-1, 1))), len(pred))


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _correlation(confusion: np.ndarray) -> float:
    """Matthews' coefficient for any number of classes. It is NaN if either side has only one."""
    counts = confusion.astype(np.float64)
    total, by_row, by_column = counts.sum(), counts.sum(1), counts.sum(0)
    spread = (total**2 - by_row @ by_row) * (total**2 - by_column @ by_column)
    return float((total * counts.trace() - by_row @ by_column) / math.sqrt(spread)) if spread else math.nan


def _precision(counts: np.ndarray) -> float:
    return _ratio(counts[1, 1], counts[1].sum())


def _recall(counts: np.ndarray) -> float:
    return _ratio(counts[1, 1], counts[:, 1].sum())


def _fscore(counts: np.ndarray) -> float:
    precision, recall = _precision(counts), _recall(counts)
    return _ratio(2 * precision * recall, precision + recall)


def _local_and_global(statistic: Any, kind: type) -> tuple[Any, Any]:
    return (
        property(lambda self: kind(statistic(self._local))),
        property(lambda self: kind(statistic(self._global))),
    )


class _BinaryClassificationMetrics:
    """Counts by [predicted, true], in which class 1 is positive and any other negative."""

    def __init__(self) -> None:
        self.reset_stats()

    def reset_stats(self) -> None:
        self._global = np.zeros((2, 2), np.int64)
        self.local_reset_stats()

    def local_reset_stats(self) -> None:
        self._local = np.zeros((2, 2), np.int64)

    def update_binary_stats(self, label: Any, pred: Any) -> None:
        true, predicted = check_label_shapes(
            read(label).astype(np.int32).ravel(), read(pred).argmax(1).ravel()
        )
        if len(classes := np.unique(true)) > 2:
            raise ValueError(f"expected labels of two classes, got {classes.tolist()}")
        counts = np.bincount(2 * (predicted == 1) + (true == 1), minlength=4).reshape(2, 2)
        self._local += counts
        self._global += counts

    true_positives, global_true_positives = _local_and_global(lambda counts: counts[1, 1], int)
    false_positives, global_false_positives = _local_and_global(lambda counts: counts[1, 0], int)
    false_negatives, global_false_negatives = _local_and_global(lambda counts: counts[0, 1], int)
    true_negatives, global_true_negatives = _local_and_global(lambda counts: counts[0, 0], int)
    total_examples, global_total_examples = _local_and_global(np.sum, int)
    precision, global_precision = _local_and_global(_precision, float)
    recall, global_recall = _local_and_global(_recall, float)
    fscore, global_fscore = _local_and_global(_fscore, float)

    def matthewscc(self, use_global: bool = False) -> float:
        correlation = _correlation(self._global if use_global else self._local)
        return 0.0 if math.isnan(correlation) else correlation


class _BinaryMetric(EvalMetric):
    """With `average="macro"` it is the mean of a score for each update, and otherwise one score for all."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        self.average = self._average = average
        self.metrics = self._metrics = _BinaryClassificationMetrics()
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def _score(self, use_global: bool) -> float:
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        counts = self.metrics
        for label, pred in zip(*check_label_shapes(labels, preds, True), strict=True):
            counts.update_binary_stats(label, pred)
        if self.average == "macro":
            self._add_to_both(self._score(False), 1)
            counts.reset_stats()
        else:
            self.num_inst, self.global_num_inst = counts.total_examples, counts.global_total_examples
            self.sum_metric = self._score(False) * self.num_inst
            self.global_sum_metric = self._score(True) * self.global_num_inst

    def reset(self) -> None:
        super().reset()
        self.metrics.reset_stats()

    def reset_local(self) -> None:
        super().reset_local()
        self.metrics.local_reset_stats()


@register
class F1(_BinaryMetric):
    """The harmonic mean of precision and recall, for class 1 of two."""

    def __init__(
        self, name: str = "f1", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, use_global: bool) -> float:
        return self.metrics.global_fscore if use_global else self.metrics.fscore


@register
class MCC(_BinaryMetric):
    """Matthews' correlation coefficient for two classes, or 0 where it is undefined."""

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, use_global: bool) -> float:
        return self.metrics.matthewscc(use_global)


@register
class PCC(EvalMetric):
    """Matthews' correlation coefficient for any number of classes.

    `lcm` and `gcm` are the local and the global counts by [predicted, true], over the `k` classes seen.
    """

    lcm: np.ndarray
    gcm: np.ndarray

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        self.k = 2
        super().__init__(name, output_names, label_names, has_global_stats=has_global_stats)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in read_pairs(labels, preds):
            true, predicted = _classes(label, pred)
            if (extra := int(max(true.max(), predicted.max())) + 1 - self.k) > 0:
                self.k += extra
                self.lcm, self.gcm = np.pad(self.lcm, (0, extra)), np.pad(self.gcm, (0, extra))
            for counts in (self.lcm, self.gcm):
                np.add.at(counts, (predicted, true), 1)
        self._add_to_both(0, 1)
        self.sum_metric = _correlation(self.lcm) * self.num_inst
        self.global_sum_metric = _correlation(self.gcm) * self.global_num_inst

    def reset(self) -> None:
        self.global_num_inst, self.global_sum_metric = 0, math.nan
        self.gcm = np.zeros((self.k, self.k))
        self.reset_local()

    def reset_local(self) -> None:
        self.num_inst, self.sum_metric = 0, math.nan
        self.lcm = np.zeros((self.k, self.k))
