"""MobileNet (Howard and others 2017) and MobileNetV2 (Sandler and others 2018)."""

from collections.abc import Iterator
from typing import Any

from mxops.gluon_compat.gluon import nn
from mxops.gluon_compat.gluon.model_zoo.vision._parts import (
    CPU,
    ROOT,
    Classifier,
    Contexts,
    Folder,
    convolution,
    normalized_relu,
    series,
    variant,
    with_weights,
)

__all__ = [
    "MobileNet",
    "MobileNetV2",
    "get_mobilenet",
    "get_mobilenet_v2",
    "mobilenet0_5",
    "mobilenet0_25",
    "mobilenet0_75",
    "mobilenet1_0",
    "mobilenet_v2_0_5",
    "mobilenet_v2_0_25",
    "mobilenet_v2_0_75",
    "mobilenet_v2_1_0",
]

# Each stage's width, number of blocks, and the stride of its first block.
_STAGES_V1 = [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]
_STAGES_V2 = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]


def _blocks(stages: list[tuple[int, int, int]], multiplier: float) -> Iterator[tuple[int, int, int]]:
    """Each block's width coming in, width going out, and stride."""
    incoming = int(32 * multiplier)
    for width, count, first_stride in stages:
        for stride in [first_stride] + [1] * (count - 1):
            yield incoming, int(width * multiplier), stride
            incoming = int(width * multiplier)


class RELU6(nn.HybridBlock):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


def _capped(width: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.HybridBlock]:
    return [convolution(width, kernel, stride, groups=groups), nn.BatchNorm(), RELU6()]


class LinearBottleneck(nn.HybridBlock):
    """Widens by `t`, filters each channel by itself, and narrows without an activation."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut = (in_channels, stride) == (channels, 1)
        wide = t * in_channels
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(*_capped(wide, 1), *_capped(wide, 3, stride, groups=wide))
            self.out.add(convolution(channels, 1), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


def _features_v1(multiplier: float) -> Iterator[nn.HybridBlock]:
    yield from (convolution(int(32 * multiplier), 3, 2), *normalized_relu())
    for incoming, outgoing, stride in _blocks(_STAGES_V1, multiplier):
        yield from (convolution(incoming, 3, stride, groups=incoming), *normalized_relu())
        yield from (convolution(outgoing, 1), *normalized_relu())
    yield from (nn.GlobalAvgPool2D(), nn.Flatten())


def _features_v2(multiplier: float) -> Iterator[nn.HybridBlock]:
    yield from _capped(int(32 * multiplier), 3, 2)
    for index, (incoming, outgoing, stride) in enumerate(_blocks(_STAGES_V2, multiplier)):
        yield LinearBottleneck(incoming, outgoing, 6 if index else 1, stride)
    yield from _capped(int(1280 * max(multiplier, 1)), 1)
    yield nn.GlobalAvgPool2D()


def _output_v2(classes: int) -> Iterator[nn.HybridBlock]:
    yield from (convolution(classes, 1, prefix="pred_"), nn.Flatten())


class MobileNet(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = series(_features_v1(multiplier))
            self.output = nn.Dense(classes)


class MobileNetV2(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = series(_features_v2(multiplier), "features_")
            self.output = series(_output_v2(classes), "output_")


def _spelled(multiplier: float) -> str:
    return f"{multiplier:.2f}".removesuffix("0")


def get_mobilenet(
    multiplier: float, pretrained: bool = False, ctx: Contexts = CPU, root: Folder = ROOT, **kwargs: Any
) -> MobileNet:
    name = f"mobilenet{_spelled(multiplier)}"
    return with_weights(MobileNet(multiplier, **kwargs), name, pretrained, ctx, root)


def get_mobilenet_v2(
    multiplier: float, pretrained: bool = False, ctx: Contexts = CPU, root: Folder = ROOT, **kwargs: Any
) -> MobileNetV2:
    name = f"mobilenetv2_{_spelled(multiplier)}"
    return with_weights(MobileNetV2(multiplier, **kwargs), name, pretrained, ctx, root)


mobilenet0_25 = variant("mobilenet0_25", get_mobilenet, 0.25)
mobilenet0_5 = variant("mobilenet0_5", get_mobilenet, 0.5)
mobilenet0_75 = variant("mobilenet0_75", get_mobilenet, 0.75)
mobilenet1_0 = variant("mobilenet1_0", get_mobilenet, 1.0)
mobilenet_v2_0_25 = variant("mobilenet_v2_0_25", get_mobilenet_v2, 0.25)
mobilenet_v2_0_5 = variant("mobilenet_v2_0_5", get_mobilenet_v2, 0.5)
mobilenet_v2_0_75 = variant("mobilenet_v2_0_75", get_mobilenet_v2, 0.75)
mobilenet_v2_1_0 = variant("mobilenet_v2_1_0", get_mobilenet_v2, 1.0)
