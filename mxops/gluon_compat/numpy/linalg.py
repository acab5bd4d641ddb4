"""Linear algebra."""

from mxops.gluon_compat._numpy import linalg as _linalg
from mxops.gluon_compat._numpy import namespaces as _namespaces
from mxops.gluon_compat.ndarray._numpy_array import ndarray as _ndarray
from mxops.gluon_compat.numpy import _fallback

__getattr__ = _namespaces.fill(globals(), _namespaces.functions(_ndarray, _linalg) | _fallback.LINALG)
