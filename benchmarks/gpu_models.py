"""Whole steps on a GPU, with random weights: torch alone, accelerate(), and accelerate(cuda=True)."""

import argparse
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

import mxops
from mxops._bench.timing import microseconds_per_call

from workloads import graph_convolution, training

Step = Callable[[], object]


class Layer(nn.Module):
    """With attention written out, as in models that add a bias of their own to the scores."""

    def __init__(self, width: int = 768) -> None:
        super().__init__()
        self.norm, self.projections = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.rest = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.projections(self.norm(x)).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        weights = dropout((query / 8 @ key.mT).softmax(-1), 0.1, self.training)
        return x + self.rest((weights @ value).transpose(1, 2).flatten(2))


def language_model(vocabulary: int) -> nn.Module:
    layers = [nn.Embedding(vocabulary, 768), *(Layer() for _ in range(4)), nn.Linear(768, vocabulary)]
    return nn.Sequential(*layers).bfloat16()


def written_out_attention() -> Step:
    model, tokens = language_model(50_304), torch.randint(50_304, (16, 1024))
    return training(model, lambda: cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())).step


def fused_attention() -> Step:
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True), 4).bfloat16()
    x = torch.randn(32, 512, 768, dtype=torch.bfloat16)
    return training(model, lambda: model(x).square().mean()).step


def small_batches() -> Step:
    model, tokens = language_model(1000), torch.randint(1000, (2, 32))
    return training(model, lambda: cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())).step


def segmentation_head() -> Step:
    model, features = nn.Conv2d(64, 150, 1), torch.randn(8, 64, 256, 256)
    labels = torch.randint(150, (8, 256, 256))
    return training(model, lambda: cross_entropy(model(features), labels)).step


def top_k_sampling() -> Step:
    model, tokens = language_model(151_936).eval(), torch.randint(151_936, (32, 1))
    return torch.no_grad()(lambda: model(tokens)[:, -1].float().topk(50).values.softmax(-1).multinomial(1))


def large_graph() -> Step:
    return graph_convolution(1_000_000).step


MODELS = [
    written_out_attention,
    fused_attention,
    small_batches,
    segmentation_head,
    top_k_sampling,
    large_graph,
]
SWITCHES: dict[str, Callable[[], Any]] = {
    "torch": nullcontext,
    "usual": mxops.accelerate,
    "all": lambda: mxops.accelerate(cuda=True),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    seconds, device = parser.parse_args().seconds, torch.device("cuda")
    warnings.simplefilter("ignore")
    print("| Model | torch, ms | `accelerate()` | `cuda=True` |\n|---|--:|--:|--:|")
    for build in MODELS:
        with device:
            step = build()
        step()
        best = microseconds_per_call(dict.fromkeys(SWITCHES, step), seconds, device, SWITCHES)
        ratios = " | ".join(f"{best['torch'] / best[name]:.2f}x" for name in ("usual", "all"))
        print(f"| {build.__name__} | {best['torch'] / 1e3:.2f} | {ratios} |", flush=True)
