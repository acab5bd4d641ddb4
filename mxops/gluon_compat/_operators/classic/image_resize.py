"""Resizing with the conventions of OpenCV, which MXNet calls. torch's differ at edges and in rounding.

Each method is separable: along an axis, a new pixel is a weighted sum of a few old ones, its taps.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import has_rank
from mxops.gluon_compat._operators.table import operator

NEAREST, LINEAR, CUBIC, AREA, LANCZOS, LINEAR_EXACT = range(6)
_AREA_ENLARGING = 6
BY_DIRECTION, BY_CHANCE = 9, 10
# For uint8, OpenCV rounds the weights to multiples of one over these.
_UNITS = {LINEAR: 2048, CUBIC: 2048, LANCZOS: 2048, _AREA_ENLARGING: 2048, LINEAR_EXACT: 256}


def choose_method(interp: int, sizes: Sequence[int], randint: Callable[[int, int], int]) -> int:
    """9 chooses by `sizes`, the old height and width and then the new, and 10 at random."""
    if interp == BY_CHANCE:
        return randint(NEAREST, LANCZOS)
    if interp == BY_DIRECTION:
        changes = [new - old for old, new in zip(sizes[:2], sizes[2:], strict=True)]
        return CUBIC if min(changes, default=1) > 0 else AREA if max(changes) < 0 else LINEAR
    if interp not in range(NEAREST, LANCZOS + 1):
        raise ValueError(f"expected an interpolation from 0 to 4, or 9 or 10, got {interp}")
    return interp


def _cubic(distances: np.ndarray) -> np.ndarray:
    near = (1.25 * distances - 2.25) * distances**2 + 1
    return np.where(distances <= 1, near, -0.75 * (distances - 1) * (distances - 2) ** 2)


def _lanczos(distances: np.ndarray) -> np.ndarray:
    weights = np.sinc(distances) * np.sinc(distances / 4)
    return weights / weights.sum(1, keepdims=True)


@functools.lru_cache(1024)
def _taps(method: int, old: int, new: int, in_units: bool) -> tuple[np.ndarray, np.ndarray]:
    """Indices and weights, with a row for each new pixel."""
    step = 1 / (new / old)  # not old / new, which would round the other way at some boundaries
    pixels = np.arange(new)[:, None]
    starts = pixels * step
    if method == NEAREST:
        indices, weights = np.floor(starts), np.ones((new, 1))
    elif method == AREA:
        indices = np.floor(starts) + np.arange(math.ceil(step) + 1)
        overlaps = np.minimum(indices + 1, starts + step) - np.maximum(indices, starts)
        weights = np.where(overlaps > 1e-3, overlaps, 0) / step
    elif method == _AREA_ENLARGING:
        indices = np.floor(starts) + np.arange(2)
        beyond = (pixels + 1 - indices[:, 1:] * (new / old)).astype(np.float32).clip(0) % 1
        weights = np.hstack([1 - beyond, beyond])
    else:
        centres = (pixels + 0.5) * step - 0.5
        if method != LINEAR_EXACT:
            centres = centres.astype(np.float32)
        radius = {CUBIC: 2, LANCZOS: 4}.get(method, 1)
        indices = np.floor(centres) + np.arange(1 - radius, radius + 1)
        distances = np.abs(indices - centres)
        weights = 1 - distances if radius == 1 else (_cubic if method == CUBIC else _lanczos)(distances)
    if in_units:
        weights = np.rint(weights * _UNITS[method])
    return indices.clip(0, old - 1).astype(np.int64), weights


def _tap_tensors(
    data: Tensor, method: int, old: int, new: int, in_units: bool = False
) -> tuple[Tensor, Tensor]:
    indices, weights = _taps(method, old, new, in_units)
    return torch.as_tensor(indices, device=data.device), torch.as_tensor(weights).to(data.device, data.dtype)


def _resample(data: Tensor, axis: int, method: int, new: int, in_units: bool = False) -> Tensor:
    lines = data.movedim(axis, 0)
    indices, weights = _tap_tensors(data, method, len(lines), new, in_units)
    sums = functional.embedding_bag(
        indices, lines.flatten(1).contiguous(), mode="sum", per_sample_weights=weights
    )
    return sums.view(new, *lines.shape[1:]).movedim(0, axis)


@functools.lru_cache(256)
def _taps_by_value(
    method: int, old: int, new: int, in_units: bool, channels: int
) -> tuple[np.ndarray, np.ndarray]:
    """With a row for each tap, and a column for each value in a row of new pixels."""
    indices, weights = _taps(method, old, new, in_units)
    indices = indices.T[..., None] * channels + np.arange(channels)
    return indices.reshape(len(indices), -1).copy(), weights.T.astype(np.float32).repeat(channels, 1)


def _resample_columns(data: Tensor, method: int, width: int, in_units: bool) -> Tensor:
    """Tap by tap, which is faster than transposing for `_resample` and back."""
    *outer, old, channels = data.shape
    rows = data.float().reshape(-1, old * channels)
    indices, weights = (
        torch.as_tensor(part, device=data.device)
        for part in _taps_by_value(method, old, width, in_units, channels)
    )
    sums = rows.index_select(1, indices[0]).mul_(weights[0])
    for tap in range(1, len(indices)):
        sums.addcmul_(rows.index_select(1, indices[tap]), weights[tap])
    return sums.view(*outer, width, channels)


def _blend_rows_in_fixed_point(data: Tensor, method: int, height: int) -> Tensor:
    """OpenCV's linear kernel for uint8 drops low bits at each step, which decides how a pixel rounds."""
    rows = data.movedim(-3, 0).to(torch.int32, memory_format=torch.contiguous_format).bitwise_right_shift_(4)
    indices, weights = _tap_tensors(rows, method, len(rows), height, in_units=True)
    upper, lower = (
        rows.flatten(1).index_select(0, indices[:, tap]).mul_(weights[:, tap, None]).bitwise_right_shift_(16)
        for tap in range(2)
    )
    return upper.add_(lower).add_(2).bitwise_right_shift_(2).view(height, *rows.shape[1:]).movedim(0, -3)


