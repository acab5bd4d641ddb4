"""Optimizer steps for several weights at once. The inputs are each weight's arrays in turn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat.base import MXNetError
from mxops.gluon_compat.operators import _update_rules as rules
from mxops.gluon_compat.operators._attributes import Floats, Shape
from mxops.gluon_compat.operators._checks import same_dtype, same_shape
from mxops.gluon_compat.operators._table import Attributes, operator
from mxops.gluon_compat.operators.updates import scale_in, updated

Results = tuple[Tensor, ...]


def _layout(each: str, last: str = "", count: str = "num_weights") -> dict[str, Callable[..., Any]]:
    """The table's rules for inputs named `each` for every weight, and then `last`."""

    def names(attributes: Attributes, stems: Sequence[str]) -> list[str]:
        return [f"{stem}{index}" for index in range(attributes[count]) for stem in stems]

    in_float32 = each.split()[2:] if "weight32" in each else []
    return {
        "variadic_names": lambda attributes: names(attributes, each.split()) + last.split(),
        "auxiliary": lambda attributes: names(attributes, each.split()[2:]),
        "dtypes": lambda attributes, _: dict.fromkeys(names(attributes, in_float32), torch.float32),
        "outputs": lambda attributes: attributes[count],
    }


def _check_count(data: Sequence[Tensor], count: int, each: int = 1) -> None:
    if count < 1 or len(data) != count * each:
        raise MXNetError(f"expected {count} times {each} inputs, got {len(data)}")


def _each(
    rule: rules.Rule,
    data: Sequence[Tensor],
    count: int,
    states: int,
    own: Mapping[str, Sequence[Any]],
    has_master: bool = False,
    **shared: Any,
) -> Results:
    """`own` holds the settings that have a value for each weight."""
    width = 2 + states + has_master
    _check_count(data, count, width)
    for name, values in own.items():
        if len(values) != count:
            raise MXNetError(f"expected a value of {name} for each of {count} weights, got {len(values)}")
    same_dtype(*data[::width])
    results = []
    for index in range(count):
        weight, grad, *held = data[index * width : (index + 1) * width]
        master = held.pop() if has_master else None
        settings = {name: values[index] for name, values in own.items()}
        results.append(updated(rule, weight, grad, *held, master=master, **settings, **shared))
    return tuple(results)


def _preloaded(data: Sequence[Tensor]) -> dict[str, Sequence[Any]]:
    """The rates and decays, which are the last two inputs."""
    lrs, wds = ([1.0] * t.numel() if t.is_meta else t.reshape(-1).tolist() for t in data[-2:])
    return {"lr": lrs, "wd": wds}


