"""Layers that end a network. Forward gives the prediction, and backward starts from a loss's own gradient."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, same_dtype
from mxops.gluon_compat._operators.classic._running import move_average
from mxops.gluon_compat._operators.classic.softmax import softmax_along
from mxops.gluon_compat._operators.losses import as_loss
from mxops.gluon_compat._operators.table import Attributes, operator

_Normalization = Literal["batch", "null", "valid"]
_Gradient = Callable[[Tensor, Tensor], Tensor]

_loss = functools.partial(operator, is_loss=True)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, data: Tensor, prediction: Tensor, gradient: _Gradient) -> Tensor:
        ctx.gradient = gradient
        ctx.save_for_backward(prediction)
        return prediction.clone()

    @staticmethod
    def backward(ctx: Any, head: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient(ctx.saved_tensors[0], head), None, None


def _with_gradient(data: Tensor, prediction: Tensor, gradient: _Gradient) -> Tensor:
    """`prediction`, from which `data` gets `gradient(prediction, head gradient)`."""
    floating(data)
    return _WithGradient.apply(data, prediction.detach(), gradient) if data.requires_grad else prediction


def _predicting(data: Tensor, predict: Callable[[Tensor], Tensor], gradient: _Gradient) -> Tensor:
    if modes.follows_torch_loss:
        floating(data)
        return predict(data)
    return _with_gradient(data, predict(data.detach()), gradient)


def _unchanged(data: Tensor) -> Tensor:
    return data


def _is_target(scores: Tensor, label: Tensor) -> Tensor:
    """For scores with their classes on axis 1: where the class is the label's."""
    if label.numel() * scores.shape[1] != scores.numel():
        raise MXNetError(
            f"SoftmaxOutput: got {label.numel()} labels for {len(scores)} samples; "
            "for several in each sample, set preserve_shape or multi_output"
        )
    classes = torch.arange(scores.shape[1], device=scores.device).reshape(-1, *[1] * (scores.dim() - 2))
    return classes == label.long().reshape(scores.shape[0], 1, *scores.shape[2:])


def _class_label_shape(attributes: Attributes, data: Shape) -> dict[str, Shape]:
    return {"label": (data[0], math.prod(data[2:])) if attributes.get("multi_output") else data[:-1]}


def _check_class_label(data: Tensor, label: Tensor, multi_output: bool) -> None:
    same_dtype(data, label)
    samples, places = data.shape[0], data.shape[2:]
    if label.shape == data.shape or (
        multi_output and any(label.shape == (samples, *middle, *places) for middle in ((), (1,)))
    ):
        return
    has_shape("label", label, _class_label_shape({"multi_output": multi_output}, data.shape)["label"])


@_loss("SoftmaxOutput", "Softmax", shapes=_class_label_shape)
def softmax_output(
    data: Tensor,
    label: Tensor,
    *,
    grad_scale: float = 1.0,
    ignore_label: float = -1.0,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: _Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0.0,
) -> Tensor:
    """Softmax, with the gradient of cross-entropy. Labels are classes, or probabilities of the data's shape.

    The classes are on axis 1 with `multi_output`, on the last with `preserve_shape`, and otherwise on all but
    the first. The head gradient counts only with `out_grad`.
    """
    floating(data)
    _check_class_label(data, label, multi_output)
    if multi_output:
        grouped: Shape = (data.shape[0], data.shape[1], -1)
    else:
        grouped = (-1, data.shape[-1]) if preserve_shape else (data.shape[0], -1)
    label = label.detach()

    def from_classes(scores: Tensor) -> Tensor:
        is_target = _is_target(scores, label)
        smoothing = 0.0 if multi_output else smooth_alpha
        others = smoothing / max(scores.shape[1] - 1, 1)
        errors = torch.where(is_target, scores - (1 - smoothing), scores - others)
        is_valid = label.long() != int(ignore_label)
        if use_ignore:
            errors = errors * is_valid.reshape(scores.shape[0], 1, *scores.shape[2:])
        if normalization == "valid":
            return errors / is_valid.sum().clamp(min=1)
        places = scores.shape[2] if multi_output else 1
        return errors / (places * scores.shape[0] if normalization == "batch" else places)

    def gradient(scores: Tensor, head: Tensor) -> Tensor:
        errors = scores - label if label.shape == scores.shape else from_classes(scores.reshape(grouped))
        return errors.reshape(scores.shape) * (head * grad_scale if out_grad else grad_scale)

    return _predicting(data, lambda x: softmax_along(x.reshape(grouped), 1).reshape(x.shape), gradient)


