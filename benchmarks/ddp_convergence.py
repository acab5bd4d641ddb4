"""Does training end where plain allreduce ends? Prints the table in docs/distributed.md, and draws its plot.

    python benchmarks/ddp_convergence.py [--ranks 2] [--models MLP ...] [--methods "4 bits" ...] [--plot FILE]

The images are scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak). The text is the
language reference that ships with Python. With the defaults, this takes about an hour on two cores.
"""

import argparse
import itertools
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from ddp_common import GATHERED, METHODS, distributed, on_loopback, sharded
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

BATCH, CONTEXT, WIDTH, CHECKS = 32, 64, 64, 10
SHARDED = ["FSDP 4 bits", "FSDP 2 bits", f"FSDP {GATHERED}"]


def digits() -> tuple[Tensor, Tensor]:
    pixels, labels = load_digits(return_X_y=True)
    return torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)


def characters(context: int) -> tuple[Tensor, Tensor]:
    """Windows of text, and the same windows one character on."""
    lines = dict.fromkeys("\n".join(topics.values()).splitlines())  # topics repeat each other
    text = torch.tensor(list(" ".join(" ".join(lines).split()).encode("ascii", "replace")))
    windows = text.unfold(0, context + 1, context)
    return windows[:, :-1], windows[:, 1:]


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        *(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 10)),
    )


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.head = nn.Embedding(128, 32), nn.Linear(256, 128)
        self.lstm = nn.LSTM(32, 256, batch_first=True)

    def forward(self, text: Tensor) -> Tensor:
        return self.head(self.lstm(self.tokens(text))[0]).transpose(1, 2)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(128, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 128))

    def forward(self, text: Tensor) -> Tensor:
        hidden = self.tokens(text) + self.places.weight
        for layer in self.layers:
            hidden = layer(hidden, nn.Transformer.generate_square_subsequent_mask(CONTEXT), is_causal=True)
        return self.head(hidden).transpose(1, 2)


class Task(NamedTuple):
    network: Callable[[], nn.Module]
    data: Callable[[], tuple[Tensor, Tensor]]
    held_out: int
    steps: int
    rates: dict[str, float]


TASKS = {
    "MLP": Task(mlp, digits, 800, 500, {"SGD": 0.05, "Adam": 2e-3}),
    "CNN": Task(cnn, digits, 800, 500, {"SGD": 0.02, "Adam": 2e-3}),
    "LSTM": Task(Recurrent, partial(characters, 32), 512, 800, {"SGD": 1.0, "Adam": 5e-3}),
    "transformer": Task(Transformer, partial(characters, CONTEXT), 256, 2000, {"SGD": 0.3, "Adam": 5e-3}),
}

# By task, optimizer and method: an array of (seed, check, [held-out loss, accuracy]).
Curves = dict[tuple[str, str, str], np.ndarray]


def train(task: Task, optimizer_name: str, method: str, seed: int) -> list[tuple[float, float]]:
    torch.manual_seed(seed)
    inputs, targets = task.data()
    order = torch.randperm(len(inputs))
    held_out, training = order[: task.held_out], order[task.held_out :]
    batches = training[torch.randint(len(training), (task.steps, BATCH))][
        :, dist.get_rank() :: dist.get_world_size()
    ]
    network, rate = task.network(), task.rates[optimizer_name]
    model = (sharded if method.startswith("FSDP") else distributed)(network, method.removeprefix("FSDP "))
    parameters = list(model.parameters())
    optimizer = (
        torch.optim.SGD(parameters, rate, 0.9)
        if optimizer_name == "SGD"
        else torch.optim.Adam(parameters, rate)
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, task.steps)
    curve = []
    for stretch in batches.tensor_split(CHECKS):
        for batch in stretch:
            optimizer.zero_grad()
            cross_entropy(model(inputs[batch]), targets[batch]).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            logits, answers = network(inputs[held_out]), targets[held_out]
            curve.append(
                (
                    cross_entropy(logits, answers).item(),
                    100 * (logits.argmax(1) == answers).float().mean().item(),
                )
            )
    return curve


def print_table(curves: Curves, methods: list[str]) -> None:
    print("| Model | Optimizer | Measure |", " | ".join(methods), "|\n|---|---|---|" + "--:|" * len(methods))
    for task, optimizer in dict.fromkeys(key[:2] for key in curves):
        by_loss = TASKS[task].data is not digits
        plain, *others = (
            curves[task, optimizer, method][:, -1, int(not by_loss)].mean() for method in methods
        )
        if by_loss:
            cells = ["loss", f"{plain:.3f}", *(f"{other:.3f} ({other / plain - 1:+.1%})" for other in others)]
        else:
            cells = [
                "accuracy, %",
                f"{plain:.2f}",
                *(f"{other:.2f} ({other - plain:+.2f})" for other in others),
            ]
        print("|", " | ".join([task, optimizer, *cells]), "|")
        if by_loss:
            plain, *others = (curves[task, optimizer, method][:, 1, 0].mean() for method in methods)
            cells = [f"{plain:.3f}", *(f"{other:.3f} ({other / plain - 1:+.1%})" for other in others)]
            print(
                "|", " | ".join([task, optimizer, f"loss after {2 / CHECKS:.0%} of the steps", *cells]), "|"
            )


def plot(curves: Curves, path: Path) -> None:
    from matplotlib.figure import Figure

    tasks = list(dict.fromkeys(task for task, _, _ in curves))
    figure = Figure(figsize=(4 * len(tasks), 6), layout="constrained")
    grid = figure.subplots(2, len(tasks), sharex="col", squeeze=False)
    styles = dict(
        zip(METHODS + SHARDED, ["k-", "C0o", "C1x", "C2--", "C3:", "C4s", "C5+", "C6*"], strict=True)
    )
    for (task, optimizer, method), curve in curves.items():
        axes = grid[int(optimizer == "Adam"), tasks.index(task)]
        axes.plot(
            np.arange(1, CHECKS + 1) * TASKS[task].steps / CHECKS,
            curve[:, :, 0].mean(0),
            styles[method],
            label=method,
        )
        axes.set_title(f"{task}, {optimizer}")
    figure.supxlabel("step")
    figure.supylabel("held-out loss, mean over seeds")
    grid[0, 0].legend()
    figure.savefig(path, dpi=90)


def compare(arguments: argparse.Namespace) -> None:
    curves: Curves = {}
    methods = ["allreduce", *arguments.methods]
    for task, optimizer, method in itertools.product(arguments.models, arguments.optimizers, methods):
        if dist.get_rank() == 0:
            print(task, optimizer, method, file=sys.stderr, flush=True)
        TASKS[task] = TASKS[task]._replace(steps=arguments.steps or TASKS[task].steps)
        runs = [train(TASKS[task], optimizer, method, seed) for seed in range(arguments.seeds)]
        curves[task, optimizer, method] = np.array(runs)
    if dist.get_rank() == 0:
        print_table(curves, methods)
        if arguments.plot:
            plot(curves, arguments.plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2, choices=[2, 4, 8])
    parser.add_argument("--models", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--optimizers", nargs="+", default=["SGD", "Adam"], choices=["SGD", "Adam"])
    parser.add_argument("--steps", type=int, help="in place of each model's own number")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--methods", nargs="+", default=METHODS[1:], choices=METHODS[1:] + SHARDED, help="beside allreduce"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE")
    options = parser.parse_args()
    on_loopback(options.ranks, compare, options)
