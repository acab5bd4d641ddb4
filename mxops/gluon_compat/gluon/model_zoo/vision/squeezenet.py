"""SqueezeNet: Iandola and others 2016, and its authors' cheaper version 1.1."""

from collections.abc import Iterator
from typing import Any

from mxops.gluon_compat.gluon import nn
from mxops.gluon_compat.gluon.model_zoo.vision._parts import (
    CPU,
    ROOT,
    Classifier,
    Contexts,
    Folder,
    series,
    side_by_side,
    variant,
    with_weights,
)

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

# The stem's width and kernel, and the squeezed widths of the fire modules that follow each pooling.
_VERSIONS = {
    "1.0": (96, 7, [[16, 16, 32], [32, 48, 48, 64], [64]]),
    "1.1": (64, 3, [[16, 16], [32, 32], [48, 48, 64, 64]]),
}


def _rectified(width: int, kernel: int, **options: Any) -> list[nn.HybridBlock]:
    return [nn.Conv2D(width, kernel, **options), nn.Activation("relu")]


def _fire(width: int) -> nn.HybridBlock:
    squeeze = series(_rectified(width, 1))
    expand = side_by_side(series(_rectified(4 * width, kernel, padding=kernel // 2)) for kernel in (1, 3))
    return series([squeeze, expand])


def _features(width: int, kernel: int, stages: list[list[int]]) -> Iterator[nn.HybridBlock]:
    yield from _rectified(width, kernel, strides=2)
    for widths in stages:
        yield nn.MaxPool2D(3, 2, ceil_mode=True)
        yield from map(_fire, widths)
    yield nn.Dropout(0.5)


class SqueezeNet(Classifier):
    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if version not in _VERSIONS:
            raise AssertionError(f"expected a version among {list(_VERSIONS)}, got {version!r}")
        with self.name_scope():
            self.features = series(_features(*_VERSIONS[version]))
            self.output = series([*_rectified(classes, 1), nn.AvgPool2D(13), nn.Flatten()])


def get_squeezenet(
    version: str, pretrained: bool = False, ctx: Contexts = CPU, root: Folder = ROOT, **kwargs: Any
) -> SqueezeNet:
    return with_weights(SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, ctx, root)


squeezenet1_0 = variant("squeezenet1_0", get_squeezenet, "1.0")
squeezenet1_1 = variant("squeezenet1_1", get_squeezenet, "1.1")
