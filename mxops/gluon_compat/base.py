"""The error type, the type groups that programs test values against, and small helpers."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat._core.dtypes import integer_types, numeric_types
from mxops.gluon_compat._core.errors import MXNetError, NotImplementedForSymbol, NotSupportedForSparseNDArray

__all__ = [
    "MXNetError",
    "NDArrayHandle",
    "NotImplementedForSymbol",
    "NotSupportedForSparseNDArray",
    "c_array",
    "c_str",
    "check_call",
    "classproperty",
    "data_dir",
    "data_dir_default",
    "integer_types",
    "long",
    "mx_float",
    "mx_int",
    "mx_int64",
    "mx_real_t",
    "mx_uint",
    "numeric_types",
    "py_str",
    "string_types",
    "with_metaclass",
]

string_types = (str,)
mx_real_t = np.float32
long = int
NDArrayHandle = ctypes.c_void_p
mx_int, mx_uint, mx_int64, mx_float = ctypes.c_int, ctypes.c_uint, ctypes.c_int64, ctypes.c_float


def data_dir_default() -> str:
    return os.path.join(os.path.expanduser("~"), ".mxnet")


def data_dir() -> str:
    """Where models and data sets are kept."""
    return os.environ.get("MXNET_HOME", data_dir_default())


def check_call(ret: int) -> None:
    if ret:
        raise MXNetError(f"a C function returned {ret}")


def py_str(text: bytes) -> str:
    return text.decode()


def _as_list(obj: Any) -> Any:
    """A list or a tuple stays as it is."""
    return obj if isinstance(obj, list | tuple) else [obj]


def c_str(string: str) -> ctypes.c_char_p:
    return ctypes.c_char_p(string.encode())


def c_array(ctype: Any, values: Sequence[Any]) -> Any:
    return (ctype * len(values))(*values)


def with_metaclass(meta: Any, *bases: type) -> type:
    return meta("_Base", bases, {})


class classproperty:
    def __init__(self, func: Callable[[type], Any]) -> None:
        self._func = getattr(func, "__func__", func)

    def __get__(self, instance: object, owner: type) -> Any:
        return self._func(owner)
