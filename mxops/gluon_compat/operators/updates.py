"""Optimizer steps for one weight. Each returns the new weight, and changes its states in place.

`lazy_update` matters only for row-sparse gradients: see ndarray/sparse/_updates.py.
"""

import math
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat.base import MXNetError
from mxops.gluon_compat.operators import _update_rules as rules
from mxops.gluon_compat.operators._checks import floating, same_dtype, same_shape
from mxops.gluon_compat.operators._table import operator


def updated(
    rule: rules.Rule,
    weight: Tensor,
    grad: Tensor,
    *states: Tensor,
    master: Tensor | None = None,
    **settings: Any,
) -> Tensor:
    """With `master`, a float32 copy of the weight, that copy takes the step and the result is its cast."""
    floating(weight)
    same_dtype(weight, grad)
    if rule is rules.adamw and not 0 < abs(settings["rescale_grad"]) < math.inf:
        return weight.detach()  # that is how a loss scaler reports an overflow
    if master is None:
        same_dtype(weight, *states)
        target = weight.detach().clone(memory_format=torch.contiguous_format)
    else:
        same_shape(weight, master)
        if any(state.dtype is not torch.float32 for state in (master, *states)):
            raise MXNetError("expected weight32 and the states in float32")
        target = master.data
    written = [target, *(state.data for state in states)]
    working = [tensor.contiguous() for tensor in written]
    rules.run(rule, [working[:1], [grad.detach().contiguous()], *([t] for t in working[1:])], settings)
    for tensor, result in zip(written, working, strict=True):
        if result is not tensor:
            tensor.copy_(result)
    return target.to(weight.dtype)


def float32_states(*names: str) -> dict[str, Any]:
    """The table's rules for the states of a multi-precision update."""
    return {"auxiliary": names, "dtypes": lambda *_: dict.fromkeys(names, torch.float32)}


def scale_in(rescale_grad: Tensor) -> float:
    if rescale_grad.numel() != 1:
        raise MXNetError(f"expected one value as rescale_grad, got the shape {tuple(rescale_grad.shape)}")
    return 1.0 if rescale_grad.is_meta else float(rescale_grad.detach())


@operator("sgd_update", "_sparse_sgd_update")
def sgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    return updated(
        rules.sgd, weight, grad, lr=lr, wd=wd, rescale_grad=rescale_grad, clip_gradient=clip_gradient
    )


@operator("sgd_mom_update", "_sparse_sgd_mom_update", auxiliary=("mom",))
def sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    return updated(
        rules.sgd,
        weight,
        grad,
        mom,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        momentum=momentum,
    )


@operator("mp_sgd_update", **float32_states("weight32"))
def mp_sgd_update(
    weight: Tensor,
    grad: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    return updated(
        rules.sgd,
        weight,
        grad,
        master=weight32,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("mp_sgd_mom_update", **float32_states("mom", "weight32"))
def mp_sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    return updated(
        rules.sgd,
        weight,
        grad,
        mom,
        master=weight32,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        momentum=momentum,
    )


@operator("nag_mom_update", auxiliary=("mom",))
def nag_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    return updated(
        rules.nag,
        weight,
        grad,
        mom,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        momentum=momentum,
    )


@operator("mp_nag_mom_update", **float32_states("mom", "weight32"))
def mp_nag_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    return updated(
        rules.nag,
        weight,
        grad,
        mom,
        master=weight32,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        momentum=momentum,
    )


@operator("signsgd_update")
def signsgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    return updated(
        rules.signum, weight, grad, lr=lr, wd=wd, rescale_grad=rescale_grad, clip_gradient=clip_gradient
    )


@operator("signum_update", auxiliary=("mom",))
def signum_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    wd_lh: float = 0.0,
) -> Tensor:
    return updated(
        rules.signum,
        weight,
        grad,
        mom,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        momentum=momentum,
        wd_lh=wd_lh,
    )


@operator("ftrl_update", "_sparse_ftrl_update", auxiliary=("z", "n"))
def ftrl_update(
    weight: Tensor,
    grad: Tensor,
    z: Tensor,
    n: Tensor,
    *,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    return updated(
        rules.ftrl,
        weight,
        grad,
        z,
        n,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        lamda1=lamda1,
        beta=beta,
    )


@operator("rmsprop_update", auxiliary=("n",))
def rmsprop_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-08,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Tensor:
    return updated(
        rules.rmsprop,
        weight,
        grad,
        n,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        gamma1=gamma1,
        epsilon=epsilon,
        clip_weights=clip_weights,
    )


@operator("rmspropalex_update", auxiliary=("n", "g", "delta"))
def rmspropalex_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    g: Tensor,
    delta: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-08,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Tensor:
    return updated(
        rules.rmsprop,
        weight,
        grad,
        n,
        g,
        delta,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        gamma1=gamma1,
        epsilon=epsilon,
        clip_weights=clip_weights,
        gamma2=gamma2,
    )


@operator("_sparse_adagrad_update", auxiliary=("history",))
def adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: Tensor,
    *,
    lr: float,
    epsilon: float = 1e-07,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    if wd:
        raise MXNetError(f"expected wd=0, got {wd}")
    return updated(
        rules.adagrad,
        weight,
        grad,
        history,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        epsilon=epsilon,
    )


@operator("_contrib_group_adagrad_update", auxiliary=("history",))
def group_adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: Tensor,
    *,
    lr: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    epsilon: float = 1e-05,
) -> Tensor:
    return updated(
        rules.group_adagrad,
        weight,
        grad,
        history,
        lr=lr,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        epsilon=epsilon,
    )
