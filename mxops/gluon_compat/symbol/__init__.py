"""Symbols: graphs of the same operators that `nd` runs at once."""

from mxops.gluon_compat.symbol import (
    _creation,
    _internal,
    contrib,
    image,
    linalg,
    numpy,
    numpy_extension,
    op,
    random,
    sparse,
    symbol,
)
from mxops.gluon_compat.symbol._creation import *  # noqa: F403
from mxops.gluon_compat.symbol._namespace import fill
from mxops.gluon_compat.symbol._symbol import Symbol

np, npx = numpy, numpy_extension

__all__ = ["Symbol", "_internal", "contrib", "image", "linalg", "op", "random", "sparse", "symbol"]
__all__ += _creation.__all__
__getattr__ = fill(globals(), "")
