"""Augmenters for detection, from an image and its label to both.

A label is a numpy array with a row for each object: class, left, top, right, bottom (from 0 to 1), and more.
"""

import math
import random
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat.image import _augmenters, _pixels
from mxops.gluon_compat.image._augmenters import Augmenter, Described
from mxops.gluon_compat.ndarray import NDArray

Labelled = tuple[NDArray, np.ndarray]
_Range = Any  # (least, most), or one number for both
_UNDER_HALF = 0.4999999


def _as_range(value: _Range) -> Sequence[float]:
    return value if isinstance(value, tuple | list) else (value, value)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)


def _heights(pixels: int, area_range: Sequence[float], aspect: float) -> tuple[int, int]:
    """Of the windows with this aspect ratio that have the least and the most area."""
    least, most = (round(math.sqrt(share * pixels / aspect)) for share in area_range)
    return least, most


def _draw_height(least: int, most: int) -> int:
    return random.randint(least, most) if least < most else most


class DetAugmenter(Described):
    """Subclasses define `__call__`."""

    def __call__(self, src: NDArray, label: np.ndarray) -> Labelled:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__")


class DetBorrowAug(DetAugmenter):
    """An `Augmenter` that does not move the objects."""

    augmenter: Augmenter

    def __init__(self, augmenter: Augmenter) -> None:
        if not isinstance(augmenter, Augmenter):
            raise TypeError(f"expected an Augmenter, got {type(augmenter).__name__}")
        self._keep(augmenter=augmenter)

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: NDArray, label: np.ndarray) -> Labelled:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """One of `aug_list`, or with probability `skip_prob`, none."""

    aug_list: list[DetAugmenter]
    skip_prob: float

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        choices = list(aug_list) if isinstance(aug_list, list | tuple) else [aug_list]
        if not all(isinstance(choice, DetAugmenter) for choice in choices):
            raise ValueError(f"expected only DetAugmenters, got {choices}")
        self._keep(aug_list=choices, skip_prob=skip_prob if choices else 1)

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [choice.dumps() for choice in self.aug_list]]

    def __call__(self, src: NDArray, label: np.ndarray) -> Labelled:
        if random.random() < self.skip_prob:
            return src, label
        random.shuffle(self.aug_list)  # not choice(), for which a seed would give other results than in MXNet
        return self.aug_list[0](src, label)


class DetHorizontalFlipAug(DetAugmenter):
    """With probability `p`. It changes the label in place."""

    p: float

    def __init__(self, p: float) -> None:
        self._keep(p=p)

    def __call__(self, src: NDArray, label: np.ndarray) -> Labelled:
        if random.random() >= self.p:
            return src, label
        label[:, [1, 3]] = 1 - label[:, [3, 1]]
        return src.flip(axis=1), label


class _Windowing(DetAugmenter):
    """Tries up to `max_attempts` windows, and leaves the image as it is if none will do."""

    aspect_ratio_range: Sequence[float]
    area_range: Sequence[float]
    max_attempts: int

    def _enable(self, area_to_exceed: float) -> None:
        (least_area, most_area), (least_aspect, most_aspect) = self.area_range, self.aspect_ratio_range
        self.enabled = least_area <= most_area > area_to_exceed and 0 < least_aspect <= most_aspect
        if not self.enabled:
            ranges = f"area_range={self.area_range} and aspect_ratio_range={self.aspect_ratio_range}"
            warnings.warn(f"{type(self).__name__} does nothing with {ranges}", stacklevel=3)

    def _attempt(self, src: NDArray, label: np.ndarray, aspect: float) -> Labelled | None:
        raise NotImplementedError

    def __call__(self, src: NDArray, label: np.ndarray) -> Labelled:
        for _ in range(self.max_attempts if self.enabled else 0):
            if result := self._attempt(src, label, random.uniform(*self.aspect_ratio_range)):
                return result
        return src, label


