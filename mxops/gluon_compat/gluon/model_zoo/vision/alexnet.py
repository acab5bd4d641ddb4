"""AlexNet, in the single-tower form of Krizhevsky 2014, "One weird trick"."""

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
    with_weights,
)

__all__ = ["AlexNet", "alexnet"]


def _features() -> Iterator[nn.HybridBlock]:
    yield nn.Conv2D(64, 11, strides=4, padding=2, activation="relu")
    yield nn.MaxPool2D(3, 2)
    for kernel, widths in ((5, [192]), (3, [384, 256, 256])):
        for width in widths:
            yield nn.Conv2D(width, kernel, padding=kernel // 2, activation="relu")
        yield nn.MaxPool2D(3, 2)
    yield nn.Flatten()
    for _ in range(2):
        yield from (nn.Dense(4096, "relu"), nn.Dropout(0.5))


class AlexNet(Classifier):
    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = series(_features())
            self.output = nn.Dense(classes)


def alexnet(pretrained: bool = False, ctx: Contexts = CPU, root: Folder = ROOT, **kwargs: Any) -> AlexNet:
    return with_weights(AlexNet(**kwargs), "alexnet", pretrained, ctx, root)
