"""Pooling over regions: ONNX's own operators where it has them, and otherwise products with dense weights."""

from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._export.portable.table import Options, form
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.classic import regions
from mxops.gluon_compat._operators.classic.regions import Taps

_CHANNELS_AT_ONCE = 64  # which bounds the memory


def _images(data: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    """Each region's image, and whether it has one."""
    image = rois[:, 0].long()
    exists = (image >= 0) & (image < data.shape[0])
    return image.where(exists, 0), exists[:, None, None, None]


def _dense(taps: Taps, size: int, shift: Tensor | int = 0, count: int = 1) -> Tensor:
    blank = taps.weights.new_zeros(*taps.weights.shape[:2], size * count)
    return blank.scatter_add(
        2, (taps.pixels.clamp(max=size - 1) + shift).expand_as(taps.weights), taps.weights
    )


def _weighted(data: Tensor, rois: Tensor, y: Taps, x: Taps, grid: Shape) -> Tensor:
    """The images are stacked along their height, so that one product serves all."""
    (batch, _, height, width), (image, exists) = data.shape, _images(data, rois)
    down, across = _dense(y, height, image[:, None, None] * height, batch), _dense(x, width)
    tall = data.to(down.dtype).transpose(0, 1).flatten(1, 2)
    if grid == (1, 1):
        parts = tall.split(_CHANNELS_AT_ONCE)
        pooled = torch.cat(
            [
                torch.einsum("rpcw,rqw->rcpq", torch.einsum("rph,chw->rpcw", down, part), across)
                for part in parts
            ],
            1,
        )
    else:
        tall = tall.unflatten(0, (-1, *grid))
        for axis, (bins, cells) in enumerate(zip((down.shape[1], across.shape[1]), grid, strict=True), 1):
            tall = tall.index_select(axis, torch.arange(bins, device=data.device) * cells // bins)
        pooled = torch.einsum("rcpqw,rqw->rcpq", torch.einsum("rph,cpqhw->rcpqw", down, tall), across)
    return pooled.where(exists, 0).to(data.dtype)


def _native(name: str, data: Tensor, inputs: list[Tensor], size: Shape, **attributes: Any) -> Tensor:
    shape = (inputs[0].shape[0], data.shape[1], *size)
    return torch.onnx.ops.symbolic(
        name, [data, *inputs], attributes, dtype=data.dtype, shape=shape, version=18
    )


@form("_contrib_ROIAlign")
def roi_align(o: Options, data: Tensor, rois: Tensor) -> Tensor:
    if o.for_onnx and not o.position_sensitive:
        image, exists = _images(data, rois)
        return _native(
            "RoiAlign",
            data,
            [rois[:, 1:], image],
            o.pooled_size,
            output_height=o.pooled_size[0],
            output_width=o.pooled_size[1],
            sampling_ratio=max(o.sample_ratio, 0),
            spatial_scale=float(o.spatial_scale),
            coordinate_transformation_mode="half_pixel" if o.aligned else "output_half_pixel",
        ).where(exists, 0)
    y, x = regions.aligned_taps(data, rois, o.pooled_size, o.spatial_scale, o.sample_ratio, o.aligned)
    return _weighted(data, rois, y, x, o.pooled_size if o.position_sensitive else (1, 1))


@form("_contrib_PSROIPooling")
def position_sensitive(o: Options, data: Tensor, rois: Tensor) -> Tensor:
    y, x = regions.position_sensitive_taps(data, rois, o.pooled_size, o.spatial_scale)
    return _weighted(data, rois, y, x, (o.group_size or o.pooled_size,) * 2)


@form("ROIPooling")
def roi_pooling(o: Options, data: Tensor, rois: Tensor) -> Tensor:
    (image, exists), data = _images(data, rois), data.masked_fill(data.isnan(), -torch.inf)  # it skips NaN
    if o.for_onnx:
        inputs = [torch.cat([image[:, None].to(rois.dtype), rois[:, 1:]], 1)]
        settings = {"pooled_shape": list(o.pooled_size), "spatial_scale": float(o.spatial_scale)}
        return _native("MaxRoiPool", data, inputs, o.pooled_size, **settings).where(exists, 0)
    y, x = regions.rounded_taps(data, rois, o.pooled_size, o.spatial_scale)
    # Padding reads its bin's first pixel again, which changes no maximum.
    rows, columns = (
        taps.pixels.where(taps.weights > 0, taps.pixels[:, :, :1]).clamp(max=size - 1)
        for taps, size in zip((y, x), data.shape[2:], strict=True)
    )
    region, pooled = torch.arange(rois.shape[0], device=data.device)[:, None, None], []
    for part in data.permute(0, 2, 3, 1).split(_CHANNELS_AT_ONCE, 3):
        strips = part[image[:, None, None], rows].amax(2)  # region, bin, x, channel
        pooled.append(strips.transpose(1, 2)[region, columns].amax(2))
    is_filled = (y.weights[:, None, :, :1] > 0) & (x.weights[:, None, None, :, 0] > 0)
    return torch.cat(pooled, 3).permute(0, 3, 2, 1).where(exists & is_filled, 0)
