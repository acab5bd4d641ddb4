"""Steps of Adam and its kin for one weight, in the manner of updates.py."""

import torch
from torch import Tensor

from mxops.gluon_compat.operators import _update_rules as rules
from mxops.gluon_compat.operators._table import operator
from mxops.gluon_compat.operators.updates import float32_states, scale_in, updated


@operator("adam_update", "_sparse_adam_update", auxiliary=("mean", "var"))
def adam_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    """The bias correction is left to the caller, as part of `lr`."""
    return updated(
        rules.adam,
        weight,
        grad,
        mean,
        var,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


@operator("_adamw_update", auxiliary=("mean", "var"))
def adamw_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    rescale_grad: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    wd: float = 0.0,
    eta: float,
    clip_gradient: float = -1.0,
) -> Tensor:
    return updated(
        rules.adamw,
        weight,
        grad,
        mean,
        var,
        lr=lr,
        wd=wd,
        eta=eta,
        rescale_grad=scale_in(rescale_grad),
        clip_gradient=clip_gradient,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


@operator("_mp_adamw_update", **float32_states("mean", "var", "weight32"))
def mp_adamw_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    weight32: Tensor,
    rescale_grad: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    wd: float = 0.0,
    eta: float,
    clip_gradient: float = -1.0,
) -> Tensor:
    return updated(
        rules.adamw,
        weight,
        grad,
        mean,
        var,
        master=weight32,
        lr=lr,
        wd=wd,
        eta=eta,
        rescale_grad=scale_in(rescale_grad),
        clip_gradient=clip_gradient,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


@operator("ftml_update", auxiliary=("d", "v", "z"))
def ftml_update(
    weight: Tensor,
    grad: Tensor,
    d: Tensor,
    v: Tensor,
    z: Tensor,
    *,
    lr: float,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    t: int,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_grad: float = -1.0,
) -> Tensor:
    return updated(
        rules.ftml,
        weight,
        grad,
        d,
        v,
        z,
        lr=lr,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_grad,
        t=t,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


@operator("lamb_update_phase1", auxiliary=("mean", "var"))
def lamb_update_phase1(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-06,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    """Returns the direction of the step."""
    return updated(
        rules.lamb_direction,
        weight,
        grad,
        mean,
        var,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        t=t,
        bias_correction=bias_correction,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


@operator(
    "mp_lamb_update_phase1",
    auxiliary=("mean", "var"),
    dtypes=lambda *_: dict.fromkeys(["mean", "var", "weight32"], torch.float32),
    result_dtypes=torch.float32,
)
def mp_lamb_update_phase1(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    weight32: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-06,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    return updated(
        rules.lamb_direction,
        weight32,
        grad.to(torch.float32),
        mean,
        var,
        wd=wd,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        t=t,
        bias_correction=bias_correction,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


def _first(norm: Tensor) -> Tensor:
    return norm.detach().reshape(-1)[:1]


@operator("lamb_update_phase2")
def lamb_update_phase2(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    *,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Tensor:
    """`g` is the direction. `r1` and `r2` are the norms of the weight and of `g`."""
    return updated(
        rules.lamb_step,
        weight,
        g,
        weight_norms=_first(r1),
        direction_norms=_first(r2),
        lr=lr,
        lower_bound=lower_bound,
        upper_bound=upper_bound,
    )


@operator(
    "mp_lamb_update_phase2",
    auxiliary=("weight32",),
    dtypes=lambda *_: dict.fromkeys(["g", "r1", "r2", "weight32"], torch.float32),
)
def mp_lamb_update_phase2(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Tensor:
    """As in MXNet, the step starts from `weight32` but is not written to it."""
    return updated(
        rules.lamb_step,
        weight32,
        g,
        weight_norms=_first(r1),
        direction_norms=_first(r2),
        lr=lr,
        lower_bound=lower_bound,
        upper_bound=upper_bound,
    ).to(weight.dtype)
