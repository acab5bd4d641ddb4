"""Blocks that prepare and augment images.

Images are (height, width, channels) until `ToTensor`, and (channels, height, width) after it. A size is one
number or (width, height). An interpolation is 0 for nearest, 1 linear, 2 cubic, 3 area or 4 Lanczos.
"""

import itertools
import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mxops.gluon_compat import image
from mxops.gluon_compat._core.dtypes import numeric_types
from mxops.gluon_compat.gluon.block import Block, HybridBlock
from mxops.gluon_compat.gluon.nn import HybridSequential, Sequential
from mxops.gluon_compat.ndarray import NDArray

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]


def _pair(size: Any) -> Any:
    return (size, size) if isinstance(size, numeric_types) else size


def _takes_batches(block: Any) -> bool:
    """Whether one call on a batch is as good as a call on each image. The loader asks."""
    if type(block) in (Compose, HybridSequential):
        is_known = all(map(_takes_batches, block._children.values()))
    else:
        is_known = type(block) in (Cast, CropResize, Normalize, Resize, ToTensor)
    return is_known and not block._forward_hooks and not block._forward_pre_hooks


class _Transform(HybridBlock):
    _takes_batches = _takes_batches


class Compose(Sequential):
    """Applies the transforms in order."""

    _takes_batches = _takes_batches

    def __init__(self, transforms: Iterable[Any]) -> None:
        super().__init__()
        for is_hybrid, group in itertools.groupby(transforms, lambda block: isinstance(block, HybridBlock)):
            blocks = list(group)
            if is_hybrid and len(blocks) > 1:
                run = HybridSequential()
                run.add(*blocks)
                blocks = [run]
            self.add(*blocks)


class RandomApply(Sequential):
    """Calls `transforms`, which is one block or function, with the probability `p`."""

    def __init__(self, transforms: Callable[[Any], Any], p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = transforms, p

    def forward(self, x: Any) -> Any:
        return self.transforms(x) if random.random() <= self.p else x


class Cast(_Transform):
    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, self._dtype)


class ToTensor(_Transform):
    """Moves the channels to the front, and divides by 255 into float32."""

    def __init__(self) -> None:
        super().__init__()

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.to_tensor(x)


class Normalize(_Transform):
    """`(x - mean) / std` after `ToTensor`, with one value or one for each channel."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = mean, std

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.normalize(x, self._mean, self._std)


class Resize(_Transform):
    """With `keep_ratio`, a single number is the size of the shorter side."""

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._size, self._keep, self._interpolation = size, keep_ratio, interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.image.resize(x, self._size, self._keep, self._interpolation)


class CropResize(_Transform):
    """Cuts out a window by its top left corner, and resizes it if there is a `size`."""

    def __init__(
        self, x: int, y: int, width: int, height: int, size: Any = None, interpolation: int | None = None
    ) -> None:
        super().__init__()
        self._window, self._size = (x, y, width, height), size
        self._interpolation = 1 if interpolation is None else interpolation

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_window" not in state:  # MXNet pickled it
            self._window = state["_x"], state["_y"], state["_width"], state["_height"]
            self._interpolation = 1 if state["_interpolation"] is None else state["_interpolation"]

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        part = F.image.crop(x, *self._window)
        return F.image.resize(part, self._size, False, self._interpolation) if self._size else part


class CenterCrop(Block):
    """An image that is smaller than `size` is enlarged."""

    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._args = (_pair(size), interpolation)

    def forward(self, x: NDArray) -> NDArray:
        return image.center_crop(x, *self._args)[0]


class RandomResizedCrop(Block):
    """Resizes a random window. `scale` bounds its share of the area, and `ratio` its width / height."""

    def __init__(
        self,
        size: Any,
        scale: Any = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__()
        self._args = (_pair(size), scale, ratio, interpolation)

    def forward(self, x: NDArray) -> NDArray:
        return image.random_size_crop(x, *self._args)[0]


class Rotate(Block):
    """Anticlockwise, after `ToTensor`. `zoom_in` leaves no empty corners, and `zoom_out` cuts nothing off."""

    def __init__(self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__()
        self._args = (rotation_degrees, zoom_in, zoom_out)

    def forward(self, x: NDArray) -> NDArray:
        return image.imrotate(x, *self._args)


class RandomRotation(Block):
    """`Rotate`, by an angle for each image from numpy's generator."""

    def __init__(
        self,
        angle_limits: tuple[float, float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        low, high = angle_limits
        if low >= high:
            raise ValueError(f"expected angle_limits in rising order, got {angle_limits}")
        if not 0 <= rotate_with_proba <= 1:
            raise ValueError(f"expected rotate_with_proba between 0 and 1, got {rotate_with_proba}")
        self._limits, self._zooms, self._rotate_with_proba = (
            (low, high),
            (zoom_in, zoom_out),
            rotate_with_proba,
        )

    def forward(self, x: NDArray) -> NDArray:
        if np.random.random() > self._rotate_with_proba:
            return x
        return image.random_rotate(x, self._limits, *self._zooms)


class _Augmentation(HybridBlock):
    """Calls one of the random operators in `nd.image`."""

    _operator: str
    _args: tuple[float, ...] = ()

    def __init__(self, *args: float) -> None:
        super().__init__()
        self._args = args

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return getattr(F.image, self._operator)(x, *self._args)


def _around_one(amount: float) -> tuple[float, float]:
    return max(0, 1 - amount), 1 + amount


class RandomFlipLeftRight(_Augmentation):
    _operator = "random_flip_left_right"

    def __init__(self) -> None:
        super().__init__()


class RandomFlipTopBottom(_Augmentation):
    _operator = "random_flip_top_bottom"

    def __init__(self) -> None:
        super().__init__()


class RandomBrightness(_Augmentation):
    """Multiplies by a factor within `brightness` of 1."""

    _operator = "random_brightness"

    def __init__(self, brightness: float) -> None:
        super().__init__(*_around_one(brightness))


class RandomContrast(_Augmentation):
    """Scales the distance from the mean grey by a factor within `contrast` of 1."""

    _operator = "random_contrast"

    def __init__(self, contrast: float) -> None:
        super().__init__(*_around_one(contrast))


class RandomSaturation(_Augmentation):
    """Scales each pixel's distance from its own grey by a factor within `saturation` of 1."""

    _operator = "random_saturation"

    def __init__(self, saturation: float) -> None:
        super().__init__(*_around_one(saturation))


class RandomHue(_Augmentation):
    """Turns the colour wheel by up to `hue` of a full turn, either way."""

    _operator = "random_hue"

    def __init__(self, hue: float) -> None:
        super().__init__(*_around_one(hue))


class RandomColorJitter(_Augmentation):
    """The four changes of colour in a random order."""

    _operator = "random_color_jitter"

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__(brightness, contrast, saturation, hue)


class RandomLighting(_Augmentation):
    """Adds AlexNet's colour noise, with the standard deviation `alpha`."""

    _operator = "random_lighting"

    def __init__(self, alpha: float) -> None:
        super().__init__(alpha)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _args=state.get("_args") or (state["_alpha"],))  # the latter is MXNet's
