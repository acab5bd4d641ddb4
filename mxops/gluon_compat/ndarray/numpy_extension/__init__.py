"""`F.npx` for arrays."""

from mxops.gluon_compat._numpy import namespaces as _namespaces
from mxops.gluon_compat.ndarray._numpy_array import ndarray as _ndarray
from mxops.gluon_compat.ndarray.numpy_extension import image, random

__all__ = ["image", "random"]
__getattr__ = _namespaces.fill(globals(), _namespaces.operators(_ndarray, _namespaces.EXTENSION))
