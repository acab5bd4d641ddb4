"""Random arrays."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat._graph.sampling import FUNCTIONS, Sampling
from mxops.gluon_compat.ndarray import _internal
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._namespace import fill

globals().update(Sampling(_internal, NDArray, is_symbolic=False).functions())

__all__ = [*FUNCTIONS]
__getattr__ = fill(globals(), "_random_")
_publish(__name__)
