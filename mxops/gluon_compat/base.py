"""The error type, and the type groups that programs test values against."""

import os

import numpy as np

from mxops.gluon_compat._core.dtypes import integer_types, numeric_types
from mxops.gluon_compat._core.errors import MXNetError, NotImplementedForSymbol, NotSupportedForSparseNDArray
from mxops.gluon_compat._core.paths import publish as _publish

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
mx_real_t = np.float32


def data_dir_default() -> str:
    return os.path.join(os.path.expanduser("~"), ".mxnet")


def data_dir() -> str:
    """Where models and data sets are kept."""
    return os.environ.get("MXNET_HOME", data_dir_default())


def py_str(text: bytes) -> str:
    return text.decode()


_publish(__name__)
