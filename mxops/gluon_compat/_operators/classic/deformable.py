"""Convolutions whose taps move by learned offsets."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, same_dtype
from mxops.gluon_compat._operators.classic._windows import per_axis
from mxops.gluon_compat._operators.table import Attributes, operator

_Layout = Literal[None, "NCDHW", "NCHW", "NCW"]


def _shapes(attributes: Attributes, data: Shape) -> dict[str, Shape]:
    filters = attributes["num_filter"]
    return {
        "weight": (filters, data[1] // attributes["num_group"], *attributes["kernel"]),
        "bias": (filters,),
    }


_RULES = {"optional": {"bias": lambda attributes: not attributes["no_bias"]}, "shapes": _shapes}


def _positions(
    data: Tensor,
    offset: Tensor,
    kernel: Shape,
    stride: Shape,
    dilate: Shape,
    pad: Shape,
    groups: int,
    layout: _Layout,
) -> tuple[Tensor, Tensor]:
    """The y and x of each tap, with the axes (batch, group, tap, row, column)."""
    if len(kernel) != 2 or min(kernel) < 1 or layout not in (None, "NCHW"):
        raise MXNetError(f"expected a kernel of two sizes and the layout NCHW, got {kernel} and {layout}")
    has_rank("data", data, 4)
    floating(data)
    if groups < 1 or data.shape[1] % groups:
        raise MXNetError(f"cannot divide {data.shape[1]} channels into {groups} deformable groups")
    settings = per_axis("stride", stride, 2, 1), per_axis("dilate", dilate, 2, 1), per_axis("pad", pad, 2, 0)
    lines = []
    for size, taps, step, gap, margin in zip(data.shape[2:], kernel, *settings, strict=True):
        if (end := size + margin - gap * (taps - 1)) <= -margin:
            raise MXNetError(f"the kernel {kernel} does not fit into the shape {tuple(data.shape)}")
        starts = torch.arange(-margin, end, step, device=data.device)
        lines.append(starts + gap * torch.arange(taps, device=data.device)[:, None])
    ys, xs = lines
    has_shape("offset", offset, (data.shape[0], groups * 2 * kernel[0] * kernel[1], ys.shape[1], xs.shape[1]))
    offset = offset.to(torch.promote_types(offset.dtype, torch.float32))
    down, right = offset.unflatten(1, (groups, *kernel, 2)).unbind(4)
    return (down + ys[:, None, :, None]).flatten(2, 3), (right + xs[:, None]).flatten(2, 3)


def _sample(data: Tensor, y: Tensor, x: Tensor, scale: Tensor) -> Tensor:
    """Bilinear, with zeros round the image. grid_sample would blur whole positions, where slopes jump."""
    height, width = data.shape[2:]
    padded = functional.pad(data, (1, 2, 1, 2)).flatten(2).unflatten(1, (y.shape[1], -1))
    y, x = y.clamp(-1, height), x.clamp(-1, width)
    top, left = y.detach().floor(), x.detach().floor()
    corner = (top.long() + 1) * (width + 3) + left.long() + 1

    def term(shift: int, weight: Tensor) -> Tensor:
        places = (corner + shift).flatten(2)[:, :, None].expand(-1, -1, padded.shape[2], -1)
        return padded.gather(3, places) * weight.flatten(2)[:, :, None].to(data.dtype)

    lower, across = (y - top) * scale, x - left
    upper = scale - lower
    total = term(0, upper * (1 - across)) + term(1, upper * across)
    total = total + term(width + 3, lower * (1 - across)) + term(width + 4, lower * across)
    return total.reshape(data.shape[0], -1, *y.shape[3:])


def _combine(
    taps: Tensor, weight: Tensor, bias: Tensor | None, kernel: Shape, filters: int, groups: int
) -> Tensor:
    channels = taps.shape[1] // (kernel[0] * kernel[1])
    if groups < 1 or channels % groups or filters % groups:
        raise MXNetError(f"cannot divide {channels} channels and {filters} filters into {groups} groups")
    has_shape("weight", weight, (filters, channels // groups, *kernel))
    return functional.conv2d(taps, weight.reshape(filters, -1, 1, 1), bias, groups=groups)


@operator("_contrib_DeformableConvolution", **_RULES)
def deformable_convolution(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: _Layout = None,
) -> Tensor:
    """`offset` has a y and an x channel for each deformable group and tap."""
    same_dtype(data, offset, weight, bias)
    y, x = _positions(data, offset, kernel, stride, dilate, pad, num_deformable_group, layout)
    height, width = data.shape[2:]
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    # The last row and column reach to the end of their pixels.
    y, x = y.where(y < height - 1, height - 1), x.where(x < width - 1, width - 1)
    return _combine(_sample(data, y, x, inside.to(y.dtype)), weight, bias, kernel, num_filter, num_group)


@operator("_contrib_ModulatedDeformableConvolution", **_RULES)
def modulated_deformable_convolution(
    data: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: _Layout = None,
) -> Tensor:
    """DeformableConvolution in which `mask` scales each tap."""
    same_dtype(data, offset, mask, weight, bias)
    y, x = _positions(data, offset, kernel, stride, dilate, pad, num_deformable_group, layout)
    has_shape("mask", mask, y.flatten(1, 2).shape)
    scale = mask.reshape(y.shape) * ((y > -1) & (x > -1))
    return _combine(_sample(data, y, x, scale), weight, bias, kernel, num_filter, num_group)
