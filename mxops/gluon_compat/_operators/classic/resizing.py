"""Changes of an image's size."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, same_dtype, same_shape
from mxops.gluon_compat._operators.table import operator


def _bilinear_weight_shape(channels: int, scale: int) -> Shape:
    size = 2 * scale - scale % 2
    return (channels, 1, size, size)


def _repeat_pixels(image: Tensor, height: int, width: int) -> Tensor:
    has_rank("data", image, 4)
    factor = height // image.shape[2]
    if (image.shape[2] * factor, image.shape[3] * factor) != (height, width):
        raise MXNetError(f"no whole factor takes the size {tuple(image.shape[2:])} to {(height, width)}")
    return functional.interpolate(image, size=(height, width))


@operator(
    "UpSampling",
    count_attribute="num_args",
    variadic_names=lambda attributes: (
        ("data", "weight") if attributes["sample_type"] == "bilinear" else ("arg0",)
    ),
    shapes=lambda attributes, data: {"weight": _bilinear_weight_shape(data[1], attributes["scale"])},
)
def upsampling(
    *data: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["bilinear", "nearest"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
    workspace: int = 512,
) -> Tensor:
    """`nearest` takes every input to `scale` times the first one's size, and joins or adds them.

    `bilinear` takes an image and a weight, and is a deconvolution of each channel by itself.
    """
    if not data or (sample_type == "bilinear" and len(data) != 2):
        raise MXNetError(f"expected images for 'nearest', or data and weight for 'bilinear', got {len(data)}")
    if scale < 1:
        raise MXNetError(f"expected a scale of at least 1, got {scale}")
    first = data[0]
    floating(first)
    has_rank("data", first, 4)
    same_dtype(*data)
    if sample_type == "bilinear":
        has_shape("weight", data[1], _bilinear_weight_shape(first.shape[1], scale))
        return torch.conv_transpose2d(first, data[1], None, scale, scale // 2, groups=first.shape[1])
    images = [_repeat_pixels(image, first.shape[2] * scale, first.shape[3] * scale) for image in data]
    if multi_input_mode == "concat" and len(images) > 1:
        return torch.cat(images, 1)
    same_shape(*images)
    return sum(images[1:], images[0])


_Mode = Literal["like", "odd_scale", "size", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"]


def _scaled(size: int, scale: float | None) -> int:
    if scale is None:
        raise MXNetError("expected both scale_height and scale_width")
    times, over = float(scale).as_integer_ratio()
    if max(times, over) <= 64:  # exact in float32 too, and a traced size stays free
        return size * times // over
    return int(np.float32(size) * np.float32(scale))  # in double precision, 10 * 0.7 would give another size


def _new_size(size: int, scale: float | None, mode: _Mode) -> int:
    if mode == "odd_scale" and size % 2:
        return _scaled(size - 1, scale) + 1
    if mode in ("odd_scale", "size"):
        return _scaled(size, scale)
    if size % 2 == mode.startswith("to_odd"):
        return size
    return size + 1 if mode.endswith("up") else size - 1


@operator("_contrib_BilinearResize2D", optional={"like": lambda attributes: attributes["mode"] == "like"})
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: _Mode = "size",
    align_corners: bool = True,
) -> Tensor:
    """Interpolates to `height` and `width`, by the two scales, or to the size that `mode` asks for."""
    floating(data)
    has_rank("data", data, 4)
    if like is not None:
        has_rank("like", like, 4)
        height, width = like.shape[2:]
    elif mode != "size" or scale_height is not None:
        height, width = (
            _new_size(data.shape[2], scale_height, mode),
            _new_size(data.shape[3], scale_width, mode),
        )
    if not align_corners:  # a single row or column is still the first one, not the middle one
        data = data[:, :, : 1 if height == 1 else None, : 1 if width == 1 else None]
    return functional.interpolate(data, (height, width), mode="bilinear", align_corners=align_corners)
