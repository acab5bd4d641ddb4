"""Turns mixed precision on, and scales losses."""

import contextlib
from collections.abc import Iterator
from typing import Any

from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.contrib.amp import lists as _lists
from mxops.gluon_compat.contrib.amp._conversion import (
    convert_bucketing_module,
    convert_hybrid_block,
    convert_model,
    convert_symbol,
)
from mxops.gluon_compat.contrib.amp.lists import *  # noqa: F403
from mxops.gluon_compat.contrib.amp.loss_scaler import LossScaler
from mxops.gluon_compat.gluon import Trainer

__all__ = ["convert_bucketing_module", "convert_hybrid_block", "convert_model", "convert_symbol"]
__all__ += ["init", "init_trainer", "scale_loss", "unscale"]
__all__ += _lists.__all__

_amp_initialized = False  # libraries read it


def init(
    target_dtype: Any = "float16",
    target_precision_ops: list[str] | None = None,
    conditional_fp32_ops: Any = None,
    fp32_ops: list[str] | None = None,
) -> None:
    """From now on, in every thread, operators cast their inputs. Only the first call counts."""
    global _amp_initialized
    rules = _lists._precision(target_dtype, target_precision_ops, fp32_ops, conditional_fp32_ops)
    if not _amp_initialized:
        type(modes).precision, _amp_initialized = rules, True


def _check_trainer(trainer: Any) -> None:
    if not isinstance(trainer, Trainer):
        raise TypeError(f"mixed precision needs a gluon.Trainer, got {type(trainer).__name__}")


def init_trainer(optimizer_or_trainer: Trainer) -> None:
    """The trainer then skips each step whose gradients have overflowed."""
    trainer = optimizer_or_trainer
    if not _amp_initialized:
        raise AssertionError("call amp.init() before amp.init_trainer()")
    _check_trainer(trainer)
    if trainer._update_on_kvstore or trainer._kvstore_params["update_on_kvstore"]:
        raise ValueError("a store would apply gradients that have overflowed; use update_on_kvstore=False")
    trainer._kvstore_params["update_on_kvstore"] = False
    if trainer._amp_loss_scaler is None:
        trainer._amp_loss_scaler, trainer._amp_original_scale = LossScaler(), trainer._scale


@contextlib.contextmanager
def scale_loss(loss: Any, optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """Gives the loss or losses times the scale, which the trainer's next step divides out."""
    trainer = optimizer_or_trainer
    _check_trainer(trainer)
    if trainer._amp_loss_scaler is None:
        raise AssertionError("call amp.init_trainer() before amp.scale_loss()")
    scale = trainer._amp_loss_scaler.loss_scale
    trainer._scale = trainer._amp_original_scale / scale
    yield [part * scale for part in loss] if isinstance(loss, list | tuple) else loss * scale


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Divides the scale out of the gradients now, so that they can be clipped or read."""
    trainer = optimizer_or_trainer
    _check_trainer(trainer)
    for parameter in trainer._params:
        for gradient in parameter._grad or ():
            gradient *= trainer._scale
    trainer._scale = 1.0


_publish(__name__)
