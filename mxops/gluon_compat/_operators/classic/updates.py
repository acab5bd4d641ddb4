"""Optimizer steps for one weight. Each returns the new weight, and changes its states in place.

`lazy_update` matters only for row-sparse gradients: see ndarray/sparse/_updates.py.
"""

import math
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import floating, same_dtype, same_shape
from mxops.gluon_compat._operators.classic import _update_rules as rules
from mxops.gluon_compat._operators.table import operator, signed

CLIPPING = {"rescale_grad": 1.0, "clip_gradient": -1.0}
BETAS = {"beta1": 0.9, "beta2": 0.999}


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


def scale_in(rescale_grad: Tensor) -> float:
    if rescale_grad.numel() != 1:
        raise MXNetError(f"expected one value as rescale_grad, got the shape {tuple(rescale_grad.shape)}")
    return 1.0 if rescale_grad.is_meta else float(rescale_grad.detach())


def _in_float32(*names: str) -> Any:
    return lambda *_: dict.fromkeys(names, torch.float32)


def _enter(
    names: str, rule: rules.Rule, more_inputs: str, attributes: dict[str, Any], doc: str | None = None
) -> None:
    """An operator that hands its attributes to the rule."""
    inputs = ["weight", "grad", *more_inputs.split()]
    states = [name for name in inputs[2:] if name != "rescale_grad"]

    @signed(inputs, attributes, doc)
    def function(tensors: list[Tensor], settings: dict[str, Any]) -> Tensor:
        settings.pop("lazy_update", None)
        if "clip_grad" in settings:
            settings["clip_gradient"] = settings.pop("clip_grad")
        if rule is rules.adagrad and settings["wd"]:
            raise MXNetError(f"expected wd=0, got {settings['wd']}")
        if "rescale_grad" in inputs:
            settings["rescale_grad"] = scale_in(tensors.pop())
        master = tensors.pop() if "weight32" in inputs else None
        return updated(rule, *tensors, master=master, **settings)

    dtypes = _in_float32(*states) if "weight32" in states else None
    operator(*names.split(), auxiliary=states, dtypes=dtypes)(function)


_LR: dict[str, Any] = {"lr": float}
_USUAL, _LAZY = {"wd": 0.0} | CLIPPING, {"lazy_update": True}
_MOMENTUM = _LR | {"momentum": 0.0} | _USUAL
_ADAM = _LR | BETAS | {"epsilon": 1e-8}
_ADAMW = _ADAM | {"wd": 0.0, "eta": float, "clip_gradient": -1.0}
_RMS = {"epsilon": 1e-8} | _USUAL | {"clip_weights": -1.0}
_LAMB_DIRECTION = BETAS | {"epsilon": 1e-6, "t": int, "bias_correction": True, "wd": float} | CLIPPING
_LAMB_STEP = _LR | {"lower_bound": -1.0, "upper_bound": -1.0}

_enter("sgd_update _sparse_sgd_update", rules.sgd, "", _LR | _USUAL | _LAZY)
_enter("sgd_mom_update _sparse_sgd_mom_update", rules.sgd, "mom", _MOMENTUM | _LAZY)
_enter("mp_sgd_update", rules.sgd, "weight32", _LR | _USUAL | _LAZY)
_enter("mp_sgd_mom_update", rules.sgd, "mom weight32", _MOMENTUM | _LAZY)
_enter("nag_mom_update", rules.nag, "mom", _MOMENTUM)
_enter("mp_nag_mom_update", rules.nag, "mom weight32", _MOMENTUM)
_enter("signsgd_update", rules.signum, "", _LR | _USUAL)
_enter("signum_update", rules.signum, "mom", _MOMENTUM | {"wd_lh": 0.0})
_enter("ftrl_update _sparse_ftrl_update", rules.ftrl, "z n", _LR | {"lamda1": 0.01, "beta": 1.0} | _USUAL)
_enter("rmsprop_update", rules.rmsprop, "n", _LR | {"gamma1": 0.95} | _RMS)
_enter("rmspropalex_update", rules.rmsprop, "n g delta", _LR | {"gamma1": 0.95, "gamma2": 0.9} | _RMS)
_enter("_sparse_adagrad_update", rules.adagrad, "history", _LR | {"epsilon": 1e-7} | _USUAL)
_enter("_contrib_group_adagrad_update", rules.group_adagrad, "history", _LR | CLIPPING | {"epsilon": 1e-5})
_enter(
    "adam_update _sparse_adam_update",
    rules.adam,
    "mean var",
    _ADAM | _USUAL | _LAZY,
    "The bias correction is left to the caller, as part of `lr`.",
)
_enter("_adamw_update", rules.adamw, "mean var rescale_grad", _ADAMW)
_enter("_mp_adamw_update", rules.adamw, "mean var weight32 rescale_grad", _ADAMW)
_enter(
    "ftml_update",
    rules.ftml,
    "d v z",
    _ADAM | {"beta1": 0.6, "t": int, "wd": 0.0, "rescale_grad": 1.0, "clip_grad": -1.0},
)
_enter(
    "lamb_update_phase1", rules.lamb_direction, "mean var", _LAMB_DIRECTION, "Returns the step's direction."
)


@operator(
    "mp_lamb_update_phase1",
    auxiliary=("mean", "var"),
    dtypes=_in_float32("mean", "var", "weight32"),
    result_dtypes=torch.float32,
)
@signed(["weight", "grad", "mean", "var", "weight32"], _LAMB_DIRECTION)
def mp_lamb_update_phase1(tensors: list[Tensor], settings: dict[str, Any]) -> Tensor:
    _, grad, mean, var, weight32 = tensors
    return updated(rules.lamb_direction, weight32, grad.float(), mean, var, **settings)


@operator("lamb_update_phase2")
@signed(["weight", "g", "r1", "r2"], _LAMB_STEP)
def lamb_update_phase2(tensors: list[Tensor], settings: dict[str, Any]) -> Tensor:
    """`g` is the direction. `r1` and `r2` are the norms of the weight and of `g`."""
    r1, r2 = (norm.detach().reshape(-1)[:1] for norm in tensors[2:])
    return updated(rules.lamb_step, *tensors[:2], weight_norms=r1, direction_norms=r2, **settings)


@operator("mp_lamb_update_phase2", auxiliary=("weight32",), dtypes=_in_float32("g", "r1", "r2", "weight32"))
@signed(["weight", "g", "r1", "r2", "weight32"], _LAMB_STEP)
def mp_lamb_update_phase2(tensors: list[Tensor], settings: dict[str, Any]) -> Tensor:
    """As in MXNet, the step starts from `weight32` but is not written to it."""
    weight, *others, weight32 = tensors
    return lamb_update_phase2(weight32, *others, **settings).to(weight.dtype)
