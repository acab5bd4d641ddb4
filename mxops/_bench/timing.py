"""Measurement on a machine that may be busy."""

import itertools
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from mxops._bench.peers import Call

_ROUNDS = 5
_QUEUED_CALLS = 20


@dataclass
class Result:
    op: str
    case: str
    microseconds: dict[str, float]  # for "mxops", "copy" and each peer
    peak_megabytes: dict[str, float]  # where memory is the point

    @property
    def best_peer(self) -> str:
        return min(self.microseconds.keys() - {"mxops", "copy"}, key=self.microseconds.__getitem__)

    def speedup(self, peer: str) -> float:
        return self.microseconds[peer] / self.microseconds["mxops"]


def _median_seconds(call: Call, duration: float) -> float:
    call()  # wakes the threads and fills the caches
    stamps = [time.perf_counter()]
    while len(stamps) < 2 or stamps[-1] - stamps[0] < duration:
        call()
        stamps.append(time.perf_counter())
    return statistics.median(end - start for start, end in itertools.pairwise(stamps))


def _seconds_on(device: torch.device, call: Call, duration: float) -> float:
    if device.type == "cpu":
        return _median_seconds(call, duration)

    def queue_and_wait() -> None:
        for _ in range(_QUEUED_CALLS):
            call()
        torch.cuda.synchronize(device)

    return _median_seconds(queue_and_wait, duration) / _QUEUED_CALLS


def microseconds_per_call(
    contenders: dict[str, Call],
    seconds: float,
    device: torch.device,
    around_ours: Callable[[], AbstractContextManager[Any]],
) -> dict[str, float]:
    """Each contender's best round. They take turns, so that a slow spell falls on all of them."""
    duration = seconds / _ROUNDS / len(contenders)

    def turn(name: str) -> float:
        with around_ours() if name == "mxops" else nullcontext():
            return _seconds_on(device, contenders[name], duration)

    rounds = [{name: turn(name) for name in contenders} for _ in range(_ROUNDS)]
    return {name: 1e6 * min(times[name] for times in rounds) for name in contenders}
