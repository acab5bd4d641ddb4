"""Measurement on a machine that may be busy."""

import itertools
import statistics
import time
from dataclasses import dataclass

import torch

from mxops._bench.peers import Call

_ROUNDS = 5
_QUEUED_CALLS = 20


@dataclass
class Result:
    op: str
    case: str
    microseconds: dict[str, float]  # for "mxops", "copy" and each peer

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
    contenders: dict[str, Call], seconds: float, device: torch.device
) -> dict[str, float]:
    """Each contender's best round. They take turns, so that a slow spell falls on all of them."""
    duration = seconds / _ROUNDS / len(contenders)
    rounds = [
        {name: _seconds_on(device, call, duration) for name, call in contenders.items()}
        for _ in range(_ROUNDS)
    ]
    return {name: 1e6 * min(times[name] for times in rounds) for name in contenders}