def _regression(
    data: Tensor, predict: Callable[[Tensor], Tensor], label: Tensor, scale: float, by_sign: bool = False
) -> Tensor:
    same_dtype(data, label)
    if label.shape[:1] != data.shape[:1] or label.numel() != data.numel():
        has_shape("label", label, data.shape)
    target = label.detach().reshape(data.shape)

    def gradient(predicted: Tensor, head: Tensor) -> Tensor:
        errors = predicted - target
        if by_sign:  # an exact prediction counts as too low
            errors = (errors > 0).to(errors.dtype) * 2 - 1
        return errors * (scale / math.prod(target.shape[1:]))

    return _predicting(data, predict, gradient)


def _regression_label_shape(attributes: Attributes, data: Shape) -> dict[str, Shape]:
    return {"label": data[:1] if data[1:] == (1,) else data}


@_loss("LinearRegressionOutput", "_sparse_LinearRegressionOutput", shapes=_regression_label_shape)
def linear_regression_output(data: Tensor, label: Tensor, *, grad_scale: float = 1.0) -> Tensor:
    """The data, with the gradient of half of each sample's mean squared error."""
    return _regression(data, _unchanged, label, grad_scale)


@_loss("LogisticRegressionOutput", "_sparse_LogisticRegressionOutput", shapes=_regression_label_shape)
def logistic_regression_output(data: Tensor, label: Tensor, *, grad_scale: float = 1.0) -> Tensor:
    """The sigmoid, with the gradient of each sample's mean cross-entropy."""
    return _regression(data, torch.sigmoid, label, grad_scale)


@_loss("MAERegressionOutput", "_sparse_MAERegressionOutput", shapes=_regression_label_shape)
def mae_regression_output(data: Tensor, label: Tensor, *, grad_scale: float = 1.0) -> Tensor:
    """The data, with the gradient of each sample's mean absolute error."""
    return _regression(data, _unchanged, label, grad_scale, by_sign=True)


@_loss("SVMOutput", shapes=_class_label_shape)
def svm_output(
    data: Tensor,
    label: Tensor,
    *,
    margin: float = 1.0,
    regularization_coefficient: float = 1.0,
    use_linear: bool = False,
) -> Tensor:
    """The data, with the gradient of a one-against-all hinge loss, which is squared unless `use_linear`."""
    same_dtype(data, label)
    has_shape("label", label, data.shape[:-1])

    def gradient(scores: Tensor, head: Tensor) -> Tensor:
        rows = scores.reshape(-1, scores.shape[-1])
        signs = _is_target(rows, label).to(rows.dtype) * 2 - 1
        shortfall = (margin - signs * rows).relu()
        slopes = shortfall.sign() if use_linear else 2 * shortfall
        return (slopes * signs * -regularization_coefficient).reshape(scores.shape)

    return _predicting(data, _unchanged, gradient)


@_loss("MakeLoss")
def make_loss(
    data: Tensor,
    *,
    grad_scale: float = 1.0,
    valid_thresh: float = 0.0,
    normalization: _Normalization = "null",
) -> Tensor:
    """Marks the data as a loss, whose gradient is `grad_scale`.

    `batch` divides that by the size of all axes but the last, and `valid` by the count above `valid_thresh`.
    """
    floating(data)
    if not data.requires_grad:
        return data
    if normalization == "valid":
        return as_loss(data, data.new_full((), grad_scale) / (data > valid_thresh).sum().clamp(min=1))
    rows = math.prod(data.shape[:-1]) if normalization == "batch" else 1
    return as_loss(data, data.new_full((), grad_scale / rows))


@_loss(
    "IdentityAttachKLSparseReg",
    auxiliary=("moving_avg",),
    shapes=lambda attributes, data: {"moving_avg": data[1:2]},
)
def identity_with_sparseness_penalty(
    data: Tensor,
    moving_avg: Tensor,
    *,
    sparseness_target: float = 0.1,
    penalty: float = 0.001,
    momentum: float = 0.9,
) -> Tensor:
    """The data. Backward updates each unit's mean activation, and draws it towards `sparseness_target`."""
    has_rank("data", data, 2)
    has_shape("moving_avg", moving_avg, data.shape[1:])

    def gradient(activations: Tensor, head: Tensor) -> Tensor:
        mean = move_average(moving_avg, activations.mean(0), momentum)
        return head + penalty * ((1 - sparseness_target) / (1 - mean) - sparseness_target / mean)

    return _with_gradient(data, data, gradient)
