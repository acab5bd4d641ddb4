"""Functions that make sparse arrays."""

import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._arrays import sparse_layout as _layout
from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.dtypes import from_numpy, is_scipy_sparse, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat.ndarray import _creation
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray.sparse._arrays import CLASSES, convert, from_parts


def _dtype_for(source: Any, dtype: Any) -> torch.dtype:
    if dtype is None and (isinstance(source, NDArray | np.ndarray) or is_scipy_sparse(source)):
        dtype = source.dtype
    return torch_dtype(dtype)


def _tensor(source: Any, dtype: torch.dtype, ctx: Context) -> Tensor:
    if isinstance(source, NDArray):
        return source._tensor.to(ctx._device, dtype, copy=True)
    try:
        return from_numpy(source, dtype).to(ctx._device)
    except (TypeError, ValueError):
        raise TypeError(f"expected numbers in the form of an array, got {type(source).__name__}") from None


def _check_shape(found: Any, shape: Any) -> None:
    if shape and tuple(found) != tuple(shape):
        raise ValueError(f"the source has the shape {tuple(found)}, but shape={shape}")


def _extent(indices: Tensor) -> int:
    if not indices.numel():
        raise ValueError("an array without entries needs a shape")
    return int(indices.max()) + 1


def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    """An array that stores nothing."""
    if stype == "default":
        return _creation.zeros(shape, ctx, dtype, **kwargs)
    if stype not in CLASSES:
        raise ValueError(f"expected the storage type 'default', 'csr' or 'row_sparse', got {stype!r}")
    if unknown := kwargs.keys() - {"name", "out"}:
        raise MXNetError(f"zeros: unknown arguments {sorted(unknown)}")
    shape = tuple(map(operator.index, (shape,) if isinstance(shape, int | np.integer) else shape))
    if not shape or min(shape) < 0 or (stype == "csr" and len(shape) != 2):
        raise MXNetError(f"zeros: a {stype} array cannot have the shape {shape}")
    ctx = ctx or current_context()
    result = from_parts(stype, shape, _layout.no_entries(stype, shape, torch_dtype(dtype), ctx._device), ctx)
    return result if kwargs.get("out") is None else result.copyto(kwargs["out"])


def empty(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """An array whose values are to be written later."""
    if stype not in CLASSES:
        raise ValueError(f"expected the storage type 'csr' or 'row_sparse', got {stype!r}")
    return zeros(stype, shape, ctx, dtype)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of a sparse array or of a scipy CSR matrix, by default in the source's dtype."""
    ctx = ctx or current_context()
    if isinstance(source_array, NDArray):
        if source_array.stype == "default":
            raise AssertionError("expected a sparse array; convert a dense one with tostype")
        return convert(source_array, source_array.stype, ctx, _dtype_for(source_array, dtype))
    if not is_scipy_sparse(source_array) or source_array.format != "csr":
        raise ValueError(f"expected a sparse array or a scipy CSR matrix, got {type(source_array).__name__}")
    matrix = source_array
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape, ctx, dtype)


def _from_whole(stype: str, source: Any, shape: Any, ctx: Context, dtype: Any) -> NDArray:
    if getattr(source, "stype", "default") == stype or (stype == "csr" and is_scipy_sparse(source)):
        _check_shape(source.shape, shape)
        return array(source.tocsr() if is_scipy_sparse(source) else source, ctx, dtype)
    if isinstance(source, NDArray) and source.stype != "default":
        raise ValueError(f"cannot make a {stype} array from a {source.stype} one")
    dense = _tensor(source, _dtype_for(source, dtype), ctx)
    _check_shape(dense.shape, shape)
    if dense.dim() == 0 or (stype == "csr" and dense.dim() != 2):
        raise ValueError(f"a {stype} array cannot have the shape {tuple(dense.shape)}")
    return from_parts(stype, dense.shape, _layout.compress(dense, stype), ctx)


def _from_coordinates(data: Any, coordinates: Any, shape: Any, ctx: Context, dtype: Any) -> NDArray:
    import scipy.sparse  # slow to import

    data, rows, columns = (x.asnumpy() if isinstance(x, NDArray) else x for x in (data, *coordinates))
    positions = np.asarray(rows, np.int64), np.asarray(columns, np.int64)
    data = np.asarray(data)
    if data.dtype == np.float16:  # which scipy lacks
        data, dtype = data.astype(np.float32), dtype or np.float16
    return array(scipy.sparse.coo_matrix((data, positions), shape).tocsr(), ctx, dtype)


def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """From a dense or sparse matrix, `(rows, columns)`, `(data, indices, indptr)` or `(data, (row, col))`."""
    ctx = ctx or current_context()
    if not isinstance(arg1, tuple):
        return _from_whole("csr", arg1, shape, ctx, dtype)
    if len(arg1) == 2:
        if isinstance(arg1[1], tuple) and len(arg1[1]) == 2:
            return _from_coordinates(arg1[0], arg1[1], shape, ctx, dtype)
        _check_shape(arg1, shape)
        return zeros("csr", arg1, ctx, dtype)
    if len(arg1) != 3:
        raise ValueError(f"expected a tuple of 2 or 3 items, got {len(arg1)}")
    data = _tensor(arg1[0], _dtype_for(arg1[0], dtype), ctx)
    indices, indptr = (_tensor(part, torch.int64, ctx) for part in arg1[1:])
    if not data.dim() == indices.dim() == indptr.dim() == 1 or not len(indptr):
        raise ValueError("expected data, indices and indptr with one axis each")
    shape = (len(indptr) - 1, _extent(indices)) if shape is None else tuple(map(int, shape))
    if len(shape) != 2:
        raise ValueError(f"a csr array cannot have the shape {shape}")
    return from_parts("csr", shape, (data, indices, indptr), ctx, checked=False)


def row_sparse_array(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """From a dense or row_sparse array, a shape, or `(data, indices)`."""
    ctx = ctx or current_context()
    if not isinstance(arg1, tuple):
        return _from_whole("row_sparse", arg1, shape, ctx, dtype)
    if len(arg1) < 2:
        raise ValueError(f"expected a tuple of at least 2 items, got {len(arg1)}")
    if len(arg1) > 2 or all(isinstance(size, int | np.integer) for size in arg1):
        _check_shape(arg1, shape)
        return zeros("row_sparse", arg1, ctx, dtype)
    data, rows = _tensor(arg1[0], _dtype_for(arg1[0], dtype), ctx), _tensor(arg1[1], torch.int64, ctx)
    shape = (_extent(rows), *data.shape[1:]) if shape is None else tuple(map(int, shape))
    if data.dim() != len(shape) or rows.dim() != 1 or 0 in shape[1:]:
        raise ValueError(
            f"data of shape {tuple(data.shape)} and indices of shape {tuple(rows.shape)} do not fit {shape}"
        )
    if data.shape[1:] != shape[1:]:
        raise MXNetError(f"expected rows of shape {shape[1:]}, got {tuple(data.shape[1:])}")
    return from_parts("row_sparse", shape, (data, rows), ctx, checked=False)
