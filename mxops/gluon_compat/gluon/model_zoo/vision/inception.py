"""Inception v3: Szegedy and others 2015, "Rethinking the Inception architecture"."""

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
    with_weights,
)

__all__ = ["Inception3", "inception_v3"]

_Kernel = int | tuple[int, int]
_ROW, _COLUMN = (1, 7), (7, 1)


def _unit(width: int, kernel: _Kernel, stride: int = 1, padding: _Kernel = 0) -> nn.HybridBlock:
    layer = nn.Conv2D(width, kernel, stride, padding, use_bias=False)
    return series([layer, nn.BatchNorm(epsilon=0.001), nn.Activation("relu")])


def _padded(width: int, *kernels: _Kernel) -> Iterator[nn.HybridBlock]:
    """A unit for each kernel. They keep the image's size."""
    for kernel in kernels:
        rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
        yield _unit(width, kernel, padding=(rows // 2, columns // 2))


def _averaging_branch(width: int) -> nn.HybridBlock:
    return series([nn.AvgPool2D(3, 1, 1), _unit(width, 1)])


def _at_35(averaged_width: int) -> Iterator[nn.HybridBlock]:
    """The branches of a module for images of 35 by 35."""
    yield series([_unit(64, 1)])
    yield series([_unit(48, 1), *_padded(64, 5)])
    yield series([_unit(64, 1), *_padded(96, 3, 3)])
    yield _averaging_branch(averaged_width)


def _from_35_to_17() -> Iterator[nn.HybridBlock]:
    yield series([_unit(384, 3, 2)])
    yield series([_unit(64, 1), *_padded(96, 3), _unit(96, 3, 2)])
    yield series([nn.MaxPool2D(3, 2)])


def _at_17(inner_width: int) -> Iterator[nn.HybridBlock]:
    yield series([_unit(192, 1)])
    for *inner, last in ([_ROW, _COLUMN], [_COLUMN, _ROW, _COLUMN, _ROW]):
        yield series([*_padded(inner_width, 1, *inner), *_padded(192, last)])
    yield _averaging_branch(192)


def _from_17_to_8() -> Iterator[nn.HybridBlock]:
    yield series([_unit(192, 1), _unit(320, 3, 2)])
    yield series([*_padded(192, 1, _ROW, _COLUMN), _unit(192, 3, 2)])
    yield series([nn.MaxPool2D(3, 2)])


def _forked(*trunk: nn.HybridBlock) -> nn.HybridBlock:
    return series([series(trunk), side_by_side(series([unit]) for unit in _padded(384, (1, 3), (3, 1)))])


def _at_8() -> Iterator[nn.HybridBlock]:
    yield series([_unit(320, 1)])
    yield _forked(_unit(384, 1))
    yield _forked(_unit(448, 1), *_padded(384, 3))
    yield _averaging_branch(192)


def _features() -> Iterator[nn.HybridBlock]:
    yield from (_unit(32, 3, 2), _unit(32, 3), *_padded(64, 3), nn.MaxPool2D(3, 2))
    yield from (_unit(80, 1), _unit(192, 3), nn.MaxPool2D(3, 2))
    for number, width in enumerate((32, 64, 64), 1):
        yield side_by_side(_at_35(width), f"A{number}_")
    yield side_by_side(_from_35_to_17(), "B_")
    for number, width in enumerate((128, 160, 160, 192), 1):
        yield side_by_side(_at_17(width), f"C{number}_")
    yield side_by_side(_from_17_to_8(), "D_")
    for number in (1, 2):
        yield side_by_side(_at_8(), f"E{number}_")
    yield from (nn.AvgPool2D(8), nn.Dropout(0.5))


def make_aux(classes: int) -> nn.HybridBlock:
    """The side classifier for the images of 17 by 17. `Inception3` does not have one."""
    return series([nn.AvgPool2D(5, 3), _unit(128, 1), _unit(768, 5), nn.Flatten(), nn.Dense(classes)])


class Inception3(Classifier):
    """For images of 299 by 299."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = series(_features())
            self.output = nn.Dense(classes)


def inception_v3(
    pretrained: bool = False, ctx: Contexts = CPU, root: Folder = ROOT, **kwargs: Any
) -> Inception3:
    return with_weights(Inception3(**kwargs), "inceptionv3", pretrained, ctx, root)
