"""Losses. Unless one says otherwise, it gives a value for each sample: the mean over the other axes."""

import math
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.dtypes import numeric_types
from mxops.gluon_compat._operators.table import OPERATORS, Operator
from mxops.gluon_compat.gluon.block import HybridBlock
from mxops.gluon_compat.ndarray._array import NDArray, invoke_dense

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_TINY = 1e-12  # keeps logarithms and quotients finite


def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    """Times a number, and times an array that broadcasts against the loss."""
    if not (weight is None or isinstance(weight, numeric_types)):
        raise AssertionError(f"expected a number as weight, got {type(weight).__name__}")
    weighted = loss if sample_weight is None else F.broadcast_mul(loss, sample_weight)
    return weighted if weight is None else weighted * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    if isinstance(x, NDArray):
        return x if x.shape == y.shape else x.reshape(y.shape)
    return F.reshape_like(x, y)


def _softplus_tail(F: Any, x: Any) -> Any:
    """log(1 + exp(x)) - relu(x), which cannot overflow."""
    return F.Activation(-F.abs(x), act_type="softrelu")


def _logit_cross_entropy(F: Any, logit: Any, label: Any) -> Any:
    return F.relu(logit) - logit * label + _softplus_tail(F, logit)


class Loss(HybridBlock):
    """`weight` scales the whole loss, and `batch_axis` is the axis that stays."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _sample_means(self, F: Any, losses: Any, sample_weight: Any) -> Any:
        weighted = _apply_weighting(F, losses, self._weight, sample_weight)
        return F.mean(weighted, axis=self._batch_axis, exclude=True)


class _PairLoss(Loss):
    """Has a label for each prediction, in any shape."""

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._sample_means(F, self._losses(F, pred, _reshape_like(F, label, pred)), sample_weight)


class L2Loss(_PairLoss):
    """Half the squared difference."""

    def __init__(self, weight: float = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(label - pred)

    def _sample_means(self, F: Any, losses: Any, sample_weight: Any) -> Any:
        halved = _apply_weighting(F, losses, 0.5 if self._weight is None else self._weight / 2, sample_weight)
        return F.mean(halved, axis=self._batch_axis, exclude=True)


class L1Loss(_PairLoss):
    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(label - pred)


class HuberLoss(_PairLoss):
    """For a difference d: `d * d / (2 * rho)` within `rho`, and `|d| - rho / 2` beyond."""

    def __init__(
        self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        distance = F.abs(label - pred)
        return F.where(distance > self._rho, distance - self._rho / 2, F.square(distance) / (2 * self._rho))


class _MarginLoss(_PairLoss):
    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class HingeLoss(_MarginLoss):
    """`max(0, margin - pred * label)`, for labels of -1 and 1."""


class SquaredHingeLoss(_MarginLoss):
    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._losses(F, pred, label))


class LogisticLoss(_PairLoss):
    """Labels are -1 and 1 if "signed", or 0 and 1 if "binary"."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        if label_format not in ("signed", "binary"):
            raise ValueError(f"expected label_format 'signed' or 'binary', got {label_format!r}")
        self._label_format = label_format

    def _losses(self, F: Any, pred: Any, label: Any) -> Any:
        return _logit_cross_entropy(F, pred, (label + 1) / 2 if self._label_format == "signed" else label)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """Takes logits, or probabilities if `from_sigmoid`. `pos_weight` scales the term of the positives."""

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = _reshape_like(F, label, pred)
        if self._from_sigmoid:
            positives = _apply_weighting(F, label, None, pos_weight)
            losses = (label - 1) * F.log(1 - pred + _TINY) - positives * F.log(pred + _TINY)
        elif pos_weight is None:
            losses = _logit_cross_entropy(F, pred, label)
        else:
            minus_log_sigmoid = F.relu(-pred) + _softplus_tail(F, pred)
            losses = (1 - label) * pred + (F.broadcast_mul(label, pos_weight - 1) + 1) * minus_log_sigmoid
        return self._sample_means(F, losses, sample_weight)


def _class_cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    log_probabilities = OPERATORS["log_softmax"].function(logits)
    clipped = classes.long().clamp(0, logits.shape[1] - 1)  # as by `pick`
    return torch.nn.functional.nll_loss(log_probabilities, clipped, reduction="none")


# The usual classifier's loss, as one step on arrays instead of four.
_CLASS_CROSS_ENTROPY = Operator("SoftmaxCrossEntropyLoss", _class_cross_entropy)


