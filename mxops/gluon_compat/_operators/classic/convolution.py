"""Convolution, its transpose, and the gathering of windows into columns."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, same_dtype
from mxops.gluon_compat._operators.classic._windows import is_channels_last, per_axis, spatial_rank
from mxops.gluon_compat._operators.table import Attributes, operator

_Layout = Literal[None, "NCDHW", "NCHW", "NCW", "NDHWC", "NHWC"]
_Tuning = Literal[None, "fastest", "limited_workspace", "off"]
_BIAS = {"bias": lambda attributes: not attributes["no_bias"]}


def weight_shape(
    channels: int, filters: int, groups: int, kernel: Shape, channels_last: bool, transposed: bool
) -> Shape:
    if groups < 1 or channels % groups or filters % groups:
        raise MXNetError(f"cannot divide {channels} channels and {filters} filters into {groups} groups")
    whole, part = (channels, filters // groups) if transposed else (filters, channels // groups)
    return (whole, *kernel, part) if channels_last else (whole, part, *kernel)


def _shapes(attributes: Attributes, data: Shape, transposed: bool = False) -> dict[str, Shape]:
    kernel, filters = attributes["kernel"], attributes["num_filter"]
    if len(data) != spatial_rank(kernel) + 2:
        raise MXNetError(f"expected data with {len(kernel) + 2} axes, got the shape {data}")
    last = is_channels_last(attributes["layout"], len(kernel))
    weight = weight_shape(data[-1 if last else 1], filters, attributes["num_group"], kernel, last, transposed)
    return {"weight": weight, "bias": (filters,)}


def _channels_first(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    kernel: Shape,
    filters: int,
    groups: int,
    last: bool,
    transposed: bool,
) -> tuple[Tensor, Tensor]:
    """The data and the weight in torch's order of axes, once all three inputs are known to fit."""
    floating(data)
    same_dtype(data, weight, bias)
    has_rank("data", data, len(kernel) + 2)
    channels = data.shape[-1 if last else 1]
    has_shape("weight", weight, weight_shape(channels, filters, groups, kernel, last, transposed))
    if bias is not None:
        has_shape("bias", bias, (filters,))
    return (data.movedim(-1, 1), weight.movedim(-1, 1)) if last else (data, weight)


def _steps(kernel: Shape, stride: Shape, dilate: Shape, pad: Shape) -> tuple[Shape, Shape, Shape]:
    rank = spatial_rank(kernel)
    return (
        per_axis("stride", stride, rank, 1),
        per_axis("dilate", dilate, rank, 1),
        per_axis("pad", pad, rank, 0),
    )


def _in_graphs(data: Tensor, *weights: Tensor | None, **attributes: Any) -> Tensor:
    """`convolution` for graphs, which lay images out with their channels last in memory.

    The pooling and normalisation that follow are several times faster so. An NDArray would be copied back.
    """
    is_image = data.dim() == 4 and attributes.get("layout") != "NHWC"
    if is_image and data.is_cpu and data.dtype is torch.float32:
        data = data.contiguous(memory_format=torch.channels_last)
    return convolution(data, *weights, **attributes)  # type: ignore[arg-type]


@operator("Convolution_v1", needs_one_dtype=True, optional=_BIAS, shapes=_shapes)
@operator(
    "Convolution",
    needs_one_dtype=True,
    optional=_BIAS,
    shapes=_shapes,
    in_graphs=_in_graphs,
    has_fresh_result=True,
)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: _Tuning = None,
    cudnn_off: bool = False,
    layout: _Layout = None,
) -> Tensor:
    """Cross-correlation over 1 to 3 axes. The weight has the data's layout, with filters for samples."""
    stride, dilate, pad = _steps(kernel, stride, dilate, pad)
    last = is_channels_last(layout, len(kernel))
    data, weight = _channels_first(data, weight, bias, kernel, num_filter, num_group, last, False)
    result = torch.convolution(data, weight, bias, stride, pad, dilate, False, (0,) * len(kernel), num_group)
    return result.movedim(1, -1) if last else result


