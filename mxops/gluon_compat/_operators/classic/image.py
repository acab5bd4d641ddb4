"""Operators on images, whose axes are (height, width, channels) and whose colours run from 0 to 255."""

from collections.abc import Callable

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Floats
from mxops.gluon_compat._operators.checks import has_rank
from mxops.gluon_compat._operators.table import operator

_LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours, from the AlexNet paper: a row for each of red, green, blue.
EIGENVALUES = (55.46, 4.794, 1.148)
EIGENVECTORS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))


def _check_channels(data: Tensor, axis: int) -> None:
    if data.shape[axis] not in (1, 3):
        raise MXNetError(f"expected 1 or 3 channels on axis {axis}, got the shape {tuple(data.shape)}")


def _check_image(data: Tensor) -> None:
    has_rank("an image", data, 3)
    _check_channels(data, -1)


def _as_float(data: Tensor) -> Tensor:
    return data if data.dtype is torch.float64 else data.float()


@operator("_image_to_tensor", result_dtypes=torch.float32)
def to_tensor(data: Tensor) -> Tensor:
    """To float32 between 0 and 1, with the channels in front of height and width."""
    has_rank("an image or a batch", data, 3, 4)
    return data.movedim(-1, -3).to(torch.float32, memory_format=torch.contiguous_format, copy=True).div_(255)


@operator("_image_normalize")
def normalize(data: Tensor, *, mean: Floats = (0, 0, 0, 0), std: Floats = (1, 1, 1, 1)) -> Tensor:
    """Unlike the other operators, it takes (channels, height, width)."""
    has_rank("an image or a batch", data, 3, 4)
    _check_channels(data, -3)
    if not {len(mean), len(std)} <= {1, data.shape[-3]}:
        raise MXNetError(f"expected mean and std with 1 value or one for each channel, got {mean} and {std}")
    values = _as_float(data)
    shift, scale = (values.new_tensor(numbers).view(-1, 1, 1) for numbers in (mean, std))
    return (values - shift).div_(scale).to(data.dtype)


@operator("_image_crop")
def crop(data: Tensor, *, x: int, y: int, width: int, height: int) -> Tensor:
    has_rank("an image or a batch", data, 3, 4)
    if not (0 <= x < x + width <= data.shape[-2] and 0 <= y < y + height <= data.shape[-3]):
        raise MXNetError(f"{width}x{height} pixels at ({x}, {y}) do not fit in the shape {tuple(data.shape)}")
    return data.narrow(-3, y, height).narrow(-2, x, width)


@operator("_image_flip_left_right")
def flip_left_right(data: Tensor) -> Tensor:
    _check_image(data)
    return data.flip(1)


@operator("_image_flip_top_bottom")
def flip_top_bottom(data: Tensor) -> Tensor:
    _check_image(data)
    return data.flip(0)


def _flip_by_chance(data: Tensor, axis: int) -> Tensor:
    _check_image(data)
    flips = torch.rand((), device=data.device) < 0.5
    if data.is_cpu and not torch.compiler.is_compiling():
        return data.flip(axis) if flips else data
    return torch.where(flips, data.flip(axis), data)


@operator("_image_random_flip_left_right")
def random_flip_left_right(data: Tensor) -> Tensor:
    return _flip_by_chance(data, 1)


@operator("_image_random_flip_top_bottom")
def random_flip_top_bottom(data: Tensor) -> Tensor:
    return _flip_by_chance(data, 0)


def _brightness(image: Tensor, factor: Tensor) -> Tensor:
    return image * factor


def _grey(image: Tensor) -> Tensor:
    return image if image.shape[-1] == 1 else (image @ image.new_tensor(_LUMA)).unsqueeze(-1)


def _contrast(image: Tensor, factor: Tensor) -> Tensor:
    return image * factor + (1 - factor) * _grey(image).mean()


def _saturation(image: Tensor, factor: Tensor) -> Tensor:
    return image if image.shape[-1] == 1 else image * factor + (1 - factor) * _grey(image)


def _hue(image: Tensor, turns: Tensor) -> Tensor:
    if image.shape[-1] == 1:
        return image
    red, green, blue = image.unbind(-1)
    highest = red.maximum(green).maximum(blue)
    chroma = highest - red.minimum(green).minimum(blue)
    others = torch.where(green == highest, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(red == highest, green - blue, others) / chroma.masked_fill(chroma == 0, 1)
    phases = (sixths + (6 * turns + image.new_tensor((5, 3, 1)).view(3, 1, 1))).remainder(6)
    return (highest - chroma * phases.minimum(4 - phases).clamp(0, 1)).movedim(0, -1)


def _lighting(image: Tensor, alpha: Tensor) -> Tensor:
    if image.shape[-1] == 1:
        return image
    return image + image.new_tensor(EIGENVECTORS) @ (image.new_tensor(EIGENVALUES) * alpha.to(image.dtype))


def _recolour(change: Callable[[Tensor, Tensor], Tensor], data: Tensor, amount: Tensor) -> Tensor:
    _check_image(data)
    result = change(_as_float(data), amount)
    return (result.clamp_(0, 255) if data.dtype is torch.uint8 else result).to(data.dtype)


def _between(data: Tensor, low: float, high: float) -> Tensor:
    return torch.empty((), dtype=torch.float32, device=data.device).uniform_(low, high)


def _factor(data: Tensor, low: float, high: float) -> Tensor:
    if min(low, high) < 0:
        raise MXNetError(f"expected factors of at least 0, got {low} and {high}")
    return _between(data, *sorted((low, high)))


@operator("_image_random_brightness")
def random_brightness(data: Tensor, *, min_factor: float, max_factor: float) -> Tensor:
    return _recolour(_brightness, data, _factor(data, min_factor, max_factor))


@operator("_image_random_contrast")
def random_contrast(data: Tensor, *, min_factor: float, max_factor: float) -> Tensor:
    return _recolour(_contrast, data, _factor(data, min_factor, max_factor))


@operator("_image_random_saturation")
def random_saturation(data: Tensor, *, min_factor: float, max_factor: float) -> Tensor:
    return _recolour(_saturation, data, _factor(data, min_factor, max_factor))


@operator("_image_random_hue")
def random_hue(data: Tensor, *, min_factor: float, max_factor: float) -> Tensor:
    """The factor counts turns of the colour wheel."""
    return _recolour(_hue, data, _factor(data, min_factor, max_factor))


@operator("_image_random_color_jitter")
def random_color_jitter(
    data: Tensor, *, brightness: float, contrast: float, saturation: float, hue: float
) -> Tensor:
    """The four changes in a random order, each by up to its amount in either direction."""
    _check_image(data)
    changes = [
        (_brightness, 1, brightness),
        (_contrast, 1, contrast),
        (_saturation, 1, saturation),
        (_hue, 0, hue),
    ]
    is_traced = data.is_meta or torch.compiler.is_compiling()
    for index in range(4) if is_traced else torch.randperm(4).tolist():
        change, neutral, amount = changes[index]
        if amount > 0:
            data = _recolour(change, data, _between(data, neutral - amount, neutral + amount))
    return data


@operator("_image_adjust_lighting")
def adjust_lighting(data: Tensor, *, alpha: Floats) -> Tensor:
    if len(alpha) != 3:
        raise MXNetError(f"expected three values as alpha, got {alpha}")
    return _recolour(_lighting, data, torch.tensor(alpha, device=data.device))


@operator("_image_random_lighting")
def random_lighting(data: Tensor, *, alpha_std: float = 0.05) -> Tensor:
    return _recolour(_lighting, data, torch.randn(3, device=data.device) * alpha_std)
