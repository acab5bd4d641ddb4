"""What `ImageDetRecordIter` does to an image and its boxes.

A label is the length of its header, the length of an object, the rest of the header, and the objects. An
object begins with its class and its left, top, right and bottom, as shares of the image.
"""

import dataclasses
import math
from collections.abc import Sequence
from random import Random
from typing import Any, Literal

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Floats
from mxops.gluon_compat.io._image_loading import Loader, Prepared
from mxops.gluon_compat.io._image_options import RecordOptions
from mxops.gluon_compat.io._image_steps import Pixels, placed, resized, shifted_in_hls, with_shorter_side

_LEADING = 4  # the numbers before the label in a row
_LEAST_PADDING = 1.05  # a smaller enlargement is skipped
_CORNERS = slice(1, 5)
_MEASURES = ("overlaps", "sample_coverages", "object_coverages")


@dataclasses.dataclass(frozen=True)
class DetectionOptions(RecordOptions):
    reader = "ImageDetRecordIter"

    label_width: int = -1  # any
    label_pad_width: int = 0  # that of the longest label
    label_pad_value: float = -1
    aug_seq: Literal["det_aug_default"] = "det_aug_default"
    # The steps after `resize`, in the order in which they are taken.
    random_hue_prob: float = 0
    max_random_hue: int = 0
    random_saturation_prob: float = 0
    max_random_saturation: int = 0
    random_illumination_prob: float = 0
    max_random_illumination: int = 0
    random_contrast_prob: float = 0
    max_random_contrast: float = 0
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    fill_value: int = 127
    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    # Each has one value for all the samplers, or one for each.
    min_crop_scales: Floats = (0,)
    max_crop_scales: Floats = (1,)
    min_crop_aspect_ratios: Floats = (1,)
    max_crop_aspect_ratios: Floats = (1,)
    min_crop_overlaps: Floats = (0,)
    max_crop_overlaps: Floats = (1,)
    min_crop_sample_coverages: Floats = (0,)
    max_crop_sample_coverages: Floats = (1,)
    min_crop_object_coverages: Floats = (0,)
    max_crop_object_coverages: Floats = (1,)
    max_crop_trials: Floats = (25,)
    crop_emit_mode: Literal["center", "overlap"] = "center"
    emit_overlap_thresh: float = 0.3
    resize_mode: Literal["force", "shrink", "fit"] = "force"

    def limits(self, measure: str, sampler: int) -> tuple[float, float]:
        low, high = getattr(self, f"min_crop_{measure}"), getattr(self, f"max_crop_{measure}")
        return low[sampler % len(low)], high[sampler % len(high)]

    def _needs(self) -> dict[str, bool]:
        tints = self.random_hue_prob or self.random_saturation_prob or self.random_illumination_prob
        return super()._needs() | {
            "3 channels for a random hue, saturation or illumination": self.data_shape[:1] == (3,)
            or not tints,
            **{
                f"one value or num_crop_sampler values as {name}": len(values) in (1, self.num_crop_sampler)
                for name, values in vars(self).items()
                if name.startswith(("min_crop_", "max_crop_"))
            },
        }


def _objects_in(label: np.ndarray, source: str) -> tuple[np.ndarray, np.ndarray]:
    """The header, and a copy of the objects with a row for each."""
    start, width = label[:2].astype(int) if len(label) > 1 and np.isfinite(label[:2]).all() else (0, 0)
    if not 2 <= start <= len(label) or width < 5 or (len(label) - start) % width:
        raise MXNetError(
            f"the label of {source} must begin with the lengths of its header (2 or more) and of an object"
            f" (5 or more), and hold whole objects; it has {len(label)} numbers, from {label[:2].tolist()}"
        )
    return label[:start], label[start:].reshape(-1, width).astype(np.float32)


def _recoloured(image: Pixels, options: DetectionOptions, random: Random) -> Pixels:
    hue, saturation, lightness, contrast = (
        random.uniform(-1, 1) * getattr(options, f"max_random_{kind}")
        if random.random() < getattr(options, f"random_{kind}_prob")
        else 0
        for kind in ("hue", "saturation", "illumination", "contrast")
    )
    if hue or saturation or lightness:
        image = shifted_in_hls(image, int(hue), int(lightness), int(saturation))
    return np.rint(image * np.float32(1 + contrast)).clip(0, 255).astype(np.uint8) if contrast else image


def _seen_from(window: np.ndarray, objects: np.ndarray) -> np.ndarray:
    origin, size = np.tile(window[:2], 2), np.tile(window[2:] - window[:2], 2)
    objects[:, _CORNERS] = ((objects[:, _CORNERS] - origin) / size).clip(0, 1)
    return objects


