"""The error type, and the type groups that programs test values against."""

import os

import numpy as np

__all__ = [
    "MXNetError",
    "NotImplementedForSymbol",
    "NotSupportedForSparseNDArray",
    "data_dir",
    "data_dir_default",
    "integer_types",
    "mx_real_t",
    "numeric_types",
    "py_str",
    "string_types",
]

string_types = (str,)
integer_types = (int, np.int32, np.int64)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32


def data_dir_default() -> str:
    return os.path.join(os.path.expanduser("~"), ".mxnet")


def data_dir() -> str:
    """Where models and data sets are kept."""
    return os.environ.get("MXNET_HOME", data_dir_default())


def py_str(text: bytes) -> str:
    return text.decode()


class MXNetError(RuntimeError):
    """An operator or a file was given something that it cannot work with."""


class _Unavailable(MXNetError):
    _receiver: str

    def __init__(self, function: object, alias: str | None = None, *args: object) -> None:
        super().__init__(function, alias, *args)
        self.function, self.alias = getattr(function, "__name__", function), alias

    def __str__(self) -> str:
        spelling = f" (the operator {self.alias})" if self.alias else ""
        return f"{self.function}{spelling} is not available for {self._receiver}"


class NotImplementedForSymbol(_Unavailable):
    _receiver = "a Symbol, which has no values; only an NDArray has"


class NotSupportedForSparseNDArray(_Unavailable):
    _receiver = "a sparse array; convert it with tostype('default')"
