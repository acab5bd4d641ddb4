"""Arrays, and the operators on them."""

from mxops.gluon_compat.ndarray import _internal, contrib, image, linalg, op, random
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._creation import array
from mxops.gluon_compat.ndarray._namespace import fill

__all__ = ["NDArray", "_internal", "array", "contrib", "image", "linalg", "op", "random"]
__getattr__ = fill(globals(), "")
