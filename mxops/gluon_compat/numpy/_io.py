"""Text, in and out."""

from typing import Any

import numpy as np

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._numpy.calling import unsupported
from mxops.gluon_compat.ndarray._numpy_array import array, ndarray


def genfromtxt(*args: Any, ctx: Context | None = None, **kwargs: Any) -> ndarray:
    """numpy's, onto a context."""
    return array(np.genfromtxt(*args, **kwargs), ctx=ctx)


def set_printoptions(precision: int | None = None, threshold: int | None = None, **kwarg: Any) -> None:
    """Sets numpy's own."""
    unsupported("set_printoptions", **kwarg)
    np.set_printoptions(precision, threshold)
