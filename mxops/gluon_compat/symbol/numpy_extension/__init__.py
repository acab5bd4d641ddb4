"""`F.npx` for symbols."""

from mxops.gluon_compat._numpy import namespaces as _namespaces
from mxops.gluon_compat.symbol._numpy_symbol import _Symbol
from mxops.gluon_compat.symbol.numpy_extension import image, random

__all__ = ["image", "random"]
__getattr__ = _namespaces.fill(globals(), _namespaces.operators(_Symbol, _namespaces.EXTENSION))
