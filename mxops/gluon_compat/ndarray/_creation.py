"""Functions that make arrays."""

from typing import Any

from mxops.gluon_compat._dtypes import from_numpy, torch_dtype
from mxops.gluon_compat.context import Context, current_context
from mxops.gluon_compat.ndarray._array import NDArray, wrap


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    ctx = ctx or current_context()
    return wrap(from_numpy(source_array, torch_dtype(dtype)).to(ctx._device), ctx)
