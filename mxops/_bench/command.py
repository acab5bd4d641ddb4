"""The options of `python -m mxops bench`, and the run itself."""

import argparse
import difflib
import importlib.util
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from mxops import _info
from mxops._bench import models, report
from mxops._bench.cases import CASES, CPU_ONLY
from mxops._bench.measuring import Failure, Settings, outcomes
from mxops._bench.timing import Result

_PARTS = ["models", "operators"]


def _operators(word: str) -> list[str]:
    """An operator's name, or a word of several names, such as `softmax`."""
    if word in _PARTS:
        return [word]
    found = [op for op in CASES if word == op or word in op.split("_") or f"fast_{word}" == op]
    if not found:
        guess = "".join(f" Did you mean {op}?" for op in difflib.get_close_matches(word, CASES, 1))
        raise argparse.ArgumentTypeError(
            f"no operator is called '{word}'.{guess} The operators are {', '.join(CASES)}"
        )
    return found


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"expected a positive number, got {text}")
        return kind(text)

    return number


def _device(text: str) -> torch.device:
    kind, _, index = text.partition(":")
    if text != "cpu" and not (kind == "cuda" and int(index or 0) < torch.cuda.device_count()):
        raise argparse.ArgumentTypeError(
            f"expected cpu or one of the {torch.cuda.device_count()} GPUs that torch sees, got '{text}'"
        )
    return torch.device(text)


# Files are checked before the run, so that a mistake does not cost its results.
def _output_file(text: str) -> Path:
    path = Path(text)
    if (
        path.is_dir()
        or not path.parent.is_dir()
        or not os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise argparse.ArgumentTypeError(
            f"expected a file that can be written in a folder that exists, got '{text}'"
        )
    return path


def _chart_file(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"expected a .png, .svg or .pdf file, got '{text}'")
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError("a chart needs matplotlib: pip install matplotlib")
    return _output_file(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "ops",
        nargs="*",
        type=_operators,
        metavar="OP",
        help="'models', 'operators', one operator, or a family such as softmax (default: all)",
    )
    add("--json", type=_output_file, metavar="FILE", help="also write the results as JSON")
    add("--chart", type=_chart_file, metavar="FILE", help="also draw them, as .png, .svg or .pdf")
    add("--device", type=_device, default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--scale", type=_positive(int), default=1, metavar="N", help="make each case N times as large")
    add("--threads", type=_positive(int), metavar="N", help="default: torch's")
    add(
        "--seconds",
        type=_positive(float),
        default=0.8,
        metavar="S",
        help="time spent on each case (default: 0.8)",
    )
    parser.set_defaults(run=_run)


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def _plan(words: list[str], device: torch.device) -> list[tuple[str, int]]:
    every = [op for op in CASES if device.type == "cpu" or op not in CPU_ONLY]
    chosen = every if "operators" in words else dict.fromkeys(op for op in words if op in CASES)
    return [(op, number) for op in chosen for number in range(len(CASES[op]))]


def _time_models(seconds: float) -> dict[str, dict[str, float]]:
    print(models.LEGEND, models.HEADER, sep="\n", flush=True)
    found = {}
    for name in models.MODELS:
        try:
            found[name] = models.measure(name, seconds)
        except AssertionError as error:
            print(f"{name}: it gave a wrong result, and was not timed: {error}", file=sys.stderr, flush=True)
        else:
            print(models.row(name, found[name]), flush=True)
    print()
    return found


def _run(arguments: argparse.Namespace) -> int:
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    machine = _info.describe()
    if arguments.device.type == "cuda":
        machine["processor"] = torch.cuda.get_device_name(arguments.device)
    del machine["binary"]  # a path says nothing about speed, and results get shared
    print(report.machine_line(machine), flush=True)
    words = [word for family in arguments.ops for word in family] or _PARTS
    has_models = "models" in words and arguments.device.type == "cpu"
    whole = _time_models(3 * arguments.seconds) if has_models else {}

    plan, results = _plan(words, arguments.device), list[Result]()
    if arguments.json:
        report.write_json(arguments.json, machine, results, whole)
    if plan:
        legend = "Microseconds per call. 'vs best' is against the fastest peer.\n"
        print(legend, report.HEADER, sep="\n", flush=True)
    settings = Settings(arguments.device, arguments.scale, arguments.seconds, arguments.threads)
    for number, outcome in enumerate(outcomes(plan, settings), 1):
        _show_progress("")
        if isinstance(outcome, Failure):
            print(outcome.message, file=sys.stderr, flush=True)
        else:
            results.append(outcome)
            print(report.row(outcome), flush=True)
        if arguments.json:  # each time, so that an interrupted run keeps what it has
            report.write_json(arguments.json, machine, results, whole)
        _show_progress(f"[{number}/{len(plan)}]")
    _show_progress("")
    if arguments.chart and results:
        report.write_chart(arguments.chart, machine, results)
    return int(len(results) < len(plan) or len(whole) < has_models * len(models.MODELS))
