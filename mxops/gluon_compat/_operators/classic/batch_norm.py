"""Batch normalisation. The running statistics move in forward, where MXNet on CPU waits for backward."""

from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.dtypes import dtype_name
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_shape, wrap_axis
from mxops.gluon_compat._operators.classic._running import move_average
from mxops.gluon_compat._operators.table import Attributes, operator

_PER_CHANNEL = ("gamma", "beta", "moving_mean", "moving_var")
_Results = Tensor | tuple[Tensor, Tensor, Tensor]


def _shapes(attributes: Attributes, data: Shape) -> dict[str, Shape]:
    return dict.fromkeys(_PER_CHANNEL, (data[wrap_axis(attributes.get("axis", 1), len(data))],))


def _parameter_dtype(data: torch.dtype) -> torch.dtype:
    return data if data is torch.float64 else torch.float32


_RULES: dict[str, Any] = {
    "auxiliary": _PER_CHANNEL[2:],
    "shapes": _shapes,
    "dtypes": lambda attributes, data: dict.fromkeys(_PER_CHANNEL, _parameter_dtype(data)),
    "outputs": lambda attributes: ("output", "mean", "var") if attributes["output_mean_var"] else ("output",),
}


def _check(data: Tensor, *parameters: Tensor) -> None:
    floating(data)
    shape, dtype = data.shape[1:2], _parameter_dtype(data.dtype)
    for name, parameter in zip(_PER_CHANNEL, parameters, strict=True):
        has_shape(name, parameter, shape)
        if parameter.dtype is not dtype:
            raise MXNetError(
                f"expected {name} in {dtype_name(dtype)} for data in {dtype_name(data.dtype)}, "
                f"got {dtype_name(parameter.dtype)}"
            )


def _normalise(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    eps: float,
    momentum: float,
    fix_gamma: bool,
    use_global_stats: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """With channels on axis 1. Also gives the mean and the variance that it used, as constants."""
    _check(data, gamma, beta, moving_mean, moving_var)
    scale = torch.ones_like(gamma) if fix_gamma else gamma
    if use_global_stats or not modes.training:
        mean, var = moving_mean.detach(), moving_var.detach()
        return torch.batch_norm(data, scale, beta, mean, var, False, 0.0, eps, True), mean, var
    # With a momentum of 1, torch leaves the batch's own statistics here. Its variance is the unbiased one.
    mean, var = torch.zeros_like(moving_mean), torch.zeros_like(moving_var)
    result = torch.batch_norm(data, scale, beta, mean, var, True, 1.0, eps, True)
    count = data.numel() // max(data.shape[1], 1)
    var = var * ((count - 1) / count) if count > 1 else torch.zeros_like(var)
    move_average(moving_mean, mean, momentum)
    move_average(moving_var, var, momentum)
    return result, mean, var


@operator("BatchNorm", **_RULES)
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> _Results:
    """Normalises each channel: by the batch's statistics in training, and otherwise by the moving ones.

    `output_mean_var` adds the mean and the inverse of the standard deviation to the results.
    """
    axis = wrap_axis(axis, data.dim())
    if axis != 1:
        data = data.unsqueeze(0).movedim(axis + 1, 1)
    result, mean, var = _normalise(
        data, gamma, beta, moving_mean, moving_var, eps, momentum, fix_gamma, use_global_stats
    )
    if axis != 1:
        result = result.movedim(1, axis + 1).squeeze(0)
    return (result, mean, (var + eps).rsqrt()) if output_mean_var else result


@operator("_contrib_BatchNormWithReLU", **_RULES)
def batch_norm_with_relu(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> _Results:
    results = batch_norm(
        data,
        gamma,
        beta,
        moving_mean,
        moving_var,
        eps=eps,
        momentum=momentum,
        fix_gamma=fix_gamma,
        use_global_stats=use_global_stats,
        output_mean_var=output_mean_var,
        axis=axis,
    )
    return results.relu() if isinstance(results, Tensor) else (results[0].relu(), results[1], results[2])


@operator("BatchNorm_v1", **_RULES)
def batch_norm_v1(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
) -> _Results:
    """`BatchNorm` on axis 1, whose third result is the variance itself."""
    results = _normalise(
        data, gamma, beta, moving_mean, moving_var, eps, momentum, fix_gamma, use_global_stats
    )
    return results if output_mean_var else results[0]


@operator("_contrib_SyncBatchNorm", **_RULES)
def sync_batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    key: str,
) -> _Results:
    """`BatchNorm_v1`. It trains on one device only: a call cannot wait for the calls that come after it."""
    if ndev > 1 and modes.training and not use_global_stats and not data.is_meta:
        raise NotImplementedError(f"batch statistics cannot be shared between {ndev} devices; use ndev=1")
    results = _normalise(
        data, gamma, beta, moving_mean, moving_var, eps, momentum, fix_gamma, use_global_stats
    )
    return results if output_mean_var else results[0]