class SoftmaxCrossEntropyLoss(Loss):
    """Labels are class numbers, or distributions without `sparse_label`.

    `from_logits` means, as in MXNet, that the predictions are already log-probabilities.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def _has_one_class_a_row(self, pred: Any, label: Any) -> bool:
        if not (
            isinstance(pred, NDArray)
            and type(pred) is type(label)
            and pred.stype == "default"
            and self._sparse_label
            and self._axis in (1, -1)
        ):
            return False
        rows, classes = pred._tensor, label._tensor
        return rows.ndim == 2 and classes.ndim == 1 and rows.shape[0] == classes.shape[0]

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        is_plain = sample_weight is None and self._batch_axis == 0 and not self._from_logits
        if is_plain and self._has_one_class_a_row(pred, label):
            return _apply_weighting(F, invoke_dense(_CLASS_CROSS_ENTROPY, (pred, label), {}), self._weight)
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(logs, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(logs * _reshape_like(F, label, logs), axis=self._axis, keepdims=True)
        return self._sample_means(F, -likelihood, sample_weight)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """Summed over each sample. Predictions are log-probabilities, or scores without `from_logits`."""

    def __init__(
        self,
        from_logits: bool = True,
        axis: int = -1,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = _apply_weighting(F, label * (F.log(label + _TINY) - logs), self._weight, sample_weight)
        return F.sum(terms, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification. The last class is the blank, and labels are padded with -1."""

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        if layout not in ("NTC", "TNC") or label_layout not in ("NT", "TN"):
            raise AssertionError(
                "expected layout 'NTC' or 'TNC' and label_layout 'NT' or 'TN', "
                f"got {layout!r} and {label_layout!r}"
            )
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout, self._label_layout = layout, label_layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        losses = F.CTCLoss(
            data=pred if self._layout == "TNC" else F.swapaxes(pred, 0, 1),
            label=label if self._label_layout == "NT" else F.swapaxes(label, 0, 1),
            data_lengths=pred_lengths,
            label_lengths=label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, losses, self._weight, sample_weight)


class TripletLoss(Loss):
    """By how much the squared distance to `positive`, plus `margin`, exceeds that to `negative`."""

    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        near, far = (F.square(_reshape_like(F, other, pred) - pred) for other in (positive, negative))
        excess = F.sum(near - far, axis=self._batch_axis, exclude=True) + self._margin
        return _apply_weighting(F, F.relu(excess), self._weight)


class PoissonNLLLoss(Loss):
    """One mean over the whole batch. `compute_full` adds Stirling's log(target!) for targets above 1."""

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-08
    ) -> Any:
        target = _reshape_like(F, target, pred)
        rate, log_rate = (F.exp(pred), pred) if self._from_logits else (pred, F.log(pred + epsilon))
        losses = rate - target * log_rate
        if self._compute_full:
            count = F.maximum(target, 1)  # the logarithm of a target of 0 would get through the mask as NaN
            stirling = (count + 0.5) * F.log(count) - count + math.log(2 * math.pi) / 2
            losses = losses + stirling * (target > 1)
        return F.mean(_apply_weighting(F, losses, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """A column: `1 - cosine` for a label of 1, and `max(0, cosine - margin)` for a label of -1."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _cosine_similarity(self, F: Any, x: Any, y: Any, axis: int = -1) -> Any:
        lengths = F.maximum(F.norm(x, axis=axis) * F.norm(y, axis=axis), _TINY)
        return (F.sum(x * y, axis=axis) / lengths).reshape((-1, 1))

    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        cosine = self._cosine_similarity(F, _reshape_like(F, input1, input2), input2)
        label = label.reshape((-1, 1))
        losses = (label == 1) * (1 - cosine) + F.relu((label == -1) * (cosine - self._margin))
        return _apply_weighting(F, losses, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: each row of `x1` should be nearest to the same row of `x2`.

    As in MXNet, `weight` and `batch_axis` are only printed.
    """

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float = 1.0, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.kl_loss = KLDivLoss(from_logits=True)
        self.smoothing_parameter = smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        if isinstance(x1, NDArray) and x1.shape != x2.shape:
            raise AssertionError(f"expected two batches of one shape, got {x1.shape} and {x2.shape}")
        differences = F.broadcast_sub(F.expand_dims(x1, axis=1), F.expand_dims(x2, axis=0))
        logs = F.log_softmax(-F.sum(F.square(differences), axis=2), axis=1)
        matches = F.diag(F.ones_like(F.diag(logs)))
        others = 1 - matches
        spread = F.broadcast_div(others, F.sum(others, axis=1, keepdims=True))
        targets = matches * (1 - self.smoothing_parameter) + spread * self.smoothing_parameter
        return self.kl_loss(logs, F.stop_gradient(targets))
