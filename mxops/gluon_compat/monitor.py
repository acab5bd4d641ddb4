"""Statistics of the arrays inside executors, for finding where training goes wrong."""

import logging
import math
import re
from collections.abc import Callable
from typing import Any

from mxops.gluon_compat import autograd
from mxops.gluon_compat.ndarray import NDArray

__all__ = ["Monitor"]


def _root_mean_square(array: NDArray) -> NDArray:
    return array.norm() / math.sqrt(array.size)


def _text(statistic: Any) -> str:
    arrays = statistic if isinstance(statistic, list) else [statistic]
    if not all(isinstance(array, NDArray) for array in arrays):
        raise AssertionError(f"expected stat_func to give an NDArray or a list of them, got {statistic!r}")
    return "".join(f"{array.asscalar() if array.shape == (1,) else array.asnumpy()!s}\t" for array in arrays)


class Monitor:
    """Between `tic` and `toc` of every `interval`-th batch, applies `stat_func` to the matching arrays.

    It sees each operator's results, and then the arguments and auxiliary states. With `monitor_all`, it
    also sees each operator's inputs.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[NDArray], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.interval, self.stat_func = interval, stat_func or _root_mean_square
        self.re_prog, self.sort, self.monitor_all = re.compile(pattern), sort, monitor_all
        self.activated, self.step = False, 0
        self.queue: list[tuple[int, str, Any]] = []
        self.exes: list[Any] = []

    def stat_helper(self, name: str, array: NDArray) -> None:
        if self.activated and self.re_prog.match(name):
            with autograd.pause():
                self.queue.append((self.step, str(name), self.stat_func(array.detach())))

    def install(self, exe: Any) -> None:
        exe.set_monitor_callback(self.stat_helper, self.monitor_all)
        self.exes.append(exe)

    def tic(self) -> None:
        if self.step % self.interval == 0:
            self.queue, self.activated = [], True
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """(batch, name, statistic as text) for each array seen since `tic`."""
        if not self.activated:
            return []
        for executor in self.exes:
            for name, array in (executor.arg_dict | executor.aux_dict).items():
                self.stat_helper(name, array)
        seen, self.queue, self.activated = self.queue, [], False
        if self.sort:
            seen.sort(key=lambda entry: entry[1])
        return [(step, name, _text(statistic)) for step, name, statistic in seen]

    def toc_print(self) -> None:
        for entry in self.toc():
            logging.info("Batch: %7d %-30s %s", *entry)
