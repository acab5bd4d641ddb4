"""Checks and times one case after another. A case that fails spoils only itself."""

import multiprocessing
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import torch

from mxops._bench.cases import CASES, make_case
from mxops._bench.memory import peak_megabytes
from mxops._bench.timing import Result, microseconds_per_call


class Settings(NamedTuple):
    device: torch.device
    scale: int
    seconds: float
    threads: int | None


class Failure(NamedTuple):
    message: str


def _measure(op: str, number: int, settings: Settings) -> Result | Failure:
    warnings.filterwarnings("ignore", "Sparse")
    torch.manual_seed(0)
    if settings.threads:
        torch.set_num_threads(settings.threads)
    case = make_case(CASES[op][number], settings.device, settings.scale)
    try:
        with case.around_ours():
            got = case.ours()
        case.check(got, case.peers["torch"]())
    except AssertionError as error:
        return Failure(f"{op} {case.label} gave a wrong result, and was not timed: {error}")
    contenders = {"mxops": case.ours, "copy": case.moved.clone, **case.peers}
    times = microseconds_per_call(contenders, settings.seconds, settings.device, {"mxops": case.around_ours})
    peaks = {
        name: peak
        for name, call in contenders.items()
        if case.shows_memory
        and name != "copy"
        and (peak := peak_megabytes(call, settings.device)) is not None
    }
    return Result(op, case.label, times, peaks)


def outcomes(plan: Iterable[tuple[str, int]], settings: Settings) -> Iterator[Result | Failure]:
    """After some of CUDA's errors every later call in the process fails, so the rest go to a fresh one."""
    with ExitStack() as workers:
        worker = None
        for op, number in plan:
            try:
                job = (op, number, settings)
                outcome = worker.submit(_measure, *job).result() if worker else _measure(*job)
            except Exception as error:
                outcome = Failure(f"{op}, case {number + 1}, failed: {type(error).__name__}: {error}")
                workers.close()
                worker = workers.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            yield outcome
