"""Pooling over regions whose samples are shifted or turned, so that rows and columns do not separate."""

import math

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import has_rank, has_shape
from mxops.gluon_compat._operators.classic.regions import _check, _corners, _most
from mxops.gluon_compat._operators.classic.unary import _round_half_away
from mxops.gluon_compat._operators.table import operator


def _weighted_samples(planes: Tensor, plane: Tensor, y: Tensor, x: Tensor, shares: Tensor) -> Tensor:
    """Bilinear samples of `planes`, (plane, y, x, channel), summed over the last two axes of the places."""
    count, height, width, channels = planes.shape
    table, shares = planes.reshape(-1, channels), shares * ((plane >= 0) & (plane < count))
    y, x, plane = y.clamp(0, height - 1), x.clamp(0, width - 1), plane.clamp(0, count - 1)
    down, across = y - y.floor(), x - x.floor()
    sums = []
    for row, row_share in (y.floor(), 1 - down), (y.ceil(), down):
        for column, column_share in (x.floor(), 1 - across), (x.ceil(), across):
            pixels = table[(plane * height + row.long()) * width + column.long()]
            sums.append((pixels * (shares * row_share * column_share)[..., None]).sum((-3, -2)))
    return torch.stack(sums).sum(0).to(planes.dtype)


@operator("_contrib_RROIAlign")
def rotated_roi_align(
    data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float, sampling_ratio: int = -1
) -> Tensor:
    """As `ROIAlign`. A region is an image's index, a centre's x and y, a width, a height and degrees."""
    has_shape("rois", rois, (rois.shape[0], 6))
    _check(data, rois[:, :5], pooled_size, spatial_scale)
    if data.is_meta:
        return data.new_empty(len(rois), data.shape[1], *pooled_size)
    # The axes are region, bin's row, bin's column, sample's row, sample's column.
    centre_x, centre_y, width, height, degrees = _corners(rois).T[..., None, None, None, None]
    offsets, shares = [], []
    for axis, (extent, bins) in enumerate(zip((height, width), pooled_size, strict=True)):
        extent = (extent * spatial_scale).clamp(min=1)
        counts = torch.full_like(extent, sampling_ratio) if sampling_ratio > 0 else (extent / bins).ceil()
        most = (
            sampling_ratio if sampling_ratio > 0 else _most(torch.cat([counts.flatten(), rois.new_ones(1)]))
        )
        samples = torch.arange(most, device=data.device).view(-1, *[1] * (1 - axis))
        starts = torch.arange(bins, device=data.device).view(-1, *[1] * (3 - axis))
        offsets.append((starts + (samples + 0.5) / counts) * (extent / bins) - extent / 2)
        shares.append((samples < counts) / counts)
    (down, across), angle = offsets, degrees * (math.pi / 180)
    x = across * angle.cos() + down * angle.sin() + centre_x * spatial_scale
    y = down * angle.cos() - across * angle.sin() + centre_y * spatial_scale
    is_inside = (y >= -1) & (y <= data.shape[2]) & (x >= -1) & (x <= data.shape[3])
    image = rois[:, 0, None, None, None, None].long()
    pooled = _weighted_samples(data.permute(0, 2, 3, 1), image, y, x, shares[0] * shares[1] * is_inside)
    return pooled.permute(0, 3, 1, 2)


@operator(
    "_contrib_DeformablePSROIPooling", optional={"trans": lambda attributes: not attributes["no_trans"]}
)
def deformable_position_sensitive_roi_pooling(
    data: Tensor,
    rois: Tensor,
    trans: Tensor | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0,
    no_trans: bool = False,
) -> Tensor:
    """As `PSROIPooling`, with bilinear samples. `trans` shifts each part of each region, for each class."""
    _check(data, rois, (pooled_size, pooled_size), spatial_scale)
    (batch, _, height, width), count, parts = data.shape, rois.shape[0], part_size or pooled_size
    has_shape("data", data, (batch, output_dim * group_size**2, height, width))
    if trans is None or no_trans:
        trans = data.new_zeros(count, 2, parts, parts)
    has_rank("trans", trans, 4)
    classes = max(trans.shape[1] // 2, 1)
    has_shape("trans", trans, (count, 2 * classes, parts, parts))
    if output_dim % classes or sample_per_part < 1:
        raise MXNetError(
            f"expected a positive sample_per_part, and a multiple of {classes} classes as output_dim"
        )
    if data.is_meta:
        return data.new_empty(count, output_dim, pooled_size, pooled_size)
    # The axes are x or y, region, class, bin's row, bin's column, sample's row, sample's column.
    bins, samples = (torch.arange(size, device=data.device) for size in (pooled_size, sample_per_part))
    corners = _round_half_away(_corners(rois)).T[..., None, None, None, None, None]
    starts = corners[:2] * spatial_scale - 0.5
    extents = ((corners[2:] + 1) * spatial_scale - 0.5 - starts).clamp(min=0.1)
    part, steps = bins * parts // pooled_size, extents / pooled_size
    shifts = trans[:, :, part][..., part].unflatten(1, (classes, 2)).movedim(2, 0)[..., None, None]
    starts = starts + shifts * trans_std * extents
    x = starts[0] + bins.view(-1, 1, 1) * steps[0] + samples * (steps[0] / sample_per_part)
    y = starts[1] + bins.view(-1, 1, 1, 1) * steps[1] + samples[:, None] * (steps[1] / sample_per_part)
    is_inside = ((x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)).to(x.dtype)
    planes = data.unflatten(1, (classes, -1, group_size**2)).permute(0, 1, 3, 4, 5, 2).flatten(0, 2)
    group = bins * group_size // pooled_size
    first = (rois[:, :1].long() * classes + torch.arange(classes, device=data.device)) * group_size**2
    plane = (first[..., None, None] + group[:, None] * group_size + group)[..., None, None]
    pooled = _weighted_samples(
        planes, plane, y, x, is_inside / is_inside.sum((-2, -1), keepdim=True).clamp(min=1)
    )
    return pooled.movedim(-1, 2).flatten(1, 2)