class DetRandomCropAug(_Windowing):
    """A crop with more than `min_object_covered` of each object that it touches.

    Objects of which no more than `min_eject_coverage` is left are dropped from the label.
    """

    min_object_covered: float
    min_eject_coverage: float

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: _Range = (0.75, 1.33),
        area_range: _Range = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        self._keep(
            min_object_covered=min_object_covered,
            aspect_ratio_range=_as_range(aspect_ratio_range),
            area_range=_as_range(area_range),
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )
        self._enable(area_to_exceed=0)

    def _size(self, full_width: int, full_height: int, aspect: float) -> tuple[int, int] | None:
        pixels = full_width * full_height
        least, most = _heights(pixels, self.area_range, aspect)
        height = _draw_height(least, min(most, int((full_width + _UNDER_HALF) / aspect), full_height))
        least_area, most_area = (share * pixels for share in self.area_range)
        # Rounding may have taken the area out of its range.
        height += height * round(height * aspect) < least_area
        height -= height * round(height * aspect) > most_area
        width = round(height * aspect)
        fits = least_area <= width * height <= most_area and width <= full_width and height <= full_height
        return (width, height) if fits else None

    def _attempt(self, src: NDArray, label: np.ndarray, aspect: float) -> Labelled | None:
        full_height, full_width, _ = src.shape
        if (size := self._size(full_width, full_height, aspect)) is None:
            return None
        width, height = size
        y, x = random.randint(0, full_height - height), random.randint(0, full_width - width)
        if width * height < 2:
            return None
        start, extent = (np.array(pair * 2) / ((full_width, full_height) * 2) for pair in ((x, y), size))
        boxes = label[:, 1:5]
        inside = ((boxes - start) / extent).clip(0, 1)
        areas = _areas(boxes)
        coverage = _areas(inside) * extent[0] * extent[1] / np.where(areas > 0, areas, np.inf)
        touched = coverage[(coverage > 0) & (areas * full_width * full_height > 2)]
        kept = coverage > max(self.min_eject_coverage, 0)
        if not touched.size or touched.min() <= self.min_object_covered or not kept.any():
            return None
        label = label[kept]
        label[:, 1:5] = inside[kept]
        return _pixels.fixed_crop(src, x, y, width, height), label


class DetRandomPadAug(_Windowing):
    """Puts the image somewhere on a canvas of the colour `pad_val`, `area_range` times as large."""

    pad_val: Any

    def __init__(
        self,
        aspect_ratio_range: _Range = (0.75, 1.33),
        area_range: _Range = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        self._keep(
            aspect_ratio_range=_as_range(aspect_ratio_range),
            area_range=_as_range(area_range),
            max_attempts=max_attempts,
            pad_val=pad_val,
        )
        self._enable(area_to_exceed=1)

    def _attempt(self, src: NDArray, label: np.ndarray, aspect: float) -> Labelled | None:
        old_height, old_width, _ = src.shape
        least, most = _heights(old_width * old_height, self.area_range, aspect)
        if round(least * aspect) < old_width:
            least = int((old_width + _UNDER_HALF) / aspect)
        height = _draw_height(max(least, old_height), most)
        width = round(height * aspect)
        more_rows, more_columns = height - old_height, width - old_width
        if min(more_rows, more_columns) < 2:
            return None
        y, x = random.randint(0, more_rows), random.randint(0, more_columns)
        label = label.copy()
        label[:, 1:5] = (label[:, 1:5] * ((old_width, old_height) * 2) + (x, y) * 2) / ((width, height) * 2)
        fill = {"values" if isinstance(self.pad_val, tuple | list) else "value": self.pad_val}
        return _pixels.copyMakeBorder(src, y, more_rows - y, x, more_columns - x, **fill), label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: _Range = (0.75, 1.33),
    area_range: _Range = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among `DetRandomCropAug`s. An argument that is a list has a value for each."""
    arguments = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    columns = [value if isinstance(value, list) else [value] for value in arguments]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        raise AssertionError(f"expected lists of the same length, got {list(map(len, columns))}")
    rows = zip(*(column * (count // len(column)) for column in columns), strict=True)
    return DetRandomSelectAug([DetRandomCropAug(*row) for row in rows], skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: _Range = (0.75, 1.33),
    area_range: _Range = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """`CreateAugmenter` for detection. `rand_crop`, `rand_pad` and `rand_gray` are probabilities."""
    steps: list[Any] = [_augmenters.ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_crop > 0:
        limits = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CreateMultiRandCropAugmenter(*limits, skip_prob=1 - rand_crop))
    if rand_mirror > 0:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        padding = DetRandomPadAug(aspect_ratio_range, (1.0, area_range[1]), max_attempts, pad_val)
        steps.append(DetRandomSelectAug(padding, 1 - rand_pad))
    steps.append(_augmenters.ForceResizeAug((data_shape[2], data_shape[1]), inter_method))
    jitter = brightness, contrast, saturation
    steps += _augmenters.colour_augmenters(jitter, hue, pca_noise, rand_gray, mean, std, np.array)
    return [DetBorrowAug(step) if isinstance(step, Augmenter) else step for step in steps]
