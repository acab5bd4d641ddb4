"""Functions for `fit` to call after a batch, with a `BatchEndParam`, or after an epoch."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from mxops.gluon_compat.symbol._checkpoints import save_checkpoint

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]


def _every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    """Calls `save(epochs_done, symbol, arg_params, aux_params)` after every `period` epochs."""

    def after_epoch(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % max(1, int(period)) == 0:
            save(iter_no + 1, sym, arg, aux)

    return after_epoch


def module_checkpoint(
    mod: Any, prefix: Any, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    return _every(period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states))


def do_checkpoint(prefix: Any, period: int = 1) -> Callable[..., None]:
    return _every(period, lambda *checkpoint: save_checkpoint(prefix, *checkpoint))


def _scores(param: Any, reset: bool = False) -> list[tuple[str, Any]]:
    if param.eval_metric is None:
        return []
    scores = param.eval_metric.get_name_value()
    if reset:
        param.eval_metric.reset_local()
    return scores


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[Any], None]:
    def after_batch(param: Any) -> None:
        if param.nbatch % period == 0:
            for name, value in _scores(param, auto_reset):
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)

    return after_batch


class Speedometer:
    """Logs samples a second and the metric, which `auto_reset` starts afresh after each line."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self.init, self.tic, self.last_count = False, 0.0, 0

    def __call__(self, param: Any) -> None:
        is_running = self.init and param.nbatch >= self.last_count
        self.init, self.last_count = True, param.nbatch
        if is_running:
            if param.nbatch % self.frequent:
                return
            self._log(param, time.time() - self.tic)
        self.tic = time.time()

    def _log(self, param: Any, seconds: float) -> None:
        speed = self.frequent * self.batch_size / seconds if seconds > 0 else math.inf
        where = f"Iter[{param.epoch}] Batch [{param.nbatch}]"
        if param.eval_metric is not None:
            first = param.nbatch - self.frequent if self.auto_reset else 0
            where = f"Epoch[{param.epoch}] Batch [{first}-{param.nbatch}]"
        scores = "".join(f"\t{name}={float(value):f}" for name, value in _scores(param, self.auto_reset))
        logging.info("%s\tSpeed: %.2f samples/sec%s", where, speed, scores)


class ProgressBar:
    """Logs a bar of `length` characters for `total` batches."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: Any) -> None:
        bar = "=" * round(self.bar_len * param.nbatch / self.total)
        logging.info("[%s] %d%%\r", bar.ljust(self.bar_len, "-"), math.ceil(100 * param.nbatch / self.total))


class LogValidationMetricsCallback:
    def __call__(self, param: Any) -> None:
        for name, value in _scores(param):
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)
