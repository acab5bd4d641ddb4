"""Functions for arrays of any storage type: making, saving and loading them."""

from typing import Any

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.dtypes import is_scipy_sparse
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.ndarray import _creation, sparse
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._files import load, load_frombuffer, save

__all__ = ["array", "empty", "load", "load_frombuffer", "save", "zeros"]


def zeros(
    shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None, **kwargs: Any
) -> NDArray:
    if stype is None or stype == "default":
        return _creation.zeros(shape, ctx, dtype, **kwargs)
    return sparse.zeros(stype, shape, ctx, dtype, **kwargs)


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> NDArray:
    """An array whose values are to be written later."""
    if stype is None or stype == "default":
        return _creation.empty(shape, ctx, dtype)
    return zeros(shape, ctx, dtype, stype)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy. It is float32 unless `dtype` says otherwise or the source is an NDArray or a scipy matrix."""
    if getattr(source_array, "stype", "default") == "default" and not is_scipy_sparse(source_array):
        return _creation.array(source_array, ctx, dtype)
    return sparse.array(source_array, ctx, dtype)


_publish(__name__)
