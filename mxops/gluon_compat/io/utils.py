"""Named arrays, and rows of them."""

from typing import Any

import numpy as np
import torch

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat._core.dtypes import is_scipy_sparse
from mxops.gluon_compat.ndarray._array import NDArray, wrap

__all__: list[str] = []


def _as_array(name: str, values: Any) -> NDArray:
    if isinstance(values, NDArray):
        return values
    try:
        return nd.sparse.array(values.tocsr()) if is_scipy_sparse(values) else nd.array(values)
    except (TypeError, ValueError) as error:
        raise TypeError(f"cannot make an array of '{name}', a {type(values).__name__}: {error}") from None


def _init_data(data: Any, allow_empty: bool, default_name: str) -> list[tuple[str, NDArray]]:
    """Pairs of name and array, sorted by name, from an array, a list or a dict."""
    if data is None or hasattr(data, "shape"):
        data = [] if data is None else [data]
    if isinstance(data, list):
        names = (
            [default_name] if len(data) == 1 else [f"_{index}_{default_name}" for index in range(len(data))]
        )
        named = dict(zip(names, data, strict=True))
    elif isinstance(data, dict):
        named = data
    else:
        raise TypeError(f"expected an array, or a list or dict of arrays, got {type(data).__name__}")
    if not named and not allow_empty:
        raise AssertionError(f"expected at least one array as {default_name}")
    return [(name, _as_array(name, named[name])) for name in sorted(named)]


def _take(array: Any, axis: int, positions: np.ndarray) -> NDArray:
    """A copy. Only CSR arrays stay sparse."""
    if array.stype == "csr":
        matrix = array.asscipy()
        return nd.sparse.array(
            matrix[:, positions] if axis else matrix[positions], array.context, array.dtype
        )
    values = (array if array.stype == "default" else array.tostype("default"))._tensor
    return wrap(values.index_select(axis, torch.as_tensor(positions, device=values.device)), array.context)
