"""Checkpoints with each gate's weights apart, so that fused and plain cells read each other's."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from mxops.gluon_compat.callback import _every
from mxops.gluon_compat.rnn._cell import BaseRNNCell
from mxops.gluon_compat.rnn._composed import packed, unpacked
from mxops.gluon_compat.symbol import Symbol, var
from mxops.gluon_compat.symbol._checkpoints import Params, load_checkpoint, save_checkpoint

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "rnn_unroll", "save_rnn_checkpoint"]

_Cells = BaseRNNCell | Sequence[BaseRNNCell]


def _listed(cells: _Cells) -> Sequence[BaseRNNCell]:
    return [cells] if isinstance(cells, BaseRNNCell) else cells


def rnn_unroll(
    cell: BaseRNNCell,
    length: int,
    inputs: Any = None,
    begin_state: Any = None,
    input_prefix: str = "",
    layout: str = "NTC",
) -> tuple[Any, list[Any]]:
    """Without `inputs`, the steps are the variables PREFIXt0_data, PREFIXt1_data and so on."""
    warnings.warn("rnn_unroll is deprecated; cell.unroll replaces it", stacklevel=2)
    if inputs is None:
        inputs = [var(f"{input_prefix}t{step}_data") for step in range(length)]
    return cell.unroll(length, inputs, begin_state, layout)


def save_rnn_checkpoint(
    cells: _Cells, prefix: Any, epoch: int, symbol: Symbol, arg_params: Params, aux_params: Params
) -> None:
    save_checkpoint(prefix, epoch, symbol, unpacked(_listed(cells), arg_params), aux_params)


def load_rnn_checkpoint(cells: _Cells, prefix: Any, epoch: int) -> tuple[Symbol, Params, Params]:
    symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
    return symbol, packed(_listed(cells), arg_params), aux_params


def do_rnn_checkpoint(cells: _Cells, prefix: Any, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback`."""
    return _every(period, functools.partial(save_rnn_checkpoint, cells, prefix))
