"""Parameters, and dictionaries of them."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.gluon.parameter._dict import ParameterDict, _Unshared
from mxops.gluon_compat.gluon.parameter._parameter import Constant, DeferredInitializationError, Parameter
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, NDArray)
_publish(__name__, _Unshared)
