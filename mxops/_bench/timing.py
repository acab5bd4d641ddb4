"""Measurement on a machine that may be busy."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from mxops._bench.peers import Call

_ROUNDS = 5
_MOST_QUEUED_CALLS = 50
_SLOW_SECONDS = 1  # one round is enough for such a call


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


def _seconds_of(call: Call, count: int, device: torch.device) -> float:
    """A GPU is waited for only after the last call, as in a model."""
    start = time.perf_counter()
    for _ in range(count):
        call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return (time.perf_counter() - start) / count


def _median_seconds(call: Call, duration: float, device: torch.device) -> float:
    once = _seconds_of(call, 1, device)  # which also wakes the threads and fills the caches
    if device.type == "cpu":
        stamps = [time.perf_counter()]
        while len(stamps) < 2 or stamps[-1] - stamps[0] < duration:
            call()
            stamps.append(time.perf_counter())
        return statistics.median(end - start for start, end in itertools.pairwise(stamps))
    calls = max(1, int(duration / once))
    queued = min(calls, _MOST_QUEUED_CALLS)
    return statistics.median(_seconds_of(call, queued, device) for _ in range(calls // queued))


def microseconds_per_call(
    contenders: Mapping[str, Call],
    seconds: float,
    device: torch.device,
    around: Mapping[str, Callable[[], AbstractContextManager[Any]]],
) -> dict[str, float]:
    """Each contender's best round. They take turns, so that a slow spell falls on all of them."""
    duration = seconds / _ROUNDS / len(contenders)
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(_ROUNDS):
        for name, call in contenders.items():
            if _SLOW_SECONDS < best[name] < math.inf:
                continue
            with around.get(name, nullcontext)():
                best[name] = min(best[name], _median_seconds(call, duration, device))
    return {name: 1e6 * value for name, value in best.items()}
