"""The dense part of `nd`, at the path under which MXNet's programs and pickles name it."""

from typing import Any

from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, STORAGE_FLAGS, TYPE_FLAGS
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.ndarray import _creation, _functions
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._creation import *  # noqa: F403
from mxops.gluon_compat.ndarray._creation import array, empty  # noqa: F401
from mxops.gluon_compat.ndarray._functions import *  # noqa: F403

# The numbers by which graphs and files name these things.
_DTYPE_MX_TO_NP: dict[int, Any] = {-1: None} | {flag: NUMPY_TYPES[t] for t, flag in TYPE_FLAGS.items()}
_DTYPE_NP_TO_MX = {dtype: flag for flag, dtype in _DTYPE_MX_TO_NP.items()}
_GRAD_REQ_MAP = {"null": 0, "write": 1, "add": 3}
_STORAGE_TYPE_STR_TO_ID = dict(STORAGE_FLAGS)
_STORAGE_TYPE_ID_TO_STR = {number: stype for stype, number in _STORAGE_TYPE_STR_TO_ID.items()}

__all__ = ["_DTYPE_MX_TO_NP", "_DTYPE_NP_TO_MX", "_GRAD_REQ_MAP", "NDArray"]
__all__ += _creation.__all__
__all__ += _functions.__all__
_publish(__name__)