def _resize_bytes(data: Tensor, method: int, height: int, width: int) -> Tensor:
    is_halved = data.shape[-3:-1] == (2 * height, 2 * width) and data.shape[-1] in (1, 3, 4)
    in_units = method != AREA
    values = _resample_columns(data, method, width, in_units)
    if method in (LINEAR, _AREA_ENLARGING):
        return _blend_rows_in_fixed_point(values, method, height).to(torch.uint8)
    values = _resample(values, -3, method, height, in_units) / (_UNITS[method] ** 2 if in_units else 1)
    rounds_ties_up = method == LINEAR_EXACT or (method == AREA and is_halved)
    return ((values + 0.5).floor_() if rounds_ties_up else values.round_()).clamp_(0, 255).to(torch.uint8)


def _new_size(data: Tensor, size: Shape, keep_ratio: bool) -> tuple[int, int]:
    if len(size) not in (1, 2) or min(size) <= 0:
        raise MXNetError(f"expected a positive size or (width, height), got {size}")
    if len(size) == 2 or not keep_ratio:
        return size[-1], size[0]
    height, width = data.shape[-3:-1]
    return height * size[0] // min(height, width), width * size[0] // min(height, width)


@operator("_image_resize")
def resize(data: Tensor, *, size: Shape = (), keep_ratio: bool = False, interp: int = 1) -> Tensor:
    """`interp` is 0 nearest, 1 linear, 2 cubic, 3 area or 4 Lanczos. `keep_ratio` fits the shorter side."""
    has_rank("an image or a batch", data, 3, 4)
    if not NEAREST <= interp <= LINEAR_EXACT:
        raise MXNetError(f"expected an interp from {NEAREST} to {LINEAR_EXACT}, got {interp}")
    old_height, old_width = data.shape[-3:-1]
    height, width = _new_size(data, size, keep_ratio)
    if (height, width) == (old_height, old_width):
        return data
    if interp == NEAREST:
        for axis, new in ((-3, height), (-2, width)):
            data = data.index_select(axis, _tap_tensors(data, NEAREST, data.shape[axis], new)[0][:, 0])
        return data
    if interp == AREA and (height > old_height or width > old_width):
        interp = _AREA_ENLARGING
    if data.dtype is torch.uint8:
        return _resize_bytes(data, interp, height, width)
    if not data.is_floating_point():
        raise MXNetError("expected uint8 or floating-point pixels, or else interp=0")
    values = data if data.dtype is torch.float64 else data.float()
    return _resample(_resample(values, -2, interp, width), -3, interp, height).to(data.dtype)
