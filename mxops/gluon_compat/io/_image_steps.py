"""What `ImageRecordIter` does to one uint8 image of shape (height, width, channels)."""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.pictures import accelerator
from mxops.gluon_compat._operators.classic.image import EIGENVALUES, EIGENVECTORS
from mxops.gluon_compat._operators.classic.image_resize import CUBIC, LANCZOS, NEAREST, choose_method, resize
from mxops.gluon_compat.io._image_options import ImageOptions, RecordOptions

Pixels = np.ndarray

_CROP_ATTEMPTS = 10
# MXNet's iterator gives red the weight of blue, and blue that of red.
_LUMA = torch.tensor([0.114, 0.587, 0.299])


def _to_bytes(values: Tensor) -> Pixels:
    return values.round_().clamp_(0, 255).to(torch.uint8).numpy()


def resized(image: Pixels, width: int, height: int, options: RecordOptions, random: Random) -> Pixels:
    method = choose_method(options.inter_method, (*image.shape[:2], height, width), random.randint)
    # With these two, today's OpenCV does not round as MXNet's did.
    if method not in (CUBIC, LANCZOS) and (opencv := accelerator("cv2")):
        return np.atleast_3d(opencv.resize(image, (width, height), interpolation=method))
    return resize(torch.from_numpy(image), size=(width, height), interp=method).numpy()


