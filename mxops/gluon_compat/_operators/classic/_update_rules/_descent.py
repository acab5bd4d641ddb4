"""Rules with one rate for all of a weight's values."""

import math
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core import unstable
from mxops.gluon_compat._operators.classic._update_rules._steps import (
    Tensors,
    decay,
    float32_settings,
    fusable,
    prepare,
)


def _descend(
    weights: Tensors,
    grads: Tensors,
    moms: Tensors | None = None,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    momentum: float = 0.0,
) -> None:
    if clip_gradient >= 0:
        grads, rescale_grad = prepare(grads, rescale_grad, clip_gradient), 1.0
    rate = lr * rescale_grad
    if moms is None:
        if wd:
            unstable.foreach_mul_(weights, 1 - lr * wd)
        unstable.foreach_add_(weights, grads, alpha=-rate)
    elif momentum and abs(rate) > 1e-9 and fusable(weights):
        # torch adds (1 - dampening) * gradient to its buffer, which puts the rate inside as MXNet has it.
        unstable.fused_sgd_(
            weights,
            grads,
            moms,
            weight_decay=wd / rescale_grad,
            momentum=momentum,
            lr=-1.0,
            dampening=1 + rate,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )
    else:
        unstable.foreach_mul_(moms, momentum)
        decay(moms, weights, -lr * wd)
        unstable.foreach_add_(moms, grads, alpha=-rate)
        unstable.foreach_add_(weights, moms)


sgd = float32_settings(_descend)


@float32_settings
def nag(
    weights: Tensors, grads: Tensors, moms: Tensors | None = None, *, momentum: float, **settings: float
) -> None:
    if moms is None:
        sgd(weights, grads, **settings)
        return
    lr, wd = settings["lr"], settings["wd"]
    grads = prepare(grads, settings["rescale_grad"], settings["clip_gradient"])
    unstable.foreach_mul_(moms, momentum)
    unstable.foreach_add_(moms, grads, alpha=-lr)
    if wd:
        unstable.foreach_mul_(weights, 1 - (1 + momentum) * lr * wd)
    unstable.foreach_add_(weights, grads, alpha=-lr)
    unstable.foreach_add_(weights, moms, alpha=momentum)
    decay(moms, weights, -lr * wd)  # MXNet's momentum takes the decay of the new weight, not of the old


@float32_settings
def signum(
    weights: Tensors,
    grads: Tensors,
    moms: Tensors | None = None,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    momentum: float = 0.0,
    wd_lh: float = 0.0,
) -> None:
    if moms is None:
        signs, rate, shrinkage = unstable.foreach_sign(grads), -lr, wd
    else:
        grads = prepare(grads, rescale_grad, clip_gradient)
        decay(grads, weights, wd)
        unstable.foreach_mul_(moms, momentum)
        unstable.foreach_add_(moms, grads, alpha=momentum - 1)
        signs, rate, shrinkage = unstable.foreach_sign(moms), lr, wd_lh
    if shrinkage:
        unstable.foreach_mul_(weights, 1 - lr * shrinkage)
    unstable.foreach_add_(weights, signs, alpha=rate)


def lars_ratio(weight_norm: Tensor, grad_norm: Tensor, wd: Tensor | float, eta: float, eps: float) -> Tensor:
    ratio = eta * weight_norm / (grad_norm + wd * weight_norm + eps)
    return torch.where((weight_norm > 0) & (grad_norm > 0), ratio, 1)


def dcasgd(
    weights: Tensors,
    grads: Tensors,
    *states: Tensors,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    momentum: float,
    lamda: float,
) -> None:
    """The states are the momenta, if there are any, and the weights before the last step."""
    *moms, previous = states
    grads = prepare(grads, rescale_grad, clip_gradient)
    drifts = unstable.foreach_sub(weights, previous)
    unstable.foreach_addcmul_(grads, unstable.foreach_mul(grads, grads), drifts, lamda)
    unstable.foreach_copy_(previous, weights)
    _descend(weights, grads, *moms, lr=lr, wd=wd, rescale_grad=1, clip_gradient=-1, momentum=momentum)


def sgld(weights: Tensors, grads: Tensors, *, lr: float, **settings: Any) -> None:
    sgd(weights, grads, lr=lr / 2, **settings)
    unstable.foreach_add_(weights, [torch.randn_like(weight) for weight in weights], alpha=math.sqrt(lr))
