"""numpy's interface, on MXNet's arrays: with contexts and gradients, and float32 unless told otherwise."""

from typing import Any as _Any

import numpy as _numpy

from mxops.gluon_compat._numpy import namespaces as _namespaces
from mxops.gluon_compat.ndarray._numpy_array import BY_SHAPE as _BY_SHAPE
from mxops.gluon_compat.ndarray._numpy_array import array, ndarray
from mxops.gluon_compat.numpy import _fallback, linalg, random
from mxops.gluon_compat.numpy._io import genfromtxt, set_printoptions

_AS_IN_NUMPY = "bool_ e finfo float16 float32 float64 inf int8 int32 int64 nan newaxis pi uint8"
_constants: dict[str, _Any] = {name: getattr(_numpy, name) for name in _AS_IN_NUMPY.split()}
_constants |= {"NAN": _numpy.nan, "NaN": _numpy.nan, "PINF": _numpy.inf, "NINF": -_numpy.inf}
_constants |= {"PZERO": 0.0, "NZERO": -0.0, "bool": bool}
_functions = _namespaces.functions(ndarray, *_namespaces.NUMPY) | _BY_SHAPE | _fallback.FUNCTIONS

__all__ = ["array", "genfromtxt", "linalg", "ndarray", "random", "set_printoptions"]
__getattr__ = _namespaces.fill(globals(), _constants | _functions)
