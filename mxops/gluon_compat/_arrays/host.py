"""Runs a function of numpy's on copies of arrays, for what MXNet leaves to numpy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat._arrays.array import Array, new_array
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.dtypes import from_numpy, torch_dtype
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._core.nesting import leaves_of, mapped


def on_host(
    kind: type[Array], function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """If any argument is an array, numpy's arrays in the result become arrays on its context."""
    arrays = [leaf for leaf in leaves_of([args, list(kwargs.values())]) if isinstance(leaf, Array)]
    if not arrays:
        return function(*args, **kwargs)
    if modes.recording:
        raise ValueError(
            f"{function.__name__} is left to numpy, as in MXNet, and so has no gradient; "
            "call it outside autograd.record(), or inside autograd.pause()"
        )
    ctx: Context = arrays[0]._ctx

    def copied(item: Any) -> Any:
        return item.asnumpy() if isinstance(item, Array) else item

    def returned(item: Any) -> Any:
        if not isinstance(item, np.ndarray):
            return item
        return new_array(kind, from_numpy(item, torch_dtype(item.dtype)).to(ctx._device), ctx)

    result = mapped(returned, function(*mapped(copied, args), **mapped(copied, kwargs)))
    if isinstance(out := kwargs.get("out"), Array):
        out._assign(result)
        return out
    return result
