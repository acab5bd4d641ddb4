"""What the vision models share.

Layers are numbered in the order of their making, and filed under their position in a container.
Weight files use both, so neither the order nor the nesting of a model's layers may change.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from mxops.gluon_compat._core.context import Context, cpu
from mxops.gluon_compat.gluon import nn
from mxops.gluon_compat.gluon.contrib.nn import HybridConcurrent
from mxops.gluon_compat.gluon.model_zoo import model_store

Contexts = Context | Sequence[Context]
Folder = str | os.PathLike[str]
CPU = cpu()
ROOT = model_store._ROOT

_Model = TypeVar("_Model", bound=nn.HybridBlock)


class Classifier(nn.HybridBlock):
    """`output` turns what `features` finds into scores. Fine-tuning replaces the former."""

    features: Any
    output: Any

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def _filled(container: Any, layers: Iterable[nn.HybridBlock]) -> Any:
    with container.name_scope():
        container.add(*layers)
    return container


def series(layers: Iterable[nn.HybridBlock], prefix: str = "") -> Any:
    """The layers that a generator makes get `prefix` in their names."""
    return _filled(nn.HybridSequential(prefix=prefix), layers)


def side_by_side(branches: Iterable[nn.HybridBlock], prefix: str = "") -> Any:
    """Like `series`, but all get the same input, and their channels are joined."""
    return _filled(HybridConcurrent(axis=1, prefix=prefix), branches)


def convolution(channels: int, kernel: int, stride: int = 1, **options: Any) -> nn.HybridBlock:
    """Has no bias, and is padded so that only the stride shrinks the image."""
    return nn.Conv2D(channels, kernel, stride, kernel // 2, use_bias=False, **options)


def normalized_relu() -> list[nn.HybridBlock]:
    return [nn.BatchNorm(), nn.Activation("relu")]


def quartering_stem(channels: int) -> list[nn.HybridBlock]:
    return [convolution(channels, 7, 2), *normalized_relu(), nn.MaxPool2D(3, 2, 1)]


def with_weights(model: _Model, name: str, pretrained: bool, ctx: Contexts, root: Folder) -> _Model:
    if pretrained:
        model.load_parameters(model_store.get_model_file(name, root=root), ctx=ctx)
    return model


def variant(name: str, family: Callable[..., _Model], *sizes: Any, **fixed: Any) -> Callable[..., _Model]:
    """The function called `name`, which builds one member of a family."""

    def build(**kwargs: Any) -> _Model:
        return family(*sizes, **kwargs | fixed)

    build.__name__ = build.__qualname__ = name
    build.__module__ = family.__module__
    build.__doc__ = f"Takes the keyword arguments of `{family.__name__}`."
    return build
