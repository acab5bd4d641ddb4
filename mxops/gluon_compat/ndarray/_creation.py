"""Functions that make dense arrays."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mxops.gluon_compat._core import dtypes as _dtypes
from mxops.gluon_compat._core.context import Context, context_of, current_context
from mxops.gluon_compat._core.dtypes import torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.ndarray._array import NDArray, invoke, wrap

__all__ = [
    "arange",
    "concatenate",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "linspace",
    "moveaxis",
    "onehot_encode",
    "ones",
    "split_v2",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "waitall",
    "zeros",
]


def _make(operator: str, /, out: Any = None, name: str | None = None, **attributes: Any) -> NDArray:
    op = OPERATORS[operator]
    return invoke(op, (), op.parse(attributes), out)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy. It is float32 unless `dtype` says otherwise or the source is an NDArray."""
    ctx = ctx or current_context()
    if isinstance(source_array, NDArray):
        return source_array._copy(ctx, None if dtype is None else torch_dtype(dtype)).as_nd_ndarray()
    try:
        tensor = _dtypes.from_numpy(source_array, torch_dtype(dtype))
    except OverflowError:  # numpy 1 wrapped Python integers that do not fit
        tensor = _dtypes.from_numpy(np.array(source_array), torch_dtype(dtype))
    except (TypeError, ValueError) as error:
        raise TypeError(f"cannot make an array from this {type(source_array).__name__}: {error}") from None
    return wrap(tensor.to(ctx._device), ctx)


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    ctx = ctx or current_context()
    sizes = OPERATORS["_zeros"].parse({"shape": shape})["shape"]
    if min(sizes, default=0) < 0:
        raise MXNetError(f"empty: expected sizes that are not negative, got {shape}")
    return wrap(torch.empty(sizes, dtype=torch_dtype(dtype), device=ctx._device), ctx)


def zeros(shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    return _make("_zeros", shape=shape, ctx=ctx, dtype=dtype, **kwargs)


def ones(shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    return _make("_ones", shape=shape, ctx=ctx, dtype=dtype, **kwargs)


def full(
    shape: Any, val: Any, ctx: Context | None = None, dtype: Any = np.float32, out: NDArray | None = None
) -> NDArray:
    """`val` is a number, or anything that broadcasts to `shape`."""
    result = empty(shape, ctx, dtype) if out is None else out
    result[:] = val
    return result


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Any = np.float32,
) -> NDArray:
    """From `start` up to but without `stop`, with each value `repeat` times. `infer_range` is for symbols."""
    dtype = np.float64 if dtype is None else dtype
    return _make("_arange", start=start, stop=stop, step=step, repeat=repeat, ctx=ctx, dtype=dtype)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Context | None = None,
    dtype: Any = np.float32,
) -> NDArray:
    dtype = np.float64 if dtype is None else dtype
    return _make("_linspace", start=start, stop=stop, num=num, endpoint=endpoint, ctx=ctx, dtype=dtype)


def eye(
    N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None, **kwargs: Any
) -> NDArray:
    """Ones on the `k`th diagonal of an N x M matrix. An M of 0 stands for N."""
    return _make("_eye", N=N, M=M, k=k, ctx=ctx, dtype=dtype, **kwargs)


def concatenate(arrays: list[NDArray], axis: int = 0, always_copy: bool = True) -> NDArray:
    """`concat` for a list, along the first axis by default."""
    if not isinstance(arrays, list) or not arrays or not all(isinstance(item, NDArray) for item in arrays):
        raise AssertionError("concatenate: expected a list of one or more NDArrays")
    if len(arrays) == 1 and not always_copy:
        return arrays[0]
    try:
        return invoke(OPERATORS["Concat"], arrays, {"dim": axis})
    except MXNetError as error:
        raise AssertionError(str(error)) from None


def moveaxis(tensor: NDArray, source: int | Sequence[int], destination: int | Sequence[int]) -> NDArray:
    # numpy finds the order, on a stand-in whose sizes number the axes.
    order = np.moveaxis(np.empty(range(tensor.ndim)), source, destination).shape
    return tensor._run("transpose", axes=order)


def split_v2(ary: NDArray, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """Cuts an axis into a number of equal parts, or at a tuple of positions."""
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def onehot_encode(indices: NDArray, out: NDArray) -> NDArray:
    """`one_hot`, into a matrix that gives the depth."""
    return indices._run("_onehot_encode", out, out=out)


def waitall() -> None:
    """Only GPUs have anything to wait for."""
    if torch.cuda.is_initialized():
        for index in range(torch.cuda.device_count()):
            torch.cuda.synchronize(index)


def to_dlpack_for_read(data: NDArray) -> Any:
    return data.to_dlpack_for_read()


def to_dlpack_for_write(data: NDArray) -> Any:
    return data.to_dlpack_for_write()


def from_dlpack(dlpack: Any) -> NDArray:
    """An array on the memory of a DLPack capsule, or of an object that can make one."""
    try:
        tensor = torch.from_dlpack(dlpack)
    except RuntimeError:
        raise AssertionError("from_dlpack: expected a DLPack capsule that has not been used yet") from None
    if not tensor.is_contiguous():
        raise MXNetError(f"from_dlpack: expected contiguous memory, got the strides {tensor.stride()}")
    torch_dtype(tensor.dtype)
    return wrap(tensor, context_of(tensor.device))


def from_numpy(ndarray: np.ndarray, zero_copy: bool = True, array_cls: type = NDArray) -> NDArray:
    """Keeps the dtype. With `zero_copy` it takes over the memory, and leaves `ndarray` read-only."""
    if array_cls is not NDArray:
        raise NotImplementedError(f"from_numpy with array_cls={array_cls.__name__}")
    if not zero_copy:
        return array(ndarray, dtype=ndarray.dtype)
    if not ndarray.flags.c_contiguous:
        raise ValueError("from_numpy: zero_copy needs a C-contiguous array")
    dtype = torch_dtype(ndarray.dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensor = torch.from_numpy(ndarray.view(np.uint16) if dtype is torch.bfloat16 else ndarray).view(dtype)
    ndarray.flags.writeable = False
    return wrap(tensor, context_of(tensor.device))