def _padding_for(
    target: Shape, sizes: Shape, kernel: Shape, stride: Shape, dilate: Shape
) -> tuple[Shape, Shape]:
    """The `pad` and `adj` with which a deconvolution gives the size `target`."""
    whole = [s * (n - 1) + d * (k - 1) + 1 for n, k, s, d in zip(sizes, kernel, stride, dilate, strict=True)]
    excess = [size - wanted for size, wanted in zip(whole, target, strict=False)]
    if len(target) != len(kernel) or min(excess) < 0:
        raise MXNetError(f"expected a target_shape of at most {tuple(whole)}, got {target}")
    return tuple((size + 1) // 2 for size in excess), tuple(size % 2 for size in excess)


@operator(
    "Deconvolution",
    needs_one_dtype=True,
    optional=_BIAS,
    shapes=lambda attributes, data: _shapes(attributes, data, True),
)
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    adj: Shape = (),
    target_shape: Shape = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: _Tuning = None,
    cudnn_off: bool = False,
    layout: _Layout = None,
) -> Tensor:
    """The transpose of `Convolution`. `adj` extends the far edges; `target_shape` sets it and `pad`."""
    stride, dilate, pad = _steps(kernel, stride, dilate, pad)
    last = is_channels_last(layout, len(kernel))
    data, weight = _channels_first(data, weight, bias, kernel, num_filter, num_group, last, True)
    if any(target_shape):
        pad, adj = _padding_for(target_shape, data.shape[2:], kernel, stride, dilate)
    adj = per_axis("adj", adj, len(kernel), 0)
    if any(extra >= step for extra, step in zip(adj, stride, strict=True)):
        raise MXNetError(f"expected adj below the stride {stride}, got {adj}")
    result = torch.convolution(data, weight, bias, stride, pad, dilate, True, adj, num_group)
    return result.movedim(1, -1) if last else result


def _columns(data: Tensor, kernel: Shape, stride: Shape, dilate: Shape, pad: Shape) -> Tensor:
    rank = len(kernel)
    windows = functional.pad(data, [size for size in reversed(pad) for _ in range(2)])
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilate, strict=True), 2):
        windows = windows.unfold(axis, gap * (size - 1) + 1, step)[..., ::gap]
    # From (sample, channel, *position, *offset).
    windows = windows.flatten(2, rank + 1).movedim(2, -1)
    return windows.flatten(1, -2)


@operator("im2col")
def im2col(data: Tensor, *, kernel: Shape, stride: Shape = (), dilate: Shape = (), pad: Shape = ()) -> Tensor:
    """Each window as a column: the result is (samples, channels * window size, windows)."""
    steps = _steps(kernel, stride, dilate, pad)
    floating(data)
    has_rank("data", data, len(kernel) + 2)
    return _columns(data, kernel, *steps)


@operator("col2im")
def col2im(
    data: Tensor,
    *,
    output_size: Shape,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
) -> Tensor:
    """The transpose of `im2col`: it adds each column to the window that it stands for."""
    steps = _steps(kernel, stride, dilate, pad)
    floating(data)
    has_rank("data", data, 3)
    size = math.prod(per_axis("output_size", output_size, len(kernel), 1))
    # Positions count from 1, which leaves 0 for the padding.
    positions = torch.arange(1, size + 1, device=data.device).reshape(1, 1, *output_size)
    targets = _columns(positions, kernel, *steps)[0]
    samples, channels = data.shape[0], data.shape[1] // targets.shape[0]
    has_shape("data", data, (samples, channels * targets.shape[0], targets.shape[1]))
    values = data.reshape(samples, channels, targets.numel())
    sums = data.new_zeros(samples, channels, size + 1).index_add(2, targets.flatten(), values)
    return sums[..., 1:].reshape(samples, channels, *output_size)
