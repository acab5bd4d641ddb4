"""VGG: Simonyan and Zisserman 2014, "Very deep convolutional networks"."""

from collections.abc import Iterator, Sequence
from typing import Any

from mxops.gluon_compat.gluon import nn
from mxops.gluon_compat.gluon.model_zoo.vision._parts import (
    CPU,
    ROOT,
    Classifier,
    Contexts,
    Folder,
    normalized_relu,
    series,
    variant,
    with_weights,
)
from mxops.gluon_compat.initializer import Xavier

__all__ = [
    "VGG",
    "get_vgg",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
]

# Convolutions in each stage, and their widths.
vgg_spec = {
    depth: ([early] * 2 + [late] * 3, [64, 128, 256, 512, 512])
    for depth, early, late in ((11, 1, 2), (13, 2, 2), (16, 2, 3), (19, 2, 4))
}


def _features(counts: Sequence[int], widths: Sequence[int], batch_norm: bool) -> Iterator[nn.HybridBlock]:
    for count, width in zip(counts, widths, strict=True):
        for _ in range(count):
            yield nn.Conv2D(width, 3, padding=1, weight_initializer=Xavier("gaussian", "out", 2))
            yield from normalized_relu() if batch_norm else [nn.Activation("relu")]
        yield nn.MaxPool2D(2)
    for _ in range(2):
        yield from (nn.Dense(4096, "relu", weight_initializer="normal"), nn.Dropout(0.5))


class VGG(Classifier):
    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(layers) != len(filters):
            raise AssertionError(f"expected one of filters for each of layers, got {filters} for {layers}")
        with self.name_scope():
            self.features = series(_features(layers, filters, batch_norm))
            self.output = nn.Dense(classes, weight_initializer="normal")


def get_vgg(
    num_layers: int, pretrained: bool = False, ctx: Contexts = CPU, root: Folder = ROOT, **kwargs: Any
) -> VGG:
    if num_layers not in vgg_spec:
        raise KeyError(f"expected num_layers among {list(vgg_spec)}, got {num_layers!r}")
    name = f"vgg{num_layers}_bn" if kwargs.get("batch_norm") else f"vgg{num_layers}"
    return with_weights(VGG(*vgg_spec[num_layers], **kwargs), name, pretrained, ctx, root)


vgg11 = variant("vgg11", get_vgg, 11)
vgg13 = variant("vgg13", get_vgg, 13)
vgg16 = variant("vgg16", get_vgg, 16)
vgg19 = variant("vgg19", get_vgg, 19)
vgg11_bn = variant("vgg11_bn", get_vgg, 11, batch_norm=True)
vgg13_bn = variant("vgg13_bn", get_vgg, 13, batch_norm=True)
vgg16_bn = variant("vgg16_bn", get_vgg, 16, batch_norm=True)
vgg19_bn = variant("vgg19_bn", get_vgg, 19, batch_norm=True)
