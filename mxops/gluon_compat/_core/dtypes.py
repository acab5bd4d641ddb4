"""MXNet's dtypes and storage types: as programs name them, as files number them, and as torch has them."""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError

integer_types = (int, np.int32, np.int64)
numeric_types = (float, int, np.generic)

# numpy has no bfloat16. MXNet stands this record of one field in for it.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

TYPE_FLAGS = {
    torch.float32: 0,
    torch.float64: 1,
    torch.float16: 2,
    torch.uint8: 3,
    torch.int32: 4,
    torch.int8: 5,
    torch.int64: 6,
    torch.bool: 7,
    torch.bfloat16: 12,
}
# A storage type's number is its position here, which is also how many index arrays it has.
STORAGE_TYPES = ("default", "row_sparse", "csr")
STORAGE_FLAGS = {"undefined": -1} | {stype: flag for flag, stype in enumerate(STORAGE_TYPES)}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


# What NDArray.dtype gives.
NUMPY_TYPES: dict[torch.dtype, Any] = {
    dtype: BFLOAT16 if dtype == torch.bfloat16 else np.dtype(dtype_name(dtype)).type for dtype in TYPE_FLAGS
}
_SPELLINGS: dict[Any, torch.dtype] = {
    spelling: dtype for dtype in TYPE_FLAGS for spelling in (dtype, dtype_name(dtype), NUMPY_TYPES[dtype])
}


def torch_dtype(dtype: Any) -> torch.dtype:
    """For a name, a numpy type or dtype, or a Python type. None is float32."""
    if dtype is None:
        return torch.float32
    try:
        return _SPELLINGS.get(dtype) or _SPELLINGS[np.dtype(dtype).type]
    except (KeyError, TypeError):
        names = ", ".join(map(dtype_name, TYPE_FLAGS))
        raise MXNetError(f"expected one of the dtypes {names}, got {dtype!r}") from None


def to_numpy(tensor: Tensor) -> np.ndarray:
    """A copy."""
    if tensor.dtype == torch.bfloat16:
        return to_numpy(tensor.view(torch.uint16)).view(BFLOAT16)
    return tensor.numpy(force=True).copy()


def from_numpy(values: Any, dtype: torch.dtype) -> Tensor:
    """A contiguous copy of anything that numpy can read, converted to `dtype` as numpy would."""
    if getattr(values, "dtype", None) == BFLOAT16:
        return torch.from_numpy(np.array(values, order="C").view(np.uint16)).view(torch.bfloat16).to(dtype)
    if dtype == torch.bfloat16:
        return from_numpy(values, torch.float32).to(dtype)
    return torch.from_numpy(np.array(values, dtype=NUMPY_TYPES[dtype], order="C"))


def is_scipy_sparse(source: Any) -> bool:
    scipy_sparse = sys.modules.get("scipy.sparse")  # slow to import, and whoever holds a matrix has done so
    return scipy_sparse is not None and scipy_sparse.issparse(source)
