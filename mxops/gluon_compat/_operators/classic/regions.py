"""Pooling over regions of interest, each given as an image's index and four corners.

Each output bin is a weighted sum, or the maximum, of some pixels. With the pixels as the rows of a table,
that is torch's `embedding_bag`.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.unstable import check_size
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, same_dtype
from mxops.gluon_compat._operators.classic.unary import _round_half_away
from mxops.gluon_compat._operators.table import operator


class Taps(NamedTuple):
    """The pixels that each bin reads along one axis, as (region, bin, tap). Padding has the weight 0."""

    pixels: Tensor
    weights: Tensor


def _check(data: Tensor, rois: Tensor, pooled_size: Shape, spatial_scale: float) -> None:
    floating(data)
    same_dtype(data, rois)
    has_rank("data", data, 4)
    has_shape("rois", rois, (rois.shape[0], 5))
    if len(pooled_size) != 2 or min(pooled_size) < 1:
        raise MXNetError(f"expected a positive height and width as pooled_size, got {pooled_size}")
    if not 0 <= spatial_scale <= 1:
        raise MXNetError(f"expected spatial_scale in [0, 1], got {spatial_scale}")


def _corners(rois: Tensor) -> Tensor:
    return rois.detach()[:, 1:].to(torch.promote_types(rois.dtype, torch.float32))


def _pool(data: Tensor, rois: Tensor, y: Taps, x: Taps, mode: str, grid: Shape = (1, 1)) -> Tensor:
    """With a `grid`, each part of the region reads channels of its own. A region of no image gives zeros."""
    batch, channels, height, width = data.shape
    (count, rows, _), columns, parts = y.pixels.shape, x.pixels.shape[1], grid[0] * grid[1]
    image = rois[:, 0].long()[:, None, None]
    part_y, part_x = (
        (torch.arange(bins, device=data.device) * cells // bins)[:, None]
        for bins, cells in zip((rows, columns), grid, strict=True)
    )
    from_y = (image * height + y.pixels) * (width * parts) + part_y * grid[1]
    from_x = x.pixels * parts + part_x
    y_weights = y.weights * ((image >= 0) & (image < batch))
    weights = y_weights[:, :, None, :, None] * x.weights[:, None, :, None, :]
    is_read = weights != 0
    indices = (from_y[:, :, None, :, None] + from_x[:, None, :, None, :])[is_read]
    sizes = is_read.sum((3, 4)).flatten()
    table = data.unflatten(1, (-1, parts)).permute(0, 3, 4, 2, 1).reshape(-1, channels // parts)
    pooled = functional.embedding_bag(
        indices,
        table.to(weights.dtype).contiguous(),
        sizes.cumsum(0) - sizes,
        mode=mode,
        per_sample_weights=weights[is_read] if mode == "sum" else None,
    )
    return pooled.to(data.dtype).reshape(count, rows, columns, -1).permute(0, 3, 1, 2)


def _most(counts: Tensor) -> Any:
    """At least 1. `torch.export` can follow `item`, but not `max` of its result."""
    most = counts.max().clamp(min=1).long().item()
    check_size(most >= 1)
    return most


def _whole_pixels(edges: Tensor, shift: Tensor | int, size: int) -> Taps:
    """Equal weights for the pixels that each bin touches. `edges` is (region, bin + 1)."""
    first, end = (
        (bound + shift).clamp(0, size).long() for bound in (edges[:, :-1].floor(), edges[:, 1:].ceil())
    )
    counts = (end - first)[:, :, None]
    taps = torch.arange(_most(counts), device=edges.device)
    return Taps(first[:, :, None] + taps, (taps < counts).to(edges.dtype) / counts.clamp(min=1))


def _interpolated(start: Tensor, extent: Tensor, bins: int, sample_ratio: int, size: int) -> Taps:
    """The mean of evenly spaced samples in each bin, each between its two nearest pixels."""
    start, length = start[:, None, None], (extent / bins)[:, None, None]
    counts = torch.full_like(length, sample_ratio) if sample_ratio > 0 else length.ceil()
    samples = torch.arange(_most(counts), device=start.device)
    divisor = counts.clamp(min=1)
    places = (
        start + torch.arange(bins, device=start.device)[:, None] * length + (samples + 0.5) * length / divisor
    )
    share = ((samples < counts) & (places >= -1) & (places <= size)) / divisor
    places = places.clamp(0, size - 1)
    below, beyond = places.long(), places.frac()
    pixels = torch.cat([below, (below + 1).clamp(max=size - 1)], 2)
    return Taps(pixels, torch.cat([share * (1 - beyond), share * beyond], 2))


def _edges(extent: Tensor, bins: int) -> Tensor:
    return torch.arange(bins + 1, device=extent.device) * (extent / bins)[:, None]


@operator("ROIPooling")
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float) -> Tensor:
    """The maximum in each bin of each region, whose corners are rounded to pixels."""
    _check(data, rois, pooled_size, spatial_scale)
    if data.is_meta or not len(rois):
        return data.new_empty(len(rois), data.shape[1], *pooled_size)
    return _pool(data, rois, *rounded_taps(data, rois, pooled_size, spatial_scale), "max")


def rounded_taps(data: Tensor, rois: Tensor, pooled_size: Shape, spatial_scale: float) -> tuple[Taps, Taps]:
    corners = _round_half_away(_corners(rois) * spatial_scale)
    extents = (corners[:, 2:] - corners[:, :2] + 1).clamp(min=1)
    y, x = (
        _whole_pixels(_edges(extents[:, axis], bins), corners[:, axis, None], size)
        for axis, bins, size in zip((1, 0), pooled_size, data.shape[2:], strict=True)
    )
    return y, x


@operator("_contrib_ROIAlign")
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Shape,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """The mean of bilinear samples in each bin: `sample_ratio` along each axis, or about one a pixel."""
    _check(data, rois, pooled_size, spatial_scale)
    grid = pooled_size if position_sensitive else (1, 1)
    channels, remainder = divmod(data.shape[1], grid[0] * grid[1])
    if remainder:
        raise MXNetError(f"expected channels for each of the {grid} bins alike, got {data.shape[1]}")
    if data.is_meta or not len(rois):
        return data.new_empty(len(rois), channels, *pooled_size)
    if aligned and (rois[:, 3:] < rois[:, 1:3]).any():
        raise MXNetError("with aligned=True, a region cannot have a negative width or height")
    return _pool(
        data, rois, *aligned_taps(data, rois, pooled_size, spatial_scale, sample_ratio, aligned), "sum", grid
    )


def aligned_taps(
    data: Tensor, rois: Tensor, pooled_size: Shape, spatial_scale: float, sample_ratio: int, aligned: bool
) -> tuple[Taps, Taps]:
    corners = _corners(rois) * spatial_scale - 0.5 * aligned
    extents = (corners[:, 2:] - corners[:, :2]).clamp(min=0 if aligned else 1)
    y, x = (
        _interpolated(corners[:, axis], extents[:, axis], bins, sample_ratio, size)
        for axis, bins, size in zip((1, 0), pooled_size, data.shape[2:], strict=True)
    )
    return y, x


@operator("_contrib_PSROIPooling")
def position_sensitive_roi_pooling(
    data: Tensor,
    rois: Tensor,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Tensor:
    """The mean in each bin, from the channels for that bin's part of a `group_size` by `group_size` grid."""
    _check(data, rois, (pooled_size, pooled_size), spatial_scale)
    grid = (group_size or pooled_size,) * 2
    has_shape("data", data, (len(data), output_dim * grid[0] * grid[1], *data.shape[2:]))
    if data.is_meta or not len(rois):
        return data.new_empty(len(rois), output_dim, pooled_size, pooled_size)
    return _pool(data, rois, *position_sensitive_taps(data, rois, pooled_size, spatial_scale), "sum", grid)


def position_sensitive_taps(
    data: Tensor, rois: Tensor, pooled_size: int, spatial_scale: float
) -> tuple[Taps, Taps]:
    corners = _round_half_away(_corners(rois))
    starts = corners[:, :2] * spatial_scale
    extents = ((corners[:, 2:] + 1) * spatial_scale - starts).clamp(min=0.1)
    y, x = (
        _whole_pixels(_edges(extents[:, axis], pooled_size) + starts[:, axis, None], 0, size)
        for axis, size in zip((1, 0), data.shape[2:], strict=True)
    )
    return y, x
