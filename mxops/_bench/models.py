"""Whole models with random weights: in plain torch, and with each of mxops's three lines added in turn."""

import copy
import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import mxops
from mxops._bench.timing import microseconds_per_call

# With the largest error that each may have, as a share of the result.
_LINES = {"accelerate": 1e-3, "hybridize": 1e-3, "quantize": 0.1}
LEGEND = (
    "Milliseconds in torch, then the speed-up as each call is added: accelerate, hybridize, 8-bit quantize.\n"
)
HEADER = f"{'model':49}{'torch':>9}" + "".join(f"{line:>12}" for line in _LINES)


class _DecoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        linear = partial(nn.Linear, bias=False)
        self.attention_norm, self.feed_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.query, self.key, self.value, self.out = (linear(width, width) for _ in range(4))
        self.gate, self.up, self.down = (
            linear(width, 3 * width),
            linear(width, 3 * width),
            linear(3 * width, width),
        )

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        query, key, value = (
            layer(normed).unflatten(2, (-1, 64)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        seen = F.scaled_dot_product_attention(query, torch.cat([keys, key], 2), torch.cat([values, value], 2))
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        normed = self.feed_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class _Decoder(nn.Module):
    def __init__(self, width: int = 512, depth: int = 8, vocabulary: int = 32_000) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_DecoderBlock(width) for _ in range(depth))
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, x: Tensor, cache: Tensor) -> Tensor:
        for block, (keys, values) in zip(self.blocks, cache, strict=True):
            x = block(x, keys, values)
        return self.head(x)


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return (x + super().forward(x)).relu()


def _resnet() -> nn.Module:
    def unit(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]

    layers = [*unit(3, 32, 7, 2), nn.ReLU()]
    for narrow, wide in itertools.pairwise([32, 64, 128, 256, 512]):
        layers += [*unit(narrow, wide, stride=2), nn.ReLU()]
        layers.append(_Residual(*unit(wide, wide), nn.ReLU(), *unit(wide, wide)))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def _encoder(depth: int = 6) -> nn.Module:
    layer = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, depth)


class Model(NamedTuple):
    make: Callable[[], nn.Module]
    shapes: list[tuple[int, ...]]
    trains: bool = False


MODELS = {
    "A decoder of 44M weights writes a token": Model(_Decoder, [(1, 1, 512), (8, 2, 1, 8, 128, 64)]),
    "An encoder of 6 layers reads 8 texts of 64": Model(_encoder, [(8, 64, 384)]),
    "A ResNet of 14 layers reads an image of 224": Model(_resnet, [(1, 3, 224, 224)]),
    "An encoder of 2 layers trains on 4 texts of 256": Model(partial(_encoder, 2), [(4, 256, 384)], True),
}


def _train(model: nn.Module, *inputs: Tensor) -> None:
    model.train().zero_grad()
    model(*inputs).square().mean().backward()


def measure(name: str, seconds: float) -> dict[str, float]:
    """Microseconds a step, by line. A wrong result raises AssertionError."""
    make, shapes, trains = MODELS[name]
    torch.manual_seed(0)
    plain, inputs = make().eval(), list(map(torch.randn, shapes))
    forms = {"accelerate": plain}
    if not trains:
        forms["hybridize"] = mxops.hybridize(copy.deepcopy(plain))
        forms["quantize"] = mxops.hybridize(mxops.quantize(copy.deepcopy(plain), quiet=True))
    with torch.no_grad():
        wanted = plain(*inputs)
        for line, model in forms.items():
            with mxops.accelerate():
                error = (model(*inputs) - wanted).norm() / wanted.norm()
            if not error < _LINES[line]:
                raise AssertionError(f"with {line}, it is off by {error:.0e}")
    steps = {
        line: partial(_train, model, *inputs) if trains else partial(model, *inputs)
        for line, model in ({"torch": plain} | forms).items()
    }
    with torch.set_grad_enabled(trains):
        return microseconds_per_call(
            steps, seconds, torch.device("cpu"), dict.fromkeys(forms, mxops.accelerate)
        )


def row(name: str, times: dict[str, float]) -> str:
    speedups = (f"{times['torch'] / times[line]:11.2f}x" for line in _LINES if line in times)
    return f"{name:49}{times['torch'] / 1e3:9.1f}{''.join(speedups)}"