def with_shorter_side(image: Pixels, options: RecordOptions, random: Random) -> Pixels:
    height, width = (side * options.resize // min(image.shape[:2]) for side in image.shape[:2])
    return resized(image, width, height, options, random)


def placed(image: Pixels, top: int, left: int, height: int, width: int, fill: int) -> Pixels:
    """On a plain canvas of that height and width. It also takes a stack of images."""
    *count, rows, columns, channels = image.shape
    canvas = np.empty((*count, height, width, channels), np.uint8)
    canvas.fill(min(max(fill, 0), 255))
    canvas[..., top : top + rows, left : left + columns, :] = image
    return canvas


def _transformed(image: Pixels, matrix: np.ndarray, size: np.ndarray, method: int, fill: int) -> Pixels:
    """Centre goes to centre. Like OpenCV, it samples at multiples of 1/32 pixel."""
    old_size = np.array([image.shape[1], image.shape[0]])
    width, height = size.astype(int)
    inverse = np.linalg.inv(matrix)
    origin = (old_size - inverse @ size) / 2
    across = np.rint(np.arange(width)[:, None] * inverse[:, 0] * 1024)
    down = np.rint((np.arange(height)[:, None] * inverse[:, 1] + origin) * 1024)
    steps = 1 if method == NEAREST else 32
    places = np.floor((down[:, None] + across) * (steps / 1024) + 0.5) / steps
    grid = torch.from_numpy((2 * places + 1) / old_size - 1).float()
    mode = {NEAREST: "nearest", CUBIC: "bicubic", LANCZOS: "bicubic"}.get(method, "bilinear")
    planes = torch.from_numpy(image).permute(2, 0, 1).float() - fill
    sampled = functional.grid_sample(planes[None], grid[None], mode, align_corners=False)[0]
    # The nudge makes ties round up, whatever the error of the grid.
    return _to_bytes(sampled.permute(1, 2, 0) + (fill + 4e-4))


def _warped(image: Pixels, options: ImageOptions, random: Random) -> Pixels:
    if options.rotate_list:
        degrees = random.choice(options.rotate_list)
    elif options.rotate > 0:
        degrees = options.rotate
    else:
        degrees = random.randint(-abs(options.max_rotate_angle), abs(options.max_rotate_angle))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    shear = random.uniform(-options.max_shear_ratio, options.max_shear_ratio)
    scale = np.float32(random.uniform(*options.scales))
    aspect = 1 if options.random_resized_crop else random.uniform(*options.aspects)
    stretch = np.diag([1, aspect]) * (2 * float(scale) / (1 + aspect))
    matrix = np.array([[1, shear], [0, 1]]) @ stretch @ [[cos, sin], [-sin, cos]]
    size = (scale * np.array(image.shape[1::-1], np.float32)).clip(None, options.max_img_size)
    size = size.clip(max(options.min_img_size, 1))
    method = choose_method(options.inter_method, (*image.shape[:2], *size[::-1].astype(int)), random.randint)
    return _transformed(image, matrix, size, method, options.fill_value)


def _window(image: Pixels, width: int, height: int, random: Random | None) -> Pixels:
    """Anywhere, or without a generator, in the middle."""
    below, beside = image.shape[0] - height, image.shape[1] - width
    if random:
        y, x = int(random.random() * (below + 1)), int(random.random() * (beside + 1))
    else:
        y, x = below // 2, beside // 2
    return image[y : y + height, x : x + width]


def _window_by_area(image: Pixels, options: ImageOptions, random: Random) -> Pixels | None:
    shares = options.min_random_area, options.max_random_area
    if shares == options.aspects == (1, 1):
        return None
    full_height, full_width, _ = image.shape
    for _ in range(_CROP_ATTEMPTS):
        area, aspect = random.uniform(*shares) * full_height * full_width, random.uniform(*options.aspects)
        sides = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        width, height = sides if random.random() < 0.5 else sides[::-1]
        if 0 < width <= full_width and 0 < height <= full_height:
            return _window(image, width, height, random)
    return None


def _cropped(image: Pixels, options: ImageOptions, random: Random) -> Pixels:
    _, height, width = options.data_shape
    placing = random if options.rand_crop else None
    if options.random_resized_crop and (part := _window_by_area(image, options, random)) is not None:
        return resized(part, width, height, options, random)
    if options.crop_sizes:
        if min(image.shape[:2]) < options.max_crop_size:
            raise MXNetError(f"max_crop_size is too large for an image of shape {tuple(image.shape)}")
        side = random.randint(*options.crop_sizes)
        return resized(_window(image, side, side, placing), width, height, options, random)
    if image.shape[0] < height:
        image = resized(image, _scaled(image.shape[1], height, image.shape[0]), height, options, random)
    if image.shape[1] < width:
        image = resized(image, width, _scaled(image.shape[0], width, image.shape[1]), options, random)
    return _window(image, width, height, placing)


def _scaled(length: int, new: int, old: int) -> int:
    """In float32, which decides how MXNet rounds."""
    return int(np.float32(new) / np.float32(old) * np.float32(length))


def _jittered(image: Pixels, options: ImageOptions, random: Random) -> Pixels:
    kinds = [kind for kind in ("brightness", "contrast", "saturation") if getattr(options, kind) > 0]
    for kind in random.sample(kinds, len(kinds)):
        change, values = random.uniform(-1, 1) * getattr(options, kind), torch.from_numpy(image).float()
        if kind == "brightness":
            image = _to_bytes(values.mul_(1 + change))
            continue
        grey = (values @ _LUMA)[..., None] if image.shape[2] == 3 else values.clone()
        image = _to_bytes(
            values.mul_(1 + change).sub_(grey.mean() if kind == "contrast" else grey, alpha=change)
        )
    return image


def _tinted(image: Pixels, options: ImageOptions, random: Random) -> Pixels:
    hue_shift, lightness_shift, saturation_shift = (
        int(limit * (random.uniform(-1, 1) + 4 * random.uniform(-1, 1)) / 5)
        for limit in (options.random_h, options.random_l, options.random_s)
    )
    return shifted_in_hls(image, hue_shift, lightness_shift, saturation_shift)


def shifted_in_hls(image: Pixels, hue_shift: int, lightness_shift: int, saturation_shift: int) -> Pixels:
    """Hue goes to 180, and lightness and saturation to 255."""
    red, green, blue = planes = torch.from_numpy(image).permute(2, 0, 1).contiguous().float()
    high, low = planes.amax(0), planes.amin(0)
    spread, lightness = high - low, (high + low) / 2
    rise = torch.where(high == green, blue - red + 2 * spread, red - green + 4 * spread)
    hue = 30 * (torch.where(high == red, green - blue, rise) / spread.clamp(1) % 6)
    saturation = 255 * spread / (2 * torch.minimum(lightness, 255 - lightness)).clamp(1)
    hue = (hue.round() + hue_shift).clamp(0, 180)
    lightness = (lightness.round() + lightness_shift).clamp(0, 255)
    saturation = (saturation.round() + saturation_shift).clamp(0, 255)
    reach = saturation / 255 * torch.minimum(lightness, 255 - lightness)
    hour = (hue / 15 + torch.tensor([0, 8, 4]).view(3, 1, 1)) % 12
    return _to_bytes(lightness - reach * torch.minimum(hour - 3, 9 - hour).clamp(-1, 1)).transpose(1, 2, 0)


def cropped_together(images: Sequence[Pixels], options: ImageOptions, random: Random) -> Pixels | None:
    """All at once, if the only steps are padding and cropping, and the images are alike and large enough."""
    (rows, columns, channels), pad = images[0].shape, max(options.pad, 0)
    below, beside = rows + 2 * pad - options.data_shape[1], columns + 2 * pad - options.data_shape[2]
    if not options.only_crops or min(below, beside) < 0 or len({image.shape for image in images}) > 1:
        return None
    count = len(images)
    canvas = placed(np.asarray(images), pad, pad, rows + 2 * pad, columns + 2 * pad, options.fill_value)
    places: Any = below // 2, beside // 2
    if options.rand_crop:
        down, across = np.frombuffer(random.randbytes(8 * count), np.uint32).reshape(2, -1)
        places = down % (below + 1), across % (beside + 1)
    shape = count, below + 1, beside + 1, *options.data_shape[1:], channels
    windows = np.ndarray(shape, np.uint8, canvas, strides=canvas.strides[:3] + canvas.strides[1:])
    return windows[np.arange(count), places[0], places[1]]


def augmented(image: Pixels, options: ImageOptions, random: Random) -> Pixels:
    """Of the height and width in `data_shape`, and not yet mirrored or normalized."""
    if options.resize > 0:
        image = with_shorter_side(image, options, random)
    if options.warps:
        image = _warped(image, options, random)
    if (pad := options.pad) > 0:
        image = placed(
            image, pad, pad, image.shape[0] + 2 * pad, image.shape[1] + 2 * pad, options.fill_value
        )
    image = _cropped(image, options, random)
    if options.brightness or options.contrast or options.saturation:
        image = _jittered(image, options, random)
    if options.random_h or options.random_s or options.random_l:
        image = _tinted(image, options, random)
    if options.pca_noise > 0:
        noise = np.dot(EIGENVECTORS, [random.gauss(0, options.pca_noise) * value for value in EIGENVALUES])
        image = (image + noise.astype(np.float32)).clip(0, 255).astype(np.uint8)
    return image
