"""`F.npx.image` for symbols."""

from mxops.gluon_compat._numpy import namespaces as _namespaces
from mxops.gluon_compat.symbol._numpy_symbol import _Symbol

__getattr__ = _namespaces.fill(globals(), _namespaces.operators(_Symbol, _namespaces.IMAGE))