@operator("multi_sgd_update", **_layout("weight_ grad_"))
def multi_sgd_update(
    *data: Tensor,
    lrs: Floats,
    wds: Floats,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int = 1,
) -> Results:
    return _each(
        rules.sgd,
        data,
        num_weights,
        0,
        {"lr": lrs, "wd": wds},
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("multi_sgd_mom_update", **_layout("weight_ grad_ mom_"))
def multi_sgd_mom_update(
    *data: Tensor,
    lrs: Floats,
    wds: Floats,
    momentum: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int = 1,
) -> Results:
    return _each(
        rules.sgd,
        data,
        num_weights,
        1,
        {"lr": lrs, "wd": wds},
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        momentum=momentum,
    )


@operator("multi_mp_sgd_update", **_layout("weight_ grad_ weight32_"))
def multi_mp_sgd_update(
    *data: Tensor,
    lrs: Floats,
    wds: Floats,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int = 1,
) -> Results:
    return _each(
        rules.sgd,
        data,
        num_weights,
        0,
        {"lr": lrs, "wd": wds},
        has_master=True,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("multi_mp_sgd_mom_update", **_layout("weight_ grad_ mom_ weight32_"))
def multi_mp_sgd_mom_update(
    *data: Tensor,
    lrs: Floats,
    wds: Floats,
    momentum: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int = 1,
) -> Results:
    return _each(
        rules.sgd,
        data,
        num_weights,
        1,
        {"lr": lrs, "wd": wds},
        has_master=True,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        momentum=momentum,
    )


@operator("preloaded_multi_sgd_update", **_layout("weight_ grad_", "lrs wds"))
def preloaded_multi_sgd_update(
    *data: Tensor, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1
) -> Results:
    return _each(
        rules.sgd,
        data[:-2],
        num_weights,
        0,
        _preloaded(data),
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("preloaded_multi_sgd_mom_update", **_layout("weight_ grad_ mom_", "lrs wds"))
def preloaded_multi_sgd_mom_update(
    *data: Tensor,
    momentum: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int = 1,
) -> Results:
    return _each(
        rules.sgd,
        data[:-2],
        num_weights,
        1,
        _preloaded(data),
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        momentum=momentum,
    )


@operator("preloaded_multi_mp_sgd_update", **_layout("weight_ grad_ weight32_", "lrs wds"))
def preloaded_multi_mp_sgd_update(
    *data: Tensor, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1
) -> Results:
    return _each(
        rules.sgd,
        data[:-2],
        num_weights,
        0,
        _preloaded(data),
        has_master=True,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("preloaded_multi_mp_sgd_mom_update", **_layout("weight_ grad_ mom_ weight32_", "lrs wds"))
def preloaded_multi_mp_sgd_mom_update(
    *data: Tensor,
    momentum: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int = 1,
) -> Results:
    return _each(
        rules.sgd,
        data[:-2],
        num_weights,
        1,
        _preloaded(data),
        has_master=True,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        momentum=momentum,
    )


@operator("_multi_adamw_update", **_layout("weight_ grad_ mean_ var_", "rescale_grad"))
def multi_adamw_update(
    *data: Tensor,
    lrs: Floats,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    wds: Floats,
    etas: Floats,
    clip_gradient: float = -1.0,
    num_weights: int = 1,
) -> Results:
    own = {"lr": lrs, "wd": wds, "eta": etas}
    return _each(
        rules.adamw,
        data[:-1],
        num_weights,
        2,
        own,
        rescale_grad=scale_in(data[-1]),
        clip_gradient=clip_gradient,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


@operator("_multi_lamb_update", **_layout("weight_ grad_ mean_ var_", count="num_tensors"))
def multi_lamb_update(
    *data: Tensor,
    learning_rates: Floats,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-06,
    wds: Floats,
    rescale_grad: float = 1.0,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
    clip_gradient: float = -1.0,
    bias_correction: bool = True,
    step_count: Shape,
    num_tensors: int = 1,
) -> Results:
    own = {"lr": learning_rates, "wd": wds, "t": step_count}
    return _each(
        rules.lamb,
        data,
        num_tensors,
        2,
        own,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        lower_bound=lower_bound,
        upper_bound=upper_bound,
        bias_correction=bias_correction,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


@operator("_multi_mp_adamw_update", **_layout("weight_ grad_ mean_ var_ weight32_", "rescale_grad"))
def multi_mp_adamw_update(
    *data: Tensor,
    lrs: Floats,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    wds: Floats,
    etas: Floats,
    clip_gradient: float = -1.0,
    num_weights: int = 1,
) -> Results:
    own = {"lr": lrs, "wd": wds, "eta": etas}
    return _each(
        rules.adamw,
        data[:-1],
        num_weights,
        2,
        own,
        has_master=True,
        rescale_grad=scale_in(data[-1]),
        clip_gradient=clip_gradient,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


@operator("_multi_mp_lamb_update", **_layout("weight_ grad_ mean_ var_ weight32_", count="num_tensors"))
def multi_mp_lamb_update(
    *data: Tensor,
    learning_rates: Floats,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-06,
    wds: Floats,
    rescale_grad: float = 1.0,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
    clip_gradient: float = -1.0,
    bias_correction: bool = True,
    step_count: Shape,
    num_tensors: int = 1,
) -> Results:
    own = {"lr": learning_rates, "wd": wds, "t": step_count}
    return _each(
        rules.lamb,
        data,
        num_tensors,
        2,
        own,
        has_master=True,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
        lower_bound=lower_bound,
        upper_bound=upper_bound,
        bias_correction=bias_correction,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )


def _array_names(attributes: Attributes) -> list[str]:
    return [f"array_{index}" for index in range(attributes["num_arrays"])]


@operator("multi_sum_sq", variadic_names=_array_names, result_dtypes=torch.float32)
def multi_sum_sq(*data: Tensor, num_arrays: int) -> Tensor:
    """The sum of the squares of each array, in float32."""
    _check_count(data, num_arrays)
    same_dtype(*data)
    return torch.stack([array.detach().float().square().sum() for array in data])


@operator("multi_lars")
def multi_lars(
    lrs: Tensor,
    weights_sum_sq: Tensor,
    grads_sum_sq: Tensor,
    wds: Tensor,
    *,
    eta: float,
    eps: float,
    rescale_grad: float = 1.0,
) -> Tensor:
    """The learning rates of LARS."""
    same_shape(lrs, weights_sum_sq, grads_sum_sq, wds)
    ratio = rules.lars_ratio(weights_sum_sq.sqrt(), grads_sum_sq.sqrt() * rescale_grad, wds, eta, eps)
    return (lrs * ratio).detach()


@operator("reset_arrays", variadic_names=_array_names, auxiliary=_array_names, outputs=())
def reset_arrays(*data: Tensor, num_arrays: int) -> Results:
    """Fills the arrays with zeros."""
    _check_count(data, num_arrays)
    torch._foreach_zero_([array.data for array in data])
    return ()
