"""`F.np` for symbols."""

from mxops.gluon_compat._numpy import namespaces as _namespaces
from mxops.gluon_compat.symbol._numpy_symbol import _Symbol
from mxops.gluon_compat.symbol.numpy import linalg, random

__all__ = ["linalg", "random"]
__getattr__ = _namespaces.fill(globals(), _namespaces.functions(_Symbol, *_namespaces.NUMPY))
