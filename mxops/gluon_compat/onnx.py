"""Writes a model as ONNX."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.exporting import convert

__all__ = ["export_model"]


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Sequence[Sequence[int]] | None = None,
    in_types: Any = np.float32,
    onnx_file_path: str | os.PathLike[str] = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[int | None]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Sequence[int]] | None = None,
    large_model: bool = False,
) -> str | os.PathLike[str]:
    """`python -m mxops convert`, for a symbol and a dict or for the names of their files.

    With `dynamic`, the axes that are None in `dynamic_input_shapes` stay free. The file always holds shapes.
    """
    checkpoint = Checkpoint(sym, params)
    shapes = (in_shapes if input_shape is None else input_shape) or []
    types = in_types if input_type is None else input_type
    types = types if isinstance(types, list | tuple) else [types] * len(checkpoint.inputs)
    patterns = dynamic_input_shapes if dynamic else [()] * len(checkpoint.inputs)
    for name, given in ("shape", shapes), ("type", types), ("dynamic shape", patterns):
        if len(given or ()) != len(checkpoint.inputs):
            raise AssertionError(f"expected a {name} for each of the inputs {checkpoint.inputs}, got {given}")
    wanted = {
        (name, axis)
        for name, pattern in zip(checkpoint.inputs, patterns or (), strict=True)
        for axis, size in enumerate(pattern)
        if size is None
    }
    convert(
        checkpoint,
        os.fspath(onnx_file_path),
        True,
        dict(zip(checkpoint.inputs, map(tuple, shapes), strict=True)),
        dict(zip(checkpoint.inputs, types, strict=True)),
        logging.getLogger(__name__).info if verbose else logging.getLogger(__name__).debug,
        wanted,
    )
    return onnx_file_path