def _padded(
    image: Pixels, objects: np.ndarray, options: DetectionOptions, random: Random
) -> tuple[Pixels, np.ndarray]:
    if (scale := random.uniform(1, options.max_pad_scale)) < _LEAST_PADDING:
        return image, objects
    size = np.array(image.shape[1::-1])
    width, height = (size * scale).astype(int)
    left, top = random.randint(0, width - size[0]), random.randint(0, height - size[1])
    window = np.array([-left, -top, width - left, height - top]) / np.tile(size, 2)
    return placed(image, top, left, height, width, options.fill_value), _seen_from(window, objects)


def _any_window(aspect: float, options: DetectionOptions, sampler: int, random: Random) -> np.ndarray:
    scale = random.uniform(*options.limits("scales", sampler)) + 1e-12
    narrowest, widest = options.limits("aspect_ratios", sampler)
    stretch = math.sqrt(random.uniform(max(narrowest / aspect, scale**2), min(widest / aspect, scale**-2)))
    width, height = min(1, scale * stretch), min(1, scale / stretch)
    left, top = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
    return np.array([left, top, left + width, top + height])


def _kept_by(window: np.ndarray, boxes: np.ndarray, options: DetectionOptions, sampler: int) -> np.ndarray:
    """Which boxes stay. None does, unless one meets all the sampler's limits."""
    common = (np.minimum(boxes[:, 2:], window[2:]) - np.maximum(boxes[:, :2], window[:2])).clip(0).prod(1)
    areas, area = (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1e-12), (window[2:] - window[:2]).prod()
    meets = np.ones(len(boxes), bool)
    for measure, whole in zip(_MEASURES, (areas + area - common, area, areas), strict=True):
        low, high = options.limits(measure, sampler)
        share = (common / whole).clip(0, 1)
        meets &= (low <= share) & (share <= high)
    if options.crop_emit_mode == "overlap":
        return (common / areas > options.emit_overlap_thresh) & meets.any()
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((window[:2] <= centres) & (centres < window[2:])).all(1) & meets.any()


def _cropped(
    image: Pixels, objects: np.ndarray, options: DetectionOptions, random: Random
) -> tuple[Pixels, np.ndarray]:
    size, trials = np.tile(image.shape[1::-1], 2), options.max_crop_trials
    for sampler in random.sample(range(options.num_crop_sampler), options.num_crop_sampler):
        for _ in range(int(trials[sampler % len(trials)])):
            left, top, right, bottom = edges = np.rint(
                _any_window(size[0] / size[1], options, sampler, random) * size
            ).astype(int)
            if left == right or top == bottom:
                continue
            is_kept = _kept_by(edges / size, objects[:, _CORNERS], options, sampler)
            if is_kept.any() or not len(objects):
                return image[top:bottom, left:right], _seen_from(edges / size, objects[is_kept])
    return image, objects


def _fitted(image: Pixels, options: DetectionOptions, random: Random) -> Pixels:
    _, height, width = options.data_shape
    if options.resize_mode != "force":
        old = np.array(image.shape[:2], np.float32)
        ratio = (np.array([height, width], np.float32) / old).min()
        if options.resize_mode == "shrink" and ratio >= 1:
            return image
        height, width = (ratio * old).astype(int).clip(1).tolist()
    return resized(image, width, height, options, random)


class DetectionLoader(Loader):
    options: DetectionOptions

    def _row_width(self) -> int:
        longest = max(np.size(self.unpacked(place)[2]) for place in self.records.places)
        if 0 < (asked := self.options.label_pad_width) < longest:
            raise MXNetError(f"label_pad_width is {asked}, but the longest label has {longest} numbers")
        return _LEADING + max(longest, asked)

    def _prepared(
        self, images: list[Pixels], labels: Any, randoms: list[Random], sources: Sequence[str]
    ) -> Prepared:
        changed, rows = zip(*map(self._augmented, images, labels, randoms, sources), strict=True)
        return changed, rows, [False] * len(images)

    def _augmented(
        self, image: Pixels, label: Any, random: Random, source: str
    ) -> tuple[Pixels, list[float]]:
        options = self.options
        header, objects = _objects_in(np.atleast_1d(label), source)
        if options.resize > 0:
            image = with_shorter_side(image, options, random)
        image = _recoloured(image, options, random)
        if random.random() < options.rand_mirror_prob:
            image, objects[:, [1, 3]] = image[:, ::-1].copy(), 1 - objects[:, [3, 1]]
        if random.random() < options.rand_pad_prob:
            image, objects = _padded(image, objects, options, random)
        if random.random() < options.rand_crop_prob:
            image, objects = _cropped(image, objects, options, random)
        image = _fitted(image, options, random)
        channels, height, width = options.data_shape
        numbers = [channels, *image.shape[:2], header.size + objects.size, *header, *objects.flat]
        row = numbers + [options.label_pad_value] * (self.row_width - len(numbers))
        return placed(image, 0, 0, height, width, 0), row
