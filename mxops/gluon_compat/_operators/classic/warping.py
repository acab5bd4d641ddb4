"""Resampling images along grids, and the correlation from which optical flow is estimated."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, same_dtype, same_shape
from mxops.gluon_compat._operators.table import operator


@operator("BilinearSampler")
def bilinear_sampler(data: Tensor, grid: Tensor, *, cudnn_off: bool | None = None) -> Tensor:
    """`grid` holds x and then y on axis 1, with -1 and 1 at the outermost pixels. Beyond them are zeros."""
    has_rank("data", data, 4)
    has_rank("grid", grid, 4)
    has_shape("grid", grid, (data.shape[0], 2, *grid.shape[2:]))
    same_dtype(data, grid)
    floating(data)
    wide = torch.promote_types(data.dtype, torch.float32)
    sampled = functional.grid_sample(data.to(wide), grid.to(wide).permute(0, 2, 3, 1), align_corners=True)
    return sampled.to(data.dtype)


def _mesh(xs: Tensor, ys: Tensor) -> Tensor:
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"))


@operator("GridGenerator")
def grid_generator(
    data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Shape = (0, 0)
) -> Tensor:
    """A grid for BilinearSampler, from affine matrices as rows of 6 or from a flow in pixels."""
    floating(data)
    if transform_type == "warp":
        has_rank("data", data, 4)
        has_shape("data", data, (data.shape[0], 2, *data.shape[2:]))
        height, width = data.shape[2:]
        pixels = _mesh(*(torch.arange(size, device=data.device) for size in (width, height)))
        return (data + pixels) / data.new_tensor([(width - 1) / 2, (height - 1) / 2])[:, None, None] - 1
    has_shape("data", data, (data.shape[0], 6))
    if len(target_shape) != 2 or min(target_shape) < 1:
        raise MXNetError(f"expected a height and a width as target_shape, got {target_shape}")
    sides = (torch.linspace(-1, 1, size, dtype=data.dtype, device=data.device) for size in target_shape[::-1])
    points = functional.pad(_mesh(*sides).flatten(1), (0, 0, 0, 1), value=1)
    return (data.reshape(-1, 2, 3) @ points).unflatten(2, target_shape)


@operator("SpatialTransformer", shapes=lambda attributes, data: {"loc": (data[0], 6)})
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Shape = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
    cudnn_off: bool | None = None,
) -> Tensor:
    """BilinearSampler on the grid that GridGenerator makes from `loc`."""
    return bilinear_sampler(data, grid_generator(loc, transform_type="affine", target_shape=target_shape))


@operator("Correlation")
def correlation(
    data1: Tensor,
    data2: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """A channel for each displacement of `data2`: the mean product, or absolute difference, over patches."""
    has_rank("data1", data1, 4)
    same_shape(data1, data2)
    same_dtype(data1, data2)
    floating(data1)
    if kernel_size % 2 == 0 or min(kernel_size, stride1, stride2) < 1 or min(max_displacement, pad_size) < 0:
        raise MXNetError(
            "expected an odd kernel_size, positive strides, and no negative displacement or padding"
        )
    data1, data2 = (functional.pad(data, (pad_size,) * 4) for data in (data1, data2))
    height, width = (size - 2 * max_displacement for size in data1.shape[2:])
    if min(height, width) < kernel_size:
        raise MXNetError("the kernel and the displacements do not fit into the padded images")

    def displaced(data: Tensor, down: int, right: int) -> Tensor:
        return data.narrow(2, max_displacement + down, height).narrow(3, max_displacement + right, width)

    def compare(first: Tensor, second: Tensor) -> Tensor:
        if is_multiply:
            return (first * second).mean(1)
        difference = first - second
        return difference.where(difference >= 0, -difference).mean(1)  # with a slope of 1 at ties

    reach = max_displacement // stride2 * stride2
    shifts, centre = range(-reach, reach + 1, stride2), displaced(data1, 0, 0)
    planes = [compare(centre, displaced(data2, down, right)) for down in shifts for right in shifts]
    return functional.avg_pool2d(torch.stack(planes, 1), kernel_size, stride1)
