"""Checkpoints: a symbol in PREFIX-symbol.json, and its parameters in PREFIX-EPOCH.params."""

import logging
from collections import namedtuple
from collections.abc import Mapping
from typing import Any

from mxops.gluon_compat import ndarray
from mxops.gluon_compat._core.context import cpu
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.atomic import together
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol._creation import load
from mxops.gluon_compat.symbol._symbol import Symbol

Params = Mapping[str, NDArray]

BatchEndParam = namedtuple("BatchEndParam", ["epoch", "nbatch", "eval_metric", "locals"])


def _epoch_path(prefix: Any, epoch: int, extension: str) -> str:
    return f"{prefix}-{int(epoch):04d}.{extension}"


def _write_params(path: Any, arg_params: Params, aux_params: Params) -> None:
    tables = ("arg", arg_params), ("aux", aux_params)
    named = {f"{kind}:{name}": array for kind, table in tables for name, array in table.items()}
    ndarray.save(path, {name: array.as_in_context(cpu()) for name, array in named.items()})


def _read_params(path: Any, strict: bool = False) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """Arrays of a kind other than arg and aux are skipped, unless `strict`."""
    loaded = ndarray.load(path)
    if not loaded:
        logging.warning("Params file '%s' is empty", path)
    elif not isinstance(loaded, dict):
        raise MXNetError(f"cannot load {path}: its arrays have no names")
    tables: dict[str, dict[str, NDArray]] = {"arg": {}, "aux": {}}
    for key in loaded:
        kind, colon, name = key.partition(":")
        if not colon or (strict and kind not in tables):
            raise ValueError(
                f"cannot load {path}: expected names that start with arg: or aux:, got '{key}'. "
                "Gluon's load_parameters reads the files of save_parameters."
            )
        tables.get(kind, {})[name] = loaded[key]
    return tables["arg"], tables["aux"]


@together()
def save_checkpoint(
    prefix: Any,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Params,
    aux_params: Params,
    remove_amp_cast: bool = True,
) -> None:
    path = _epoch_path(prefix, epoch, "params")
    if symbol is not None:
        symbol.save(f"{prefix}-symbol.json", remove_amp_cast)
    _write_params(path, arg_params, aux_params)
    logging.info('Saved checkpoint to "%s"', path)


def load_params(prefix: Any, epoch: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """The parameters and the auxiliary states."""
    return _read_params(_epoch_path(prefix, epoch, "params"))


def load_checkpoint(prefix: Any, epoch: int) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    return load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)
