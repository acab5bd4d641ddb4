"""Rules that scale each value's step by the history of its gradient."""

from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core import unstable
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.classic._update_rules._steps import (
    Tensors,
    average,
    average_squares,
    clip,
    decay,
    float32_settings,
    fusable,
    prepare,
    root_of_sum,
    root_plus,
)

# At this step torch's Adam makes no bias correction. MXNet's is part of the learning rate.
_LATE_STEP = torch.tensor(1e30, dtype=torch.float32, device="cpu")


def _adam(
    weights: Tensors,
    grads: Tensors,
    means: Tensors,
    variances: Tensors,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    if wd or rescale_grad != 1 or clip_gradient >= 0:
        grads = prepare(grads, rescale_grad, clip_gradient, weights, wd)
    if 0 <= beta1 < 1 and 0 <= beta2 < 1 and fusable(weights):
        unstable.fused_adam_(
            weights,
            grads,
            means,
            variances,
            [],
            [_LATE_STEP] * len(weights),
            lr=lr,
            beta1=beta1,
            beta2=beta2,
            weight_decay=0.0,
            eps=epsilon,
            amsgrad=False,
            maximize=False,
        )
        return
    average(means, grads, beta1)
    average_squares(variances, grads, beta2)
    unstable.foreach_addcdiv_(weights, means, root_plus(variances, epsilon), -lr)


adam = float32_settings(_adam)


@float32_settings
def adamw(*columns: Tensors, lr: float, wd: float, eta: float, **settings: Any) -> None:
    if wd:
        unstable.foreach_mul_(columns[0], 1 - eta * wd)
    _adam(*columns, lr=eta * lr, wd=0, **settings)


def adamax(
    weights: Tensors,
    grads: Tensors,
    means: Tensors,
    peaks: Tensors,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    beta1: float,
    beta2: float,
) -> None:
    grads = prepare(grads, rescale_grad, clip_gradient, weights, wd)
    average(means, grads, beta1)
    unstable.foreach_mul_(peaks, beta2)
    unstable.foreach_abs_(grads)
    unstable.foreach_maximum_(peaks, grads)
    unstable.foreach_addcdiv_(weights, means, peaks, -lr)


def nadam(
    weights: Tensors,
    grads: Tensors,
    means: Tensors,
    variances: Tensors,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    t: int,
    grad_share: float,
    mean_share: float,
) -> None:
    grads = prepare(grads, rescale_grad, clip_gradient, weights, wd)
    average(means, grads, beta1)
    average_squares(variances, grads, beta2)
    roots = root_plus(variances, epsilon, 1 - beta2**t)
    unstable.foreach_addcdiv_(weights, grads, roots, -lr * grad_share)
    unstable.foreach_addcdiv_(weights, means, roots, -lr * mean_share)


@float32_settings
def lamb_direction(
    weights: Tensors,
    grads: Tensors,
    means: Tensors,
    variances: Tensors,
    *,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    t: int,
    bias_correction: bool,
) -> None:
    """Replaces the weights by the direction of the step."""
    grads = prepare(grads, rescale_grad, clip_gradient)
    average(means, grads, beta1)
    average_squares(variances, grads, beta2)
    first, second = (1 - beta1**t, 1 - beta2**t) if bias_correction else (1, 1)
    unstable.foreach_mul_(weights, wd)
    unstable.foreach_addcdiv_(weights, means, root_plus(variances, epsilon, second), 1 / first)


@float32_settings
def lamb_step(
    weights: Tensors,
    directions: Tensors,
    *,
    weight_norms: Tensor,
    direction_norms: Tensor,
    lr: float,
    lower_bound: float,
    upper_bound: float,
) -> None:
    if lower_bound >= 0:
        weight_norms = weight_norms.clamp(min=lower_bound)
    if upper_bound >= 0:
        weight_norms = weight_norms.clamp(max=upper_bound)
    trust = torch.where((weight_norms == 0) | (direction_norms == 0), 1, weight_norms / direction_norms)
    unstable.foreach_addcmul_(weights, directions, trust.unbind(), -lr)


def _norms(tensors: Tensors) -> Tensor:
    return torch.stack(unstable.foreach_norm(tensors))


def lamb(
    weights: Tensors, *columns: Tensors, lr: float, lower_bound: float, upper_bound: float, **settings: Any
) -> None:
    directions = [weight.clone() for weight in weights]
    lamb_direction(directions, *columns, **settings)
    lamb_step(
        weights,
        directions,
        weight_norms=_norms(weights),
        direction_norms=_norms(directions),
        lr=lr,
        lower_bound=lower_bound,
        upper_bound=upper_bound,
    )


@float32_settings
def ftml(
    weights: Tensors,
    grads: Tensors,
    ds: Tensors,
    vs: Tensors,
    zs: Tensors,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    t: int,
) -> None:
    grads = prepare(grads, rescale_grad, clip_gradient, weights, wd)
    average_squares(vs, grads, beta2)
    new_ds = root_plus(vs, epsilon, 1 - beta2**t)
    unstable.foreach_div_(new_ds, lr / (1 - beta1**t))
    average(zs, grads, beta1)
    unstable.foreach_addcmul_(zs, unstable.foreach_sub(new_ds, ds, alpha=beta1), weights, -1)
    unstable.foreach_copy_(ds, new_ds)
    unstable.foreach_zero_(weights)
    unstable.foreach_addcdiv_(weights, zs, ds, -1)


@float32_settings
def ftrl(
    weights: Tensors,
    grads: Tensors,
    zs: Tensors,
    ns: Tensors,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    lamda1: float,
    beta: float,
) -> None:
    for weight, grad, z, n in zip(weights, prepare(grads, rescale_grad, clip_gradient), zs, ns, strict=True):
        old_root = n.sqrt()
        root = n.addcmul_(grad, grad).sqrt()
        z.add_(old_root.sub_(root).mul_(weight).div_(lr).add_(grad))
        torch.div(z.clamp(-lamda1, lamda1).sub_(z), root.add_(beta).div_(lr).add_(wd), out=weight)


@float32_settings
def rmsprop(
    weights: Tensors,
    grads: Tensors,
    squares: Tensors,
    means: Tensors | None = None,
    deltas: Tensors | None = None,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    gamma1: float,
    epsilon: float,
    clip_weights: float,
    gamma2: float = 0.0,
) -> None:
    """With means and deltas, it is Graves's centred form."""
    grads = prepare(grads, rescale_grad, clip_gradient, weights, wd)
    average_squares(squares, grads, gamma1)
    if means is None or deltas is None:
        unstable.foreach_addcdiv_(weights, grads, root_of_sum(squares, epsilon), -lr)
    else:
        average(means, grads, gamma1)
        variances = list(unstable.foreach_addcmul(squares, means, means, -1))
        unstable.foreach_mul_(deltas, gamma2)
        unstable.foreach_addcdiv_(deltas, grads, root_of_sum(variances, epsilon), -lr)
        unstable.foreach_add_(weights, deltas)
    clip(weights, clip_weights)


def adagrad(
    weights: Tensors,
    grads: Tensors,
    histories: Tensors,
    *,
    lr: float,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    epsilon: float,
) -> None:
    grads = prepare(grads, rescale_grad, clip_gradient)
    unstable.foreach_addcmul_(histories, grads, grads)
    if wd:
        unstable.foreach_mul_(weights, 1 - lr * wd)
    unstable.foreach_addcdiv_(weights, grads, root_of_sum(histories, epsilon), -lr)


def group_adagrad(
    weights: Tensors,
    grads: Tensors,
    histories: Tensors,
    *,
    lr: float,
    rescale_grad: float,
    clip_gradient: float,
    epsilon: float,
) -> None:
    """The history has one value for each row."""
    grads = prepare(grads, rescale_grad, clip_gradient)
    for weight, grad, history in zip(weights, grads, histories, strict=True):
        if weight.dim() != 2 or history.numel() != len(weight):
            raise MXNetError(
                "expected a matrix of weights and one value of history for each row, "
                f"got the shapes {tuple(weight.shape)} and {tuple(history.shape)}"
            )
        by_row = history.view(-1, 1).add_(grad.square().mean(1, keepdim=True))
        weight.addcdiv_(grad, (by_row + epsilon).sqrt_(), value=-lr)


def adadelta(
    weights: Tensors,
    grads: Tensors,
    grad_squares: Tensors,
    delta_squares: Tensors,
    *,
    wd: float,
    rescale_grad: float,
    clip_gradient: float,
    rho: float,
    epsilon: float,
) -> None:
    deltas = prepare(grads, rescale_grad, clip_gradient)
    average_squares(grad_squares, deltas, rho)
    unstable.foreach_mul_(deltas, root_of_sum(delta_squares, epsilon))
    unstable.foreach_div_(deltas, root_of_sum(grad_squares, epsilon))
    average_squares(delta_squares, deltas, rho)
    decay(deltas, weights, wd)
    unstable.foreach_sub_(weights, deltas)
