"""MXNet's classic array."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from mxops.gluon_compat._arrays.array import SparseArrays, new_array, new_recorded
from mxops.gluon_compat._arrays.calling import call, call_dense, function_on, new_result
from mxops.gluon_compat._arrays.in_place import InPlaceArithmetic
from mxops.gluon_compat._arrays.indexing import ALL, as_value, overwrite, select
from mxops.gluon_compat._arrays.records import from_bytes, to_bytes
from mxops.gluon_compat._core.context import Context, context_of
from mxops.gluon_compat._core.dtypes import torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._graph.expression import METHODS, add_methods
from mxops.gluon_compat._operators import shadows
from mxops.gluon_compat._operators.checks import at_least_1d
from mxops.gluon_compat.ndarray._reading import Reading
from mxops.gluon_compat.ndarray._reshaping import Reshaping


class NDArray(Reading, InPlaceArithmetic, Reshaping):
    """A dense array on one context."""

    __slots__ = ()
    writable = True
    _with_axes = staticmethod(at_least_1d)

    def __init__(self, handle: Tensor | None, writable: bool = True) -> None:
        """On the memory of another array's `handle`. Programs make arrays with `nd.array` and the like."""
        if not writable:
            raise NotImplementedError("NDArray with writable=False")
        self._origin = None
        if handle is None:  # pickle sets the state next
            return
        if not isinstance(handle, Tensor):
            raise TypeError(f"expected a handle, got {type(handle).__name__}; make arrays with nd.array")
        self._tensor, self._ctx = handle.data.contiguous(), context_of(handle.device)

    def __iter__(self) -> Iterator["NDArray"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> "NDArray":
        """As in numpy, but a view only where the result is contiguous, and never without axes."""
        tensor = self._tensor
        if not (modes.recording and self._origin) and tensor.dim():
            if type(key) is int:
                part = tensor[key]
                return new_array(self._result_class, part if part.dim() else self._with_axes(part), self._ctx)
            if type(key) is slice and key.step is None and key != ALL:
                return new_array(self._result_class, tensor[slice(*key.indices(tensor.shape[0]))], self._ctx)
        if (type(key) is slice and key == ALL) or (type(key) is tuple and not key):
            return self
        selection = select(tensor, key, self._is_numpy)
        origin = []
        if modes.recording:
            items = (self, *key) if isinstance(key, tuple) else (self, key)
            origin = [item._origin for item in items if isinstance(item, NDArray) and item._origin]
        if not origin:
            return new_array(
                self._result_class, self._with_axes(selection.read(tensor)).contiguous(), self._ctx
            )
        part = shadows.moved(
            lambda whole: self._with_axes(selection.read(whole)).contiguous(),
            self._node if self._origin else tensor.data,
        )
        if not selection.gather and not selection.backwards:
            note: Any = selection.basic, {"shape": part.shape}, origin[:1], 0
            origin.append(note)
        return new_recorded(self._result_class, part, self._ctx, origin)

    def __setitem__(self, key: Any, value: Any) -> None:
        tensor, whole = self._tensor, type(key) is slice and key == ALL
        if not (whole and isinstance(value, np.ndarray)):  # MXNet's recording does not see that copy
            self._check_writable()
        if not isinstance(value, NDArray):
            value = as_value(value, tensor)
        elif modes.recording and value._origin:
            node = tensor.clone()
            select(node, key, self._is_numpy).write(node, value._node.to(tensor))
            self._assign(new_recorded(self._result_class, node, self._ctx, [value._origin]))
            return
        else:
            value = value._tensor.to(tensor)
        if whole or type(key) is int:
            overwrite(tensor if whole else tensor[key], value)
        else:
            select(tensor, key, self._is_numpy).write(tensor, value)

    def copy(self) -> "NDArray":
        return self.copyto(self._ctx)

    def copyto(self, other: "NDArray | Context") -> Any:
        """Into an array of the same shape, in that array's dtype, or into a new array on a context."""
        if isinstance(other, Context):
            return self._copy(other)
        if not isinstance(other, NDArray):
            raise TypeError(f"copyto: expected an NDArray or a Context, got {type(other).__name__}")
        if other is self:
            warnings.warn("copyto: the array is copied onto itself", RuntimeWarning, stacklevel=2)
            return False
        if other.shape != self.shape:
            raise MXNetError(f"copyto: expected a target of shape {self.shape}, got {other.shape}")
        if other.stype == "default":
            other[:] = self
        else:
            other._assign(self._copy(other._ctx, torch_dtype(other.dtype)))
        return other

    def as_in_context(self, context: Context) -> "NDArray":
        """The array itself if it is there already, and otherwise a copy."""
        return self if context is self._ctx or context == self._ctx else self.copyto(context)

    def astype(self, dtype: Any, copy: bool = True) -> "NDArray":
        dtype = torch_dtype(dtype.dtype if isinstance(dtype, NDArray) else dtype)
        return self._copy(self._ctx, dtype) if copy or dtype is not self._tensor.dtype else self

    def tostype(self, stype: str) -> "NDArray":
        """A copy with the storage type 'default', 'csr' or 'row_sparse'."""
        if stype == self.stype == "default":
            return self.copy()
        if stype == "csr" and self.ndim != 2:
            raise ValueError(f"tostype: a csr array has two axes, but the shape is {self.shape}")
        return SparseArrays.cast(self, stype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {"handle": to_bytes(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        loaded = from_bytes(NDArray, state["handle"])
        if loaded.stype != self.stype:
            raise MXNetError(f"cannot unpickle a {loaded.stype} array as a {type(self).__name__}")
        self._tensor, self._ctx, self._origin = loaded._tensor, loaded._ctx, None


wrap, wrap_recorded = partial(new_array, NDArray), partial(new_recorded, NDArray)
wrap_result, make_function = partial(new_result, NDArray), partial(function_on, NDArray)
invoke, invoke_dense = partial(call, NDArray), partial(call_dense, NDArray)

for _name in vars(Reshaping).keys() & METHODS:  # so that add_methods leaves them
    setattr(NDArray, _name, vars(Reshaping)[_name])
add_methods(NDArray, make_function)
