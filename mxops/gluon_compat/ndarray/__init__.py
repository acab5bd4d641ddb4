"""Arrays, and the operators on them."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.ndarray import (
    _internal,
    contrib,
    image,
    linalg,
    ndarray,
    numpy,
    numpy_extension,
    op,
    random,
    sparse,
    utils,
)
from mxops.gluon_compat.ndarray._cached_op import CachedOp
from mxops.gluon_compat.ndarray._namespace import fill
from mxops.gluon_compat.ndarray.ndarray import *  # noqa: F403
from mxops.gluon_compat.ndarray.utils import *  # noqa: F403
from mxops.gluon_compat.ndarray.utils import zeros  # noqa: F401 (the one that takes stype)

np, npx = numpy, numpy_extension

__all__ = ["CachedOp", "_internal", "contrib", "image", "linalg", "op", "random", "sparse"]
__all__ += ndarray.__all__
__all__ += utils.__all__
__getattr__ = fill(globals(), "")
_publish(__name__)
