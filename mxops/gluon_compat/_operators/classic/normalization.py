"""Normalisation within each sample."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, same_dtype, wrap_axis
from mxops.gluon_compat._operators.table import Attributes, operator

_Results = Tensor | tuple[Tensor, Tensor, Tensor]


def _affine_shapes(size: int) -> dict[str, Shape]:
    return {"gamma": (size,), "beta": (size,)}


def _check_affine(data: Tensor, gamma: Tensor, beta: Tensor, size: int) -> None:
    floating(data)
    same_dtype(data, gamma, beta)
    has_shape("gamma", gamma, (size,))
    has_shape("beta", beta, (size,))


def _check_least_rank(data: Tensor, rank: int) -> None:
    if data.dim() < rank:
        raise MXNetError(f"expected data with at least {rank} axes, got the shape {tuple(data.shape)}")


def _outputs(attributes: Attributes) -> tuple[str, ...]:
    return ("output", "mean", "std") if attributes["output_mean_var"] else ("output",)


def _moments(data: Tensor, axis: int, eps: float, keepdim: bool) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation, as constants."""
    var, mean = torch.var_mean(data.detach(), axis, correction=0, keepdim=keepdim)
    return mean, (var + eps).sqrt()


@operator(
    "LayerNorm",
    outputs=_outputs,
    shapes=lambda attributes, data: _affine_shapes(data[wrap_axis(attributes["axis"], len(data))]),
)
def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> _Results:
    """Normalises along `axis`. `output_mean_var` adds the mean and the standard deviation to the results."""
    axis = wrap_axis(axis, data.dim())
    _check_affine(data, gamma, beta, data.shape[axis])
    if axis == data.dim() - 1:
        result = torch.layer_norm(data, gamma.shape, gamma, beta, eps)
    else:
        result = torch.layer_norm(data.movedim(axis, -1), gamma.shape, gamma, beta, eps).movedim(-1, axis)
    return (result, *_moments(data, axis, eps, True)) if output_mean_var else result


@operator(
    "GroupNorm", outputs=_outputs, shapes=lambda attributes, data: _affine_shapes(attributes["num_groups"])
)
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> _Results:
    """Normalises groups of channels. `gamma` and `beta` have a value for each group, not each channel."""
    _check_least_rank(data, 3)
    if num_groups < 1 or data.shape[1] % num_groups:
        raise MXNetError(f"cannot divide {data.shape[1]} channels into {num_groups} groups")
    _check_affine(data, gamma, beta, num_groups)
    grouped = data.unflatten(1, (num_groups, -1)).flatten(2)
    result = torch.group_norm(grouped, num_groups, gamma, beta, eps).reshape(data.shape)
    return (result, *_moments(grouped, 2, eps, False)) if output_mean_var else result


@operator("InstanceNorm", shapes=lambda attributes, data: _affine_shapes(data[wrap_axis(1, len(data))]))
def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3) -> Tensor:
    """Normalises each channel of each sample."""
    _check_least_rank(data, 3)
    _check_affine(data, gamma, beta, data.shape[1])
    return torch.group_norm(data.flatten(2), data.shape[1], gamma, beta, eps).reshape(data.shape)


@operator("L2Normalization")
def l2_normalization(
    data: Tensor, *, eps: float = 1e-10, mode: Literal["channel", "instance", "spatial"] = "instance"
) -> Tensor:
    """Divides by the length: over all axes but the first, over the channels, or over the axes after them."""
    floating(data)
    _check_least_rank(data, 1 if mode == "instance" else 3)
    axes = [1] if mode == "channel" else list(range(1 if mode == "instance" else 2, data.dim()))
    wide = data.to(torch.promote_types(data.dtype, torch.float32))
    squares = wide.square().sum(axes, True) if axes else wide.square()
    return (wide / (squares + eps).sqrt()).to(data.dtype)


@operator("LRN")
def local_response_norm(
    data: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2.0, nsize: int
) -> Tensor:
    """Divides by `(knorm + alpha * m) ** beta`, where m is the mean square over `nsize` nearby channels."""
    floating(data)
    has_rank("data", data, 4)
    if nsize < 1 or nsize % 2 == 0:
        raise MXNetError(f"expected an odd, positive nsize, got {nsize}")
    wide = data.to(torch.promote_types(data.dtype, torch.float32))
    squares = wide.square().flatten(2).unsqueeze(1)
    means = functional.avg_pool2d(squares, (nsize, 1), 1, (nsize // 2, 0)).reshape(data.shape)
    return (wide * (knorm + alpha * means).pow(-beta)).to(data.dtype)
