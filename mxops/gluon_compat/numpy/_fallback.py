"""The functions that MXNet leaves to numpy. They work on copies, and have no gradient."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from mxops.gluon_compat._arrays.host import on_host
from mxops.gluon_compat.ndarray._numpy_array import ndarray

_NAMES = """
    allclose apply_along_axis apply_over_axes argpartition argwhere array_equal array_equiv choose compress
    corrcoef correlate count_nonzero cov digitize divmod extract flatnonzero float_power frexp heaviside
    histogram2d histogram_bin_edges histogramdd i0 interp intersect1d isclose isin ix_ lexsort min_scalar_type
    modf nanargmax nanargmin nancumprod nancumsum nanmax nanmedian nanmin nanpercentile nanprod nanquantile
    ndim packbits partition piecewise poly polyadd polydiv polyfit polyint polymul polysub positive
    promote_types ptp real result_type rollaxis roots searchsorted select setdiff1d setxor1d signbit size
    spacing take_along_axis tril_indices_from trim_zeros triu_indices_from union1d unpackbits unwrap vander
"""
# Gone from numpy 2.
_RETIRED: dict[str, Callable[..., Any]] = {
    "alltrue": np.all,
    "in1d": lambda ar1, ar2, *args, **kwargs: np.isin(ar1, ar2, *args, **kwargs).ravel(),
    "msort": lambda a: np.sort(a, axis=0),
    "trapz": getattr(np, "trapezoid" if hasattr(np, "trapezoid") else "trapz"),
}


def _left_to_numpy(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return on_host(ndarray, function, args, kwargs)

    call.__name__ = call.__qualname__ = name
    return call


def _financial(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"mxnet.np.{name} left numpy in 1.20; the package numpy-financial has it")

    return refuse


FUNCTIONS = {name: _left_to_numpy(name, getattr(np, name)) for name in _NAMES.split()}
FUNCTIONS |= {name: _left_to_numpy(name, function) for name, function in _RETIRED.items()}
FUNCTIONS |= {name: _financial(name) for name in ("mirr", "npv", "ppmt", "pv", "rate")}
LINALG = {
    name: _left_to_numpy(name, getattr(np.linalg, name))
    for name in ("cond", "lstsq", "matrix_power", "matrix_rank", "multi_dot", "qr")
}
