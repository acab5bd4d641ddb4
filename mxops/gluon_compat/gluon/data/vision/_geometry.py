"""Crops and rotations. Sizes are (width, height). Like MXNet's, the crops draw from Python's `random`."""

import math
import random
from typing import Any

import torch
from torch.nn import functional

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat.base import numeric_types
from mxops.gluon_compat.ndarray._array import NDArray, unwrap, wrap_result
from mxops.gluon_compat.operators.image_resize import AREA, CUBIC, LANCZOS, LINEAR, NEAREST

Size = tuple[int, int]
_BY_DIRECTION, _BY_CHANCE = 9, 10


def _size_of(image: NDArray) -> Size:
    if len(image.shape) != 3:
        raise ValueError(f"expected an image of shape (height, width, channels), got {image.shape}")
    return image.shape[1], image.shape[0]


def _method(interpolation: int, old: Size, new: Size) -> int:
    if interpolation == _BY_CHANCE:
        return random.randint(NEAREST, LANCZOS)
    if interpolation == _BY_DIRECTION:
        changes = [after - before for before, after in zip(old, new, strict=True)]
        return CUBIC if min(changes) > 0 else AREA if max(changes) < 0 else LINEAR
    if not NEAREST <= interpolation <= LANCZOS:
        raise ValueError(f"expected an interpolation from 0 to 4, or 9 or 10, got {interpolation}")
    return interpolation


def _cut(image: NDArray, x: int, y: int, window: Size, size: Size, interpolation: int) -> NDArray:
    part = nd.image.crop(image, x, y, *window)
    if window == tuple(size):
        return part
    return nd.image.resize(part, size, interp=_method(interpolation, window, size))


def center_crop(image: NDArray, size: Size, interpolation: int) -> NDArray:
    """If `size` does not fit, it enlarges the biggest window of the same proportions."""
    full_width, full_height = _size_of(image)
    width: float = size[0]
    height: float = size[1]
    if height > full_height:
        width, height = width * full_height / height, full_height
    if width > full_width:
        width, height = full_width, height * full_width / width
    window = int(width), int(height)
    return _cut(
        image, (full_width - window[0]) // 2, (full_height - window[1]) // 2, window, size, interpolation
    )


def random_resized_crop(
    image: NDArray, size: Size, scale: Any, ratio: tuple[float, float], interpolation: int
) -> NDArray:
    full_width, full_height = _size_of(image)
    least, most = (float(scale), 1.0) if isinstance(scale, numeric_types) else scale
    for _ in range(10):
        area = random.uniform(least, most) * (full_width * full_height)
        aspect = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < width <= full_width and 0 < height <= full_height:
            x, y = random.randint(0, full_width - width), random.randint(0, full_height - height)
            return _cut(image, x, y, (width, height), size, interpolation)
    return center_crop(image, size, interpolation)


def rotate(images: NDArray, degrees: Any, zoom_in: bool, zoom_out: bool) -> NDArray:
    """Anticlockwise, for (channels, height, width), or a batch with one angle or an array of them."""
    if zoom_in and zoom_out:
        raise ValueError("zoom_in cannot be combined with zoom_out")
    (data,), origin = unwrap([images])
    if data.dtype is not torch.float32:
        raise TypeError("only float32 images can be rotated, such as those from ToTensor")
    if data.dim() not in (3, 4):
        raise ValueError(f"expected an image or a batch with 3 or 4 axes, got the shape {images.shape}")
    batch = data if data.dim() == 4 else data[None]
    if not isinstance(degrees, NDArray):
        angles = data.new_full((len(batch),), degrees)
    elif data.dim() == 3:
        raise TypeError("expected a number as the angle for one image, got an array")
    elif len(angles := degrees._tensor.to(data).flatten()) != len(batch):
        raise ValueError(f"got {len(angles)} angles for {len(batch)} images")
    height, width = data.shape[-2:]
    cos, sin = (function(angles.deg2rad()).view(-1, 1, 1) for function in (torch.cos, torch.sin))
    if zoom_in or zoom_out:
        growth = cos.abs() + sin.abs() * max(height / width, width / height)  # of the box around the image
        cos, sin = (part * growth if zoom_out else part / growth for part in (cos, sin))
    x, y = (torch.arange(size, device=data.device) - (size - 1) / 2 for size in (width, height))
    y = y[:, None]
    grid = torch.stack([(x * cos - y * sin) * (2 / width), (x * sin + y * cos) * (2 / height)], -1)
    rotated = functional.grid_sample(batch, grid, align_corners=False)
    return wrap_result(rotated.view(data.shape), [data], images._ctx, origin)
