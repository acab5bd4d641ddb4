"""Saving a run, and taking it up again."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from mxops.gluon_compat._formats.atomic import replacing, together
from mxops.gluon_compat.gluon.contrib.estimator._events import (
    BatchEnd,
    EpochEnd,
    TrainBegin,
    is_better,
    value_of,
)


class CheckpointHandler(TrainBegin, BatchEnd, EpochEnd):
    """Writes `PREFIX-epochEbatchB.params` and `.states`, and keeps the last `max_checkpoints` of them.

    With `save_best`, `PREFIX-best` is the one at which `monitor` was best. A run that resumes starts that
    search afresh, and keeps the earlier best as `PREFIX-epochEbatchB-best`.
    """

    def __init__(
        self,
        model_dir: str,
        model_prefix: str = "model",
        monitor: Any = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        if save_best:
            self.monitor_op = is_better(monitor, mode)
        os.makedirs(model_dir, exist_ok=True)
        self.model_dir, self.model_prefix, self.verbose = model_dir, model_prefix, verbose
        self.monitor, self.save_best, self.max_checkpoints = monitor, save_best, max_checkpoints
        self.epoch_period, self.batch_period = epoch_period, batch_period
        self.resume_from_checkpoint = resume_from_checkpoint
        self.saved_checkpoints: list[str] = []
        self.current_epoch = self.current_batch = 0
        self.trained_epoch = self.trained_batch = -1  # of the checkpoint that the run resumed from

    def _path(self, name: str) -> str:
        return os.path.join(self.model_dir, name)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_epoch = self.current_batch = 0
        if self.save_best:
            self.best = np.inf if self.monitor_op is np.less else -np.inf
        if self.resume_from_checkpoint:
            if self.batch_period if estimator.max_epoch else self.epoch_period:
                raise AssertionError(
                    "to resume, save by what the run counts: set batch_period=None for a run of epochs, "
                    "and epoch_period=None for a run of batches"
                )
            self._resume(estimator)

    def _resume(self, estimator: Any) -> None:
        # The states are written last, so they mark a whole checkpoint.
        pattern = re.compile(rf"({re.escape(self.model_prefix)}-epoch(\d+)batch(\d+))\.states")
        found = [
            (int(m[2]), int(m[3]), m[1]) for m in map(pattern.fullmatch, os.listdir(self.model_dir)) if m
        ]
        if not found:
            estimator.logger.info(
                "CheckpointHandler: no checkpoint in %s, so the run starts afresh", self.model_dir
            )
            return
        self.trained_epoch, self.trained_batch, name = max(found)
        limit, done = (
            ("max_epoch", self.trained_epoch) if estimator.max_epoch else ("max_batch", self.trained_batch)
        )
        if (left := getattr(estimator, limit) - done - 1) <= 0:
            raise ValueError(f"{name} has already reached the run's {limit}; remove it, or do not resume")
        setattr(estimator, limit, left)
        estimator.net.load_parameters(self._path(f"{name}.params"), ctx=estimator.context)
        estimator.trainer.load_states(self._path(f"{name}.states"))
        estimator.logger.info("CheckpointHandler: resumed from %s", name)
        if self.save_best:
            self._keep_best_until(name)

    @together()
    def _keep_best_until(self, checkpoint: str) -> None:
        # No file holds the best one's score, so a worse one may take its place.
        for ending in "params", "states":
            best = Path(self._path(f"{self.model_prefix}-best.{ending}"))
            if best.exists():
                with replacing(self._path(f"{checkpoint}-best.{ending}")) as file:
                    file.write(best.read_bytes())

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.current_batch == 0 and getattr(estimator.net, "_cached_graph", None):
            estimator.net._cached_graph[1].save(self._path(f"{self.model_prefix}-symbol.json"))
        if self.batch_period and (self.current_batch + 1) % self.batch_period == 0:
            self._save_checkpoint(estimator)
        self.current_batch += 1

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.epoch_period and (self.current_epoch + 1) % self.epoch_period == 0:
            self._save_checkpoint(estimator)
        self.current_epoch += 1

    @together()
    def _write(self, estimator: Any, name: str) -> None:
        estimator.net.save_parameters(self._path(f"{name}.params"))
        estimator.trainer.save_states(self._path(f"{name}.states"))
        if self.verbose:
            estimator.logger.info(
                "[Epoch %d] CheckpointHandler: saved %s", self.current_epoch, self._path(name)
            )

    def _save_checkpoint(self, estimator: Any) -> None:
        epoch = self.current_epoch + self.trained_epoch + 1
        # An epoch's checkpoint is named by a count of batches, and a batch's by its index.
        batch = self.current_batch + (
            max(self.trained_batch, 0) if estimator.max_epoch else self.trained_batch + 1
        )
        name = f"{self.model_prefix}-epoch{epoch}batch{batch}"
        self._write(estimator, name)
        self.saved_checkpoints = [*(old for old in self.saved_checkpoints if old != name), name]
        while len(self.saved_checkpoints) > self.max_checkpoints:
            oldest = self.saved_checkpoints.pop(0)
            for ending in "states", "params":
                Path(self._path(f"{oldest}.{ending}")).unlink(missing_ok=True)
        if (
            self.save_best
            and (value := value_of(self.monitor)) is not None
            and self.monitor_op(value, self.best)
        ):
            self.best = value
            self._write(estimator, f"{self.model_prefix}-best")
