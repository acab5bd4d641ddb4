"""Activation functions and dropout."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

import mxops
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, same_dtype, wrap_axis
from mxops.gluon_compat._operators.table import operator

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "softrelu": functional.softplus,
    "softsign": functional.softsign,
    "tanh": torch.tanh,
}


def _in_place(data: Tensor, *, act_type: Any) -> Tensor:
    return (
        data.relu_() if act_type == "relu" and not data.requires_grad else activation(data, act_type=act_type)
    )


@operator("Activation", in_place=_in_place, keeps_shape=True, numbers_inputs=True)
def activation(
    data: Tensor, *, act_type: Literal["relu", "sigmoid", "softrelu", "softsign", "tanh"]
) -> Tensor:
    floating(data)
    return _ACTIVATIONS[act_type](data)


def _prelu(data: Tensor, gamma: Tensor) -> Tensor:
    same_dtype(data, gamma)
    if gamma.dim() == 1 and data.dim() > 1:
        return torch.prelu(data, gamma)
    if gamma.dim() != data.dim() or torch.broadcast_shapes(gamma.shape, data.shape) != data.shape:
        raise MXNetError(
            f"gamma of shape {tuple(gamma.shape)} does not fit data of shape {tuple(data.shape)}"
        )
    return torch.where(data > 0, data, data * gamma)


@operator(
    "LeakyReLU",
    optional={"gamma": lambda attributes: attributes["act_type"] == "prelu"},
    shapes=lambda attributes, data: {"gamma": data[1:2] or (1,)},
    outputs=lambda attributes: ("output", "mask") if attributes["act_type"] == "rrelu" else ("output",),
)
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["elu", "gelu", "leaky", "prelu", "rrelu", "selu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Tensor | tuple[Tensor, Tensor]:
    """Rectifiers that let negative values through. `prelu` learns slopes; `rrelu` draws and returns them."""
    floating(data)
    if gamma is not None:
        return _prelu(data, gamma)
    if act_type == "leaky":
        return functional.leaky_relu(data, slope)
    if act_type == "elu":
        return functional.elu(data, slope)
    if act_type == "gelu":
        return functional.gelu(data)
    if act_type == "selu":
        return torch.selu(data)
    slopes = torch.full_like(data, (lower_bound + upper_bound) / 2)
    if modes.training:
        slopes.uniform_(lower_bound, upper_bound)
    return _prelu(data, slopes), slopes


@operator("Dropout", keeps_shape=True)
def dropout(
    data: Tensor,
    *,
    p: float = 0.5,
    mode: Literal["always", "training"] = "training",
    axes: Shape = (),
    cudnn_off: bool | None = False,
) -> Tensor:
    """Zeroes a share `p` of the elements and scales up the rest. The choice is shared along `axes`."""
    floating(data)
    if not 0 <= p <= 1:
        raise MXNetError(f"expected p between 0 and 1, got {p}")
    shared = [wrap_axis(axis, data.dim()) for axis in axes]
    if p == 0 or not (modes.training or mode == "always"):
        return data
    if p == 1:  # as in MXNet, which scales what it dropped by 1 / 0
        return data * torch.nan
    if data.is_cpu:
        return mxops.dropout(data, p, True, shared)
    if not shared:
        return torch.dropout(data, p, True)
    mask_shape = [1 if axis in shared else size for axis, size in enumerate(data.shape)]
    return data * torch.dropout(data.new_ones(mask_shape), p, True)
