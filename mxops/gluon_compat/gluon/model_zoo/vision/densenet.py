"""DenseNet-BC: Huang and others 2016, "Densely connected convolutional networks"."""

from collections.abc import Iterator, Sequence
from typing import Any

from mxops.gluon_compat.gluon import nn
from mxops.gluon_compat.gluon.contrib.nn import Identity
from mxops.gluon_compat.gluon.model_zoo.vision._parts import (
    CPU,
    ROOT,
    Classifier,
    Contexts,
    Folder,
    convolution,
    normalized_relu,
    quartering_stem,
    series,
    side_by_side,
    variant,
    with_weights,
)

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201"]

# The stem's width, the channels that each layer adds, and the layers in each stage.
densenet_spec = {
    121: (64, 32, [6, 12, 24, 16]),
    161: (96, 48, [6, 12, 36, 24]),
    169: (64, 32, [6, 12, 32, 32]),
    201: (64, 32, [6, 12, 48, 32]),
}


def _stage(count: int, growth: int, bottleneck: int, dropout: float) -> Iterator[nn.HybridBlock]:
    for _ in range(count):
        layers = [*normalized_relu(), convolution(bottleneck, 1), *normalized_relu(), convolution(growth, 3)]
        if dropout:
            layers.append(nn.Dropout(dropout))
        yield side_by_side([Identity(), series(layers)])


class DenseNet(Classifier):
    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            width = num_init_features
            layers = quartering_stem(width)
            for number, count in enumerate(block_config, 1):
                if number > 1:
                    width //= 2
                    layers.append(series([*normalized_relu(), convolution(width, 1), nn.AvgPool2D(2)]))
                stage = _stage(count, growth_rate, bn_size * growth_rate, dropout)
                layers.append(series(stage, f"stage{number}_"))
                width += count * growth_rate
            self.features = series([*layers, *normalized_relu(), nn.AvgPool2D(7), nn.Flatten()])
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int, pretrained: bool = False, ctx: Contexts = CPU, root: Folder = ROOT, **kwargs: Any
) -> DenseNet:
    if num_layers not in densenet_spec:
        raise KeyError(f"expected num_layers among {list(densenet_spec)}, got {num_layers!r}")
    model = DenseNet(*densenet_spec[num_layers], **kwargs)
    return with_weights(model, f"densenet{num_layers}", pretrained, ctx, root)


densenet121 = variant("densenet121", get_densenet, 121)
densenet161 = variant("densenet161", get_densenet, 161)
densenet169 = variant("densenet169", get_densenet, 169)
densenet201 = variant("densenet201", get_densenet, 201)
