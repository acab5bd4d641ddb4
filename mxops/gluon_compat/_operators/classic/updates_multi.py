"""Optimizer steps for several weights at once. The inputs are each weight's arrays in turn."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core import unstable
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Floats, Shape
from mxops.gluon_compat._operators.checks import same_dtype, same_shape
from mxops.gluon_compat._operators.classic import _update_rules as rules
from mxops.gluon_compat._operators.classic.updates import BETAS, CLIPPING, scale_in, updated
from mxops.gluon_compat._operators.table import Attributes, operator, signed

Results = tuple[Tensor, ...]


def _check_count(data: Sequence[Tensor], count: int, each: int = 1) -> None:
    if count < 1 or len(data) != count * each:
        raise MXNetError(f"expected {count} times {each} inputs, got {len(data)}")


# The attributes that have a value for each weight, and the rules' names for one.
_OWN = {"lrs": "lr", "learning_rates": "lr", "wds": "wd", "etas": "eta", "step_count": "t"}


def _enter(name: str, rule: rules.Rule, states: str, attributes: dict[str, Any], last: str = "") -> None:
    """The inputs are each weight, its gradient and its `states`, and then those named `last`."""
    stems, shared = ["weight", "grad", *states.split()], last.split()
    counter = "num_tensors" if rule is rules.lamb else "num_weights"

    def names(attributes: Attributes, stems: Sequence[str]) -> list[str]:
        return [f"{stem}_{index}" for index in range(attributes[counter]) for stem in stems]

    @operator(
        name,
        variadic_names=lambda attributes: names(attributes, stems) + shared,
        auxiliary=lambda attributes: names(attributes, stems[2:]),
        dtypes=lambda attributes, _: dict.fromkeys(
            names(attributes, stems[2:] if "weight32" in stems else []), torch.float32
        ),
        outputs=lambda attributes: attributes[counter],
    )
    @signed(["*data"], attributes | {counter: 1})
    def function(data: list[Tensor], settings: dict[str, Any]) -> Results:
        count, width = settings.pop(counter), len(stems)
        _check_count(data[: len(data) - len(shared)], count, width)
        for key in reversed(shared):
            tensor = data.pop()
            if key == "rescale_grad":
                settings[key] = scale_in(tensor)
            else:
                settings[key] = [1.0] * tensor.numel() if tensor.is_meta else tensor.reshape(-1).tolist()
        own = {single: settings.pop(key) for key, single in _OWN.items() if key in settings}
        for key, values in own.items():
            if len(values) != count:
                raise MXNetError(f"expected a value of {key} for each of {count} weights, got {len(values)}")
        same_dtype(*data[::width])
        results = []
        for index in range(count):
            weight, grad, *held = data[index * width : (index + 1) * width]
            master = held.pop() if "weight32" in stems else None
            settings |= {key: values[index] for key, values in own.items()}
            results.append(updated(rule, weight, grad, *held, master=master, **settings))
        return tuple(results)


_RATES: dict[str, Any] = {"lrs": Floats, "wds": Floats}
_ADAMW = {"lrs": Floats} | BETAS | {"epsilon": 1e-8, "wds": Floats, "etas": Floats, "clip_gradient": -1.0}
_LAMB: dict[str, Any] = (
    {"learning_rates": Floats} | BETAS | {"epsilon": 1e-6, "wds": Floats, "rescale_grad": 1.0}
)
_LAMB |= {
    "lower_bound": -1.0,
    "upper_bound": -1.0,
    "clip_gradient": -1.0,
    "bias_correction": True,
    "step_count": Shape,
}

for _mp, _master in ("", ""), ("mp_", " weight32"):
    for _kind, _states, _settings in ("sgd", "", CLIPPING), ("sgd_mom", "mom", {"momentum": 0.0} | CLIPPING):
        _enter(f"multi_{_mp}{_kind}_update", rules.sgd, _states + _master, _RATES | _settings)
        _enter(f"preloaded_multi_{_mp}{_kind}_update", rules.sgd, _states + _master, _settings, "lrs wds")
    _enter(f"_multi_{_mp}adamw_update", rules.adamw, "mean var" + _master, _ADAMW, "rescale_grad")
    _enter(f"_multi_{_mp}lamb_update", rules.lamb, "mean var" + _master, _LAMB)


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
    unstable.foreach_zero_([array.data for array in data])
    return ()
