"""`F.np` for arrays."""

from mxops.gluon_compat._numpy import namespaces as _namespaces
from mxops.gluon_compat.ndarray._numpy_array import BY_SHAPE as _BY_SHAPE
from mxops.gluon_compat.ndarray._numpy_array import ndarray as _ndarray
from mxops.gluon_compat.ndarray.numpy import linalg, random

__all__ = ["linalg", "random"]
__getattr__ = _namespaces.fill(globals(), _namespaces.functions(_ndarray, *_namespaces.NUMPY) | _BY_SHAPE)
