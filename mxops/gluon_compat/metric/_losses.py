"""Metrics that average a loss: one that the network computed, or the log of a predicted probability."""

import math
from typing import Any

import numpy as np

from mxops.gluon_compat._operators.checks import wrap_axis
from mxops.gluon_compat.metric._base import EvalMetric, Names, alias, listed, read, read_pairs, register


@register
class Loss(EvalMetric):
    """The mean of all elements of the predictions. It does not look at the labels."""

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, _: Any, preds: Any) -> None:
        for losses in map(read, listed(preds)):
            self._add_to_both(float(losses.sum()), losses.size)


@register
class Torch(Loss):
    """`Loss` under another name."""

    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    """`Loss` under another name."""

    def __init__(self, name: str = "caffe", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


def _one_label_a_row(label: np.ndarray, pred: np.ndarray, rows: int) -> None:
    if label.size != rows:
        raise AssertionError(
            f"expected {rows} labels for predictions of shape {pred.shape}, got {label.size}"
        )


class _LogLoss(EvalMetric):
    def __init__(self, eps: float, name: str, output_names: Names, label_names: Names) -> None:
        super().__init__(name, output_names, label_names, eps=eps, has_global_stats=True)
        self.eps = eps

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in read_pairs(labels, preds):
            _one_label_a_row(label, pred, len(pred))
            likelihoods = pred[np.arange(len(pred)), label.ravel().astype(np.int64)]
            self._add_to_both(-float(np.log(likelihoods + self.eps).sum()), len(pred))


@register
@alias("ce")
class CrossEntropy(_LogLoss):
    """The mean of `-log(pred[label] + eps)`, for rows of probabilities."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
@alias("nll_loss")
class NegativeLogLikelihood(_LogLoss):
    """The mean of `-log(pred[label] + eps)`, for rows of probabilities."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(EvalMetric):
    """`exp` of the mean of `-log(pred[label])`, over the labels other than `ignore_label`."""

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, has_global_stats=True)
        self.ignore_label, self.axis = ignore_label, axis

    def update(self, labels: Any, preds: Any) -> None:
        if len(labels) != len(preds):
            raise AssertionError(
                f"expected as many labels as predictions, got {len(labels)} and {len(preds)}"
            )
        for label, pred in read_pairs(labels, preds):
            rows = np.moveaxis(pred, wrap_axis(self.axis, pred.ndim), -1)
            _one_label_a_row(label, pred, math.prod(rows.shape[:-1]))
            label = label.reshape(*rows.shape[:-1], 1)
            likelihoods = np.take_along_axis(rows, label.astype(np.int64).clip(0, rows.shape[-1] - 1), -1)
            if self.ignore_label is not None:
                likelihoods = likelihoods[label != self.ignore_label]
            self._add_to_both(-float(np.log(np.maximum(likelihoods, 1e-10)).sum()), likelihoods.size)

    def get(self) -> tuple[str, float]:
        return self.name, math.exp(super().get()[1])

    def get_global(self) -> tuple[str, float]:
        return self.name, math.exp(super().get_global()[1])
