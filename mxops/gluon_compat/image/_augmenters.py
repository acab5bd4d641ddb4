"""Augmenters: callables from an image to an image. Those that change colours work in place where they can."""

import json
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat._operators.classic.image import EIGENVALUES, EIGENVECTORS
from mxops.gluon_compat.image import _pixels
from mxops.gluon_compat.image._pixels import Size
from mxops.gluon_compat.ndarray import NDArray

LUMA = (0.299, 0.587, 0.114)
# Statistics of the colours in ImageNet.
MEAN, STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)


class Described:
    """Keeps its arguments for `dumps`."""

    def __init__(self, **kwargs: Any) -> None:
        plain = {
            name: value.asnumpy() if isinstance(value, NDArray) else value for name, value in kwargs.items()
        }
        self._kwargs = {
            name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for name, value in plain.items()
        }

    def _keep(self, **kwargs: Any) -> None:
        """Makes the arguments attributes too."""
        Described.__init__(self, **kwargs)
        vars(self).update(kwargs)

    def dumps(self) -> Any:
        """The name and the arguments as JSON, or for a container, a list of its name and its parts' dumps."""
        return json.dumps([type(self).__name__.lower(), self._kwargs])


class Augmenter(Described):
    """Subclasses define `__call__`."""

    def __call__(self, src: NDArray) -> NDArray:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__")


class _Chain(Augmenter):
    ts: list[Any]

    def __init__(self, ts: list[Any]) -> None:
        self._keep(ts=ts)

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.ts]]

    def __call__(self, src: NDArray) -> NDArray:
        for step in self.ts:
            src = step(src)
        return src


class SequentialAug(_Chain):
    """Applies the augmenters `ts` in order."""


class RandomOrderAug(_Chain):
    """Applies all the augmenters `ts`, in a new order each time."""

    def __call__(self, src: NDArray) -> NDArray:
        order = list(self.ts)  # a list that is being shuffled must not be seen by another thread
        random.shuffle(order)
        self.ts = order
        for step in order:
            src = step(src)
        return src


class _Sizing(Augmenter):
    size: Any
    interp: int

    def __init__(self, size: Any, interp: int = 2) -> None:
        self._keep(size=size, interp=interp)


class ResizeAug(_Sizing):
    """Makes the shorter side `size`."""

    def __call__(self, src: NDArray) -> NDArray:
        return _pixels.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sizing):
    """Resizes to (width, height), whatever the proportions were."""

    def __call__(self, src: NDArray) -> NDArray:
        return _pixels.resize_exactly(src, self.size, self.interp)


class RandomCropAug(_Sizing):
    def __call__(self, src: NDArray) -> NDArray:
        return _pixels.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sizing):
    def __call__(self, src: NDArray) -> NDArray:
        return _pixels.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(_Sizing):
    area: Any
    ratio: Sequence[float]

    def __init__(self, size: Size, area: Any, ratio: Sequence[float], interp: int = 2, **kwargs: Any) -> None:
        self._keep(size=size, area=_pixels.area_argument(area, kwargs), ratio=ratio, interp=interp)

    def __call__(self, src: NDArray) -> NDArray:
        return _pixels.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


class BrightnessJitterAug(Augmenter):
    """Multiplies by a factor within `brightness` of 1."""

    brightness: float

    def __init__(self, brightness: float) -> None:
        self._keep(brightness=brightness)

    def __call__(self, src: NDArray) -> NDArray:
        src *= 1 + random.uniform(-self.brightness, self.brightness)
        return src


def _move_away_from(grey: NDArray, src: NDArray, limit: float) -> NDArray:
    change = random.uniform(-limit, limit)
    src *= 1 + change
    src -= grey * change
    return src


class ContrastJitterAug(Augmenter):
    """Scales the distance from the image's mean grey by a factor within `contrast` of 1."""

    contrast: float

    def __init__(self, contrast: float) -> None:
        self._keep(contrast=contrast)
        self.coef = nd.array([[LUMA]])

    def __call__(self, src: NDArray) -> NDArray:
        return _move_away_from((src * self.coef.as_in_context(src.context)).mean() * 3, src, self.contrast)


class SaturationJitterAug(Augmenter):
    """Scales each pixel's distance from its own grey by a factor within `saturation` of 1."""

    saturation: float

    def __init__(self, saturation: float) -> None:
        self._keep(saturation=saturation)
        self.coef = nd.array([[LUMA]])

    def __call__(self, src: NDArray) -> NDArray:
        weights = self.coef.as_in_context(src.context).reshape(3, 1)
        return _move_away_from(nd.dot(src, weights), src, self.saturation)


