"""Writes a model as ONNX."""

import logging
import os
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.exporting import convert
from mxops.gluon_compat._export.portable.table import REFUSED
from mxops.gluon_compat._operators.table import OPERATORS

__all__ = ["export_model", "get_operator_support"]


def _is_size(size: Any) -> TypeGuard[int]:
    return isinstance(size, int | np.integer) and bool(size > 0)


def get_operator_support(opset_version: int | None = None) -> list[str]:
    """The operators that `export_model` writes. It always writes opset 18."""
    return sorted({op.name for op in OPERATORS.values() if op not in REFUSED})


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Sequence[Sequence[int]] | None = None,
    in_types: Any = np.float32,
    onnx_file_path: str | os.PathLike[str] = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[int | str | None]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Sequence[int]] | None = None,
    large_model: bool = False,
) -> str | os.PathLike[str]:
    """`python -m mxops convert`, for a symbol and a dict or for the names of their files.

    Shapes and types go in the order of `sym.list_inputs()`. An axis stays free if `dynamic_input_shapes` has
    None, a name or -1 for it; `dynamic` alone frees each first axis. The file always holds shapes.
    With `large_model`, or past 2 GB, the weights go beside it, under its name with `.data` added.
    """
    checkpoint = Checkpoint(sym, params)
    shapes = (in_shapes if input_shape is None else input_shape) or []
    types = in_types if input_type is None else input_type
    types = types if isinstance(types, list | tuple) else [types] * len(checkpoint.inputs)
    patterns = dynamic_input_shapes or [(None, *shape[1:]) if dynamic else shape for shape in shapes]
    for name, given in ("shape", shapes), ("type", types), ("dynamic shape", patterns):
        if len(given or ()) != len(checkpoint.inputs):
            raise AssertionError(f"expected a {name} for each of the inputs {checkpoint.inputs}, got {given}")
    sizes, asked = {}, {}
    for name, shape, pattern in zip(checkpoint.inputs, shapes, patterns or (), strict=True):
        if not all(map(_is_size, shape)) or len(pattern) != len(shape):
            raise MXNetError(
                f"expected positive sizes for {name!r}, and as many in its dynamic shape, "
                f"got {shape} and {pattern}"
            )
        sizes[name] = tuple(
            int(new if _is_size(new) else old) for old, new in zip(shape, pattern, strict=True)
        )
        for axis, size in enumerate(pattern):
            if not _is_size(size):
                asked[name, axis] = size if isinstance(size, str) else None
    convert(
        checkpoint,
        os.fspath(onnx_file_path),
        True,
        sizes,
        dict(zip(checkpoint.inputs, types, strict=True)),
        logging.getLogger(__name__).info if verbose else logging.getLogger(__name__).debug,
        asked,
        names_outputs_by_node=True,
        has_weights_apart=large_model,
    )
    return onnx_file_path
