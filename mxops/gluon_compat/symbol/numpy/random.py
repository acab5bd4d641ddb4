"""`F.np.random` for symbols."""

from mxops.gluon_compat._numpy import namespaces as _namespaces
from mxops.gluon_compat._numpy import random as _random
from mxops.gluon_compat.symbol._numpy_symbol import _Symbol

__getattr__ = _namespaces.fill(globals(), _namespaces.functions(_Symbol, _random))
