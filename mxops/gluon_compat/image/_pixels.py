"""Functions on one image, of shape (height, width, channels). Sizes are (width, height).

Crops draw from Python's `random`, so that a seed gives the crops that it gave in MXNet.
"""

import math
import os
import random
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat._arrays.calling import new_result, unwrap
from mxops.gluon_compat._core.context import cpu
from mxops.gluon_compat._core.modes import switched
from mxops.gluon_compat._operators.classic.image_files import decoded
from mxops.gluon_compat._operators.classic.image_resize import choose_method
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.ndarray._array import wrap
from mxops.gluon_compat.ndarray._numpy_array import as_active

Size = Sequence[int]
Cropped = tuple[NDArray, tuple[int, int, int, int]]
_CROP_ATTEMPTS = 10


def imread(filename: str | os.PathLike[str], *args: Any, **kwargs: Any) -> NDArray:
    """A uint8 image. Takes `flag` (1 for colour, 0 for grey), `to_rgb` (or else BGR) and `out`."""
    with cpu():
        return as_active(nd._internal._cvimread(os.fspath(filename), *args, **kwargs))


def imdecode(buf: Any, *args: Any, **kwargs: Any) -> NDArray:
    """`imread` for the bytes of a file."""
    if not isinstance(buf, NDArray):
        if not isinstance(buf, bytes | bytearray | np.ndarray):
            raise ValueError(f"expected bytes, a bytearray or an array, got {type(buf).__name__}")
        buf = wrap(torch.from_numpy(np.frombuffer(buf, np.uint8).copy()), cpu())
    return as_active(nd._internal._cvimdecode(buf.as_nd_ndarray(), *args, **kwargs))


def decode_from(source: str, content: bytes, flag: int) -> NDArray:
    """`imdecode` whose errors name where the bytes came from."""
    return as_active(wrap(decoded(content, flag, True, source), cpu()))


@switched(mixes_kinds=True)
def imresize(src: NDArray, w: int, h: int, *args: Any, **kwargs: Any) -> NDArray:
    """Takes `interp` (0 nearest, 1 linear, the default, 2 cubic, 3 area, 4 Lanczos) and `out`."""
    return nd._internal._cvimresize(src, w, h, *args, **kwargs)


@switched(mixes_kinds=True)
def copyMakeBorder(
    src: NDArray, top: int, bot: int, left: int, right: int, *args: Any, **kwargs: Any
) -> NDArray:
    """Takes OpenCV's border `type`, a fill `value` or `values` by channel, and `out`."""
    return nd._internal._cvcopyMakeBorder(src, top, bot, left, right, *args, **kwargs)


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    return choose_method(interp, sizes, random.randint)


def resize_exactly(src: NDArray, size: Size, interp: int) -> NDArray:
    width, height = size[0], size[1]
    return imresize(src, width, height, interp=_get_interp_method(interp, (*src.shape[:2], height, width)))


def scale_down(src_size: Size, size: Size) -> tuple[int, int]:
    """`size`, shrunk in proportion as far as it must be to fit in `src_size`."""
    fitted: list[float] = list(size)
    for axis in (1, 0):
        if fitted[axis] > src_size[axis]:
            fitted[1 - axis] = fitted[1 - axis] * src_size[axis] / fitted[axis]
            fitted[axis] = src_size[axis]
    return int(fitted[0]), int(fitted[1])


def resize_short(src: NDArray, size: int, interp: int = 2) -> NDArray:
    """Resizes in proportion, so that the shorter side is `size`."""
    height, width, _ = src.shape
    shorter = min(height, width)
    return resize_exactly(src, (width * size // shorter, height * size // shorter), interp)


def fixed_crop(
    src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2
) -> NDArray:
    part = src[y0 : y0 + h, x0 : x0 + w]
    return part if size is None or (w, h) == size else resize_exactly(part, size, interp)


def _crop_anywhere(src: NDArray, width: int, height: int, size: Size, interp: int) -> Cropped:
    box = random.randint(0, src.shape[1] - width), random.randint(0, src.shape[0] - height), width, height
    return fixed_crop(src, *box, size, interp), box


def random_crop(src: NDArray, size: Size, interp: int = 2) -> Cropped:
    """The crop, enlarged if `src` is too small, and its (x, y, width, height) in `src`."""
    height, width, _ = src.shape
    return _crop_anywhere(src, *scale_down((width, height), size), size, interp)


def center_crop(src: NDArray, size: Size, interp: int = 2) -> Cropped:
    """Like `random_crop`, in the middle."""
    full_height, full_width, _ = src.shape
    width, height = scale_down((full_width, full_height), size)
    box = (full_width - width) // 2, (full_height - height) // 2, width, height
    return fixed_crop(src, *box, size, interp), box


def area_argument(area: Any, kwargs: dict[str, Any]) -> Any:
    """`min_area` is the older name of `area`."""
    if unknown := kwargs.keys() - {"min_area"}:
        raise AssertionError(f"unexpected keyword arguments: {', '.join(sorted(unknown))}")
    return kwargs.get("min_area", area)


def random_size_crop(
    src: NDArray, size: Size, area: Any, ratio: Sequence[float], interp: int = 2, **kwargs: Any
) -> Cropped:
    """A crop with a share of the area and an aspect ratio from those ranges, or else the central one."""
    full_height, full_width, _ = src.shape
    area = area_argument(area, kwargs)
    shares = (area, 1.0) if isinstance(area, Number) else area
    for _ in range(_CROP_ATTEMPTS):
        pixels = random.uniform(*shares) * (full_height * full_width)
        aspect = math.exp(random.uniform(*map(math.log, ratio)))
        width, height = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < width <= full_width and 0 < height <= full_height:
            return _crop_anywhere(src, width, height, size, interp)
    return center_crop(src, size, interp)


def color_normalize(src: NDArray, mean: Any, std: Any = None) -> NDArray:
    """Subtracts `mean` and divides by `std`, in place."""
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src


def imrotate(src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> NDArray:
    """Anticlockwise, for (channels, height, width), or a batch with one angle or an array of them."""
    if zoom_in and zoom_out:
        raise ValueError("zoom_in cannot be combined with zoom_out")
    (data,), origin = unwrap([src])
    if data.dtype is not torch.float32:
        raise TypeError("only float32 images can be rotated, such as those from ToTensor")
    if data.dim() not in (3, 4):
        raise ValueError(f"expected an image or a batch with 3 or 4 axes, got the shape {src.shape}")
    batch = data if data.dim() == 4 else data[None]
    if not isinstance(rotation_degrees, NDArray):
        angles = data.new_full((len(batch),), rotation_degrees)
    elif data.dim() == 3:
        raise TypeError("expected a number as the angle for one image, got an array")
    elif len(angles := rotation_degrees._tensor.to(data).flatten()) != len(batch):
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
    return new_result(src._kind, rotated.view(data.shape), [data], src._ctx, origin)


def random_rotate(
    src: NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """`imrotate`, by an angle for each image from numpy's generator."""
    low, high = angle_limits
    angles = (
        np.random.uniform(low, high)
        if src.ndim == 3
        else nd.array(np.random.uniform(low, high, len(src)), src.context)
    )
    return imrotate(src, angles, zoom_in, zoom_out)
