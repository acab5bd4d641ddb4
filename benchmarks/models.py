"""Whole models with and without mxops.accelerate(). Prints the table in docs/performance.md.

    python benchmarks/models.py [MODEL ...] [--seconds 20] [--compile]

All but the first two need `pip install transformers`, and DistilBERT and distilgpt2 are downloaded from
Hugging Face. Before a model is timed, its output in evaluation mode is compared with torch's.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

import mxops


class Workload(NamedTuple):
    model: nn.Module
    step: Callable[[Any], object]  # takes the model, or a compiled form of it
    evaluate: Callable[[], Tensor]


def training(
    model: nn.Module, forward: Callable[[Any], Tensor], loss: Callable[[Tensor], Tensor]
) -> Workload:
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5)

    def step(called: Any) -> None:
        optimizer.zero_grad()
        loss(forward(called)).backward()
        optimizer.step()

    return Workload(model, step, lambda: forward(model))


def transformer() -> Workload:
    layer = nn.TransformerEncoderLayer(256, 8, 1024, 0.1, batch_first=True)
    x, target = torch.randn(2, 8, 256, 256)
    return training(
        nn.TransformerEncoder(layer, 2), lambda model: model(x), lambda y: (y - target).square().mean()
    )


class GraphConvolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(128, 64), nn.Linear(64, 16)

    def forward(self, edges: Tensor, features: Tensor) -> Tensor:
        hidden = (edges @ self.first(dropout(features, 0.5, self.training))).relu()
        return edges @ self.second(dropout(hidden, 0.5, self.training))


def graph_convolution(nodes: int = 20_000, degree: int = 20) -> Workload:
    pairs = torch.randint(nodes, (2, nodes * degree))
    weights = torch.full((nodes * degree,), 1 / degree)
    edges = torch.sparse_coo_tensor(pairs, weights, (nodes, nodes), check_invariants=True).to_sparse_csr()
    features, labels = torch.randn(nodes, 128), torch.randint(16, (nodes,))
    return training(
        GraphConvolution(), lambda model: model(edges, features), lambda y: cross_entropy(y, labels)
    )


def distilbert() -> Workload:
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained("distilbert/distilbert-base-uncased")
    tokens, labels = torch.randint(1000, 30_000, (8, 128)), torch.randint(2, (8,))
    mask = torch.arange(128) < torch.randint(64, 129, (8, 1))
    return training(model, lambda model: model(tokens, mask).logits, lambda y: cross_entropy(y, labels))


def distilgpt2() -> Workload:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(
        ["The old harbour was"] * 8, return_tensors="pt"
    )
    options = {**prompt, "min_new_tokens": 32, "max_new_tokens": 32, "pad_token_id": 50256}
    return Workload(
        model,
        lambda model: model.generate(**options, do_sample=True, top_k=50),
        lambda: model.generate(**options, do_sample=False),
    )


def resnet18() -> Workload:
    from transformers import ResNetConfig, ResNetForImageClassification

    shape: dict[str, Any] = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    model = ResNetForImageClassification(ResNetConfig(**shape, num_labels=1000))
    images, labels = torch.randn(4, 3, 224, 224), torch.randint(1000, (4,))
    return training(model, lambda model: model(images).logits, lambda y: cross_entropy(y, labels))


WORKLOADS = {f.__name__: f for f in (transformer, graph_convolution, distilbert, distilgpt2, resnet18)}


def evaluation_error(workload: Workload) -> float:
    was_training = workload.model.training
    workload.model.eval()
    with torch.no_grad():
        theirs = workload.evaluate()
        with mxops.accelerate():
            ours = workload.evaluate()
    workload.model.train(was_training)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    return (ours - theirs).abs().max().item()


def compare(name: str, theirs: Callable[[], object], ours: Callable[[], object], seconds: float) -> str:
    """Steps take turns, and each is set against its neighbour, so that a slow spell falls on both."""

    def timed(step: Callable[[], object]) -> float:
        start = time.perf_counter()
        step()
        return 1e3 * (time.perf_counter() - start)

    for _ in range(2):
        theirs(), ours()
    pairs: list[tuple[float, float]] = []
    deadline = time.perf_counter() + seconds
    while not pairs or time.perf_counter() < deadline:
        pairs.append((timed(theirs), timed(ours)))
    before, after = map(statistics.median, zip(*pairs, strict=True))
    return f"| {name} | {before:.0f} | {after:.0f} | {statistics.median(a / b for a, b in pairs):.2f}x |"


def measure(name: str, seconds: float, compiled: bool) -> None:
    torch.manual_seed(0)
    model, step, _ = workload = WORKLOADS[name]()
    replaced: set[str] = set()

    def accelerated() -> None:
        with mxops.accelerate() as acceleration:
            step(model)
        replaced.update(acceleration.report())

    error = evaluation_error(workload)
    row = compare(name, lambda: step(model), accelerated, seconds)
    print(row, f"{error:.1g} |", ", ".join(sorted(replaced)), "|", flush=True)
    if compiled:
        inductor, ours = (torch.compile(model, backend=backend) for backend in ("inductor", "mxops"))
        print(compare(f"{name}, compiled", lambda: step(inductor), lambda: step(ours), seconds), "| |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=20, help="for each row")
    parser.add_argument("--compile", action="store_true", help="also set the mxops backend against Inductor")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(WORKLOADS):
        parser.error(f"expected models among {', '.join(WORKLOADS)}, got {', '.join(unknown)}")
    warnings.filterwarnings("ignore", "Sparse")
    print("| Model | torch, ms | mxops, ms | Speed-up | Largest difference | Replaced |")
    print("|---|--:|--:|--:|--:|---|")
    for chosen in arguments.models or WORKLOADS:
        measure(chosen, arguments.seconds, arguments.compile)