class HueJitterAug(Augmenter):
    """Turns colours about the grey axis of YIQ, by up to `hue` half turns."""

    hue: float

    def __init__(self, hue: float) -> None:
        self._keep(hue=hue)
        self.tyiq = np.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
        self.ityiq = np.array([[1, 0.956, 0.621], [1, -0.272, -0.647], [1, -1.107, 1.705]])

    def __call__(self, src: NDArray) -> NDArray:
        angle = math.pi * random.uniform(-self.hue, self.hue)
        turn = [[1, 0, 0], [0, math.cos(angle), -math.sin(angle)], [0, math.sin(angle), math.cos(angle)]]
        return nd.dot(src, nd.array((self.ityiq @ turn @ self.tyiq).T, src.context))


class ColorJitterAug(RandomOrderAug):
    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        limits = {
            BrightnessJitterAug: brightness,
            ContrastJitterAug: contrast,
            SaturationJitterAug: saturation,
        }
        super().__init__([kind(limit) for kind, limit in limits.items() if limit > 0])


class LightingAug(Augmenter):
    """Adds noise along the principal components of colour, from numpy's generator."""

    alphastd: float
    eigval: np.ndarray
    eigvec: np.ndarray

    def __init__(self, alphastd: float, eigval: np.ndarray, eigvec: np.ndarray) -> None:
        self._keep(alphastd=alphastd, eigval=eigval, eigvec=eigvec)

    def __call__(self, src: NDArray) -> NDArray:
        src += nd.array(self.eigvec @ (np.random.normal(0, self.alphastd, 3) * self.eigval), src.context)
        return src


class ColorNormalizeAug(Augmenter):
    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = (
            values if values is None or isinstance(values, NDArray) else nd.array(values)
            for values in (mean, std)
        )

    def __call__(self, src: NDArray) -> NDArray:
        mean, std = (
            part.as_in_context(src.context) if isinstance(part, NDArray) else part
            for part in (self.mean, self.std)
        )
        return _pixels.color_normalize(src, mean, std)


class RandomGrayAug(Augmenter):
    """With probability `p`, puts the grey value in all three channels."""

    p: float

    def __init__(self, p: float) -> None:
        self._keep(p=p)
        self.mat = nd.array([[weight] * 3 for weight in (0.21, 0.72, 0.07)])

    def __call__(self, src: NDArray) -> NDArray:
        return nd.dot(src, self.mat.as_in_context(src.context)) if random.random() < self.p else src


class HorizontalFlipAug(Augmenter):
    p: float

    def __init__(self, p: float) -> None:
        self._keep(p=p)

    def __call__(self, src: NDArray) -> NDArray:
        return src.flip(axis=1) if random.random() < self.p else src


class CastAug(Augmenter):
    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: NDArray) -> NDArray:
        return src.astype(self.typ)


def _statistic(name: str, given: Any, default: Any) -> Any:
    if given is True:
        return default
    if given is not None and not (
        isinstance(given, np.ndarray | NDArray) and given.shape[:1] in ((1,), (3,))
    ):
        raise AssertionError(f"expected True, None or an array of 1 or 3 values as {name}, got {given!r}")
    return given


def colour_augmenters(
    jitter: tuple[float, float, float],
    hue: float,
    pca_noise: float,
    rand_gray: float,
    mean: Any,
    std: Any,
    array: Any,
) -> list[Augmenter]:
    """A cast to float32, then the changes that are asked for. `array` makes the default statistics."""
    mean, std = _statistic("mean", mean, array(MEAN)), _statistic("std", std, array(STD))
    steps: list[tuple[Any, Augmenter]] = [
        (True, CastAug()),
        (any(jitter), ColorJitterAug(*jitter)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, np.array(EIGENVALUES), np.array(EIGENVECTORS))),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [step for is_wanted, step in steps if is_wanted]


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual steps to `data_shape`, (channels, height, width). True as `mean` or `std` is ImageNet's."""
    if rand_resize and not rand_crop:
        raise AssertionError("rand_resize needs rand_crop too")
    size = data_shape[2], data_shape[1]
    crop = (
        RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method)
        if rand_resize
        else (RandomCropAug if rand_crop else CenterCropAug)(size, inter_method)
    )
    return [
        *([ResizeAug(resize, inter_method)] if resize > 0 else []),
        crop,
        *([HorizontalFlipAug(0.5)] if rand_mirror else []),
        *colour_augmenters(
            (brightness, contrast, saturation), hue, pca_noise, rand_gray, mean, std, nd.array
        ),
    ]
