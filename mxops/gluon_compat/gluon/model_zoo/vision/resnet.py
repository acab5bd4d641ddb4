"""ResNet: He and others 2015 (v1), and 2016 (v2, which normalizes before each convolution)."""

from collections.abc import Callable, Iterator, Sequence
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
    quartering_stem,
    series,
    variant,
    with_weights,
)

__all__ = [
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV2",
    "ResNetV1",
    "ResNetV2",
    "get_resnet",
    "resnet18_v1",
    "resnet18_v2",
    "resnet34_v1",
    "resnet34_v2",
    "resnet50_v1",
    "resnet50_v2",
    "resnet101_v1",
    "resnet101_v2",
    "resnet152_v1",
    "resnet152_v2",
]

_BlockType = Callable[..., nn.HybridBlock]


class _BlockV1(nn.HybridBlock):
    _convolutions: Any  # a subclass makes them from channels, stride and in_channels

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        first, *others = self._convolutions(channels, stride, in_channels)
        self.body = series([first, nn.BatchNorm()])
        for layer in others:
            self.body.add(nn.Activation("relu"), layer, nn.BatchNorm())
        self.downsample = None
        if downsample:
            self.downsample = series(
                [convolution(channels, 1, stride, in_channels=in_channels), nn.BatchNorm()]
            )

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        change = self.body(x)
        kept = x if self.downsample is None else self.downsample(x)
        return F.Activation(change + kept, act_type="relu")


class _BlockV2(nn.HybridBlock):
    _convolutions: Any

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        layers = self._convolutions(channels, stride, in_channels)
        for number, layer in enumerate(layers, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", layer)
        self.downsample = convolution(channels, 1, stride, in_channels=in_channels) if downsample else None

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        kept = x
        for number in range(1, 3 + hasattr(self, "conv3")):
            x = F.Activation(getattr(self, f"bn{number}")(x), act_type="relu")
            if number == 1 and self.downsample is not None:
                kept = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + kept


def _two_alike(channels: int, stride: int, in_channels: int) -> list[nn.HybridBlock]:
    return [
        convolution(channels, 3, stride, in_channels=in_channels),
        convolution(channels, 3, in_channels=channels),
    ]


class BasicBlockV1(_BlockV1):
    _convolutions = staticmethod(_two_alike)


class BottleneckV1(_BlockV1):
    @staticmethod
    def _convolutions(channels: int, stride: int, in_channels: int) -> list[nn.HybridBlock]:
        narrow = channels // 4
        # The published weights have biases in the first and the last.
        return [
            nn.Conv2D(narrow, 1, stride),
            convolution(narrow, 3, in_channels=narrow),
            nn.Conv2D(channels, 1),
        ]


class BasicBlockV2(_BlockV2):
    _convolutions = staticmethod(_two_alike)


class BottleneckV2(_BlockV2):
    @staticmethod
    def _convolutions(channels: int, stride: int, in_channels: int) -> list[nn.HybridBlock]:
        narrow = channels // 4
        return [
            convolution(narrow, 1),
            convolution(narrow, 3, stride, in_channels=narrow),
            convolution(channels, 1),
        ]


def _stage(block: _BlockType, count: int, incoming: int, width: int, stride: int) -> Iterator[nn.HybridBlock]:
    yield block(width, stride, width != incoming, in_channels=incoming, prefix="")
    for _ in range(1, count):
        yield block(width, 1, False, in_channels=width, prefix="")


def _trunk(
    block: _BlockType, counts: Sequence[int], widths: Sequence[int], thumbnail: bool
) -> Iterator[nn.HybridBlock]:
    if len(widths) != len(counts) + 1:
        raise AssertionError(
            f"expected channels for the stem and for each of layers, got {widths} for {counts}"
        )
    yield from [convolution(widths[0], 3)] if thumbnail else quartering_stem(widths[0])
    for number, count in enumerate(counts, 1):
        stage = _stage(block, count, widths[number - 1], widths[number], stride=min(number, 2))
        yield series(stage, f"stage{number}_")


class ResNetV1(Classifier):
    """`thumbnail` is for small images: the stem then keeps their size."""

    def __init__(
        self,
        block: _BlockType,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = series([*_trunk(block, layers, channels, thumbnail), nn.GlobalAvgPool2D()])
            self.output = nn.Dense(classes, in_units=channels[-1])


class ResNetV2(Classifier):
    """`thumbnail` is for small images: the stem then keeps their size."""

    def __init__(
        self,
        block: _BlockType,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = series([nn.BatchNorm(scale=False, center=False)])
            self.features.add(*_trunk(block, layers, channels, thumbnail))
            self.features.add(*normalized_relu(), nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes, in_units=channels[-1])


# The kind of block, the blocks in each stage, and the widths of the stem and the stages.
resnet_spec = {
    depth: (kind, counts, [64] + [first_width << stage for stage in range(4)])
    for kind, first_width, depths in (
        ("basic_block", 64, {18: [2, 2, 2, 2], 34: [3, 4, 6, 3]}),
        ("bottle_neck", 256, {50: [3, 4, 6, 3], 101: [3, 4, 23, 3], 152: [3, 8, 36, 3]}),
    )
    for depth, counts in depths.items()
}
resnet_net_versions = [ResNetV1, ResNetV2]
resnet_block_versions: list[dict[str, _BlockType]] = [
    {"basic_block": BasicBlockV1, "bottle_neck": BottleneckV1},
    {"basic_block": BasicBlockV2, "bottle_neck": BottleneckV2},
]


def get_resnet(
    version: int,
    num_layers: int,
    pretrained: bool = False,
    ctx: Contexts = CPU,
    root: Folder = ROOT,
    **kwargs: Any,
) -> Classifier:
    if num_layers not in resnet_spec:
        raise AssertionError(f"expected num_layers among {list(resnet_spec)}, got {num_layers!r}")
    if version not in (1, 2):
        raise AssertionError(f"expected version 1 or 2, got {version!r}")
    kind, counts, widths = resnet_spec[num_layers]
    model = resnet_net_versions[version - 1](
        resnet_block_versions[version - 1][kind], counts, widths, **kwargs
    )
    return with_weights(model, f"resnet{num_layers}_v{version}", pretrained, ctx, root)


resnet18_v1 = variant("resnet18_v1", get_resnet, 1, 18)
resnet34_v1 = variant("resnet34_v1", get_resnet, 1, 34)
resnet50_v1 = variant("resnet50_v1", get_resnet, 1, 50)
resnet101_v1 = variant("resnet101_v1", get_resnet, 1, 101)
resnet152_v1 = variant("resnet152_v1", get_resnet, 1, 152)
resnet18_v2 = variant("resnet18_v2", get_resnet, 2, 18)
resnet34_v2 = variant("resnet34_v2", get_resnet, 2, 34)
resnet50_v2 = variant("resnet50_v2", get_resnet, 2, 50)
resnet101_v2 = variant("resnet101_v2", get_resnet, 2, 101)
resnet152_v2 = variant("resnet152_v2", get_resnet, 2, 152)
