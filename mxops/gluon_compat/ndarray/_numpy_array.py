"""The array of `mx.np`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._arrays.array import new_array
from mxops.gluon_compat._arrays.calling import call_dense
from mxops.gluon_compat._arrays.host import on_host
from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, from_numpy, to_numpy, torch_dtype
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._core.paths import PACKAGE
from mxops.gluon_compat._numpy import elementwise, linalg, namespaces
from mxops.gluon_compat._numpy.calling import in_c_order
from mxops.gluon_compat._numpy.methods import NumpyMethods
from mxops.gluon_compat.ndarray._array import NDArray

_DTYPES = {dtype: np.dtype(kind) for dtype, kind in NUMPY_TYPES.items()}


def _into_self(arithmetic: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._binary(arithmetic, other, out=self)


class ndarray(NumpyMethods, NDArray):  # type: ignore[misc]
    """An array with numpy's methods, which may have no axes or no elements."""

    __slots__ = ()
    __module__ = f"{PACKAGE}.numpy"

    @property
    def dtype(self) -> Any:
        return _DTYPES[self._tensor.dtype]

    def __len__(self) -> int:
        if shape := self._tensor.shape:
            return shape[0]
        raise TypeError("an array without axes has no length")

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self) if self._tensor.dim() else 0))

    def __hash__(self) -> int:
        raise NotImplementedError("an mx.np array has no hash")

    @staticmethod
    def _with_axes(part: Tensor) -> Tensor:
        return part

    __iand__, __ior__, __ixor__, __imatmul__ = map(_into_self, ("and", "or", "xor", "matmul"))

    # As numbers and text

    def item(self, *args: Any) -> Any:
        return self._tensor.item() if not args and self._tensor.numel() == 1 else self.asnumpy().item(*args)

    def tolist(self) -> Any:
        return self._tensor.tolist()

    def _number(self) -> Any:
        if self._tensor.numel() != 1:
            raise TypeError(f"only an array of one element is a number, but the shape is {self.shape}")
        return self._tensor.item()

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def _printed(self, show: Callable[[np.ndarray], str]) -> str:
        tensor = self._tensor
        with np.printoptions(legacy="1.21"):  # as with the versions of numpy that MXNet runs on
            return show(to_numpy(tensor.float() if tensor.dtype is torch.bfloat16 else tensor))

    def __repr__(self) -> str:
        text, dtype = self._printed(repr)[:-1], self._tensor.dtype
        if "dtype=" in text and dtype in (torch.float32, torch.bfloat16):
            text = text[: text.rindex(",")]
        if "dtype=" not in text and dtype not in (torch.float32, torch.bool):
            text += f", dtype={str(dtype).removeprefix('torch.')}"
        return f"{text})" if self._ctx.device_type == "cpu" else f"{text}, ctx={self._ctx})"

    def __str__(self) -> str:
        is_plain = self._ctx.device_type == "cpu" or not self.ndim
        return self._printed(str) + ("" if is_plain else f" @{self._ctx}")

    def __format__(self, spec: str) -> str:
        if self.ndim and spec:
            raise TypeError(f"cannot format an array of shape {self.shape} with {spec!r}")
        return str(self) if self.ndim else format(self.item(), spec)

    # Copies and views

    def _cast(self, dtype: Any, copy: bool) -> Any:
        return NDArray.astype(self, dtype, copy)

    def copy(self, order: str = "C") -> Any:
        in_c_order("copy", order)
        return self._copy(self._ctx)

    def as_in_ctx(self, ctx: Context) -> Any:
        return self.as_in_context(ctx)

    def as_nd_ndarray(self) -> NDArray:
        """On the same memory, and in the same graph."""
        return as_kind(NDArray, self)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        """A copy. It takes a tuple or separate sizes."""
        if order == "C" and shape and self._tensor.dim():
            try:  # so common that the table's parsing would show
                return self._view(lambda tensor: tensor.view(*shape).clone())
            except (RuntimeError, TypeError):
                pass
        return super().reshape(*shape, order=order)

    def reshape_view(self, *shape: Any, **kwargs: Any) -> Any:
        return NDArray.reshape(self, *shape, **kwargs)

    def broadcast_to(self, shape: Any) -> Any:
        return self._run("_npi_broadcast_to", shape=shape)

    def nonzero(self) -> tuple[Any, ...]:
        return elementwise.nonzero(self)

    def attach_grad(self, grad_req: str = "write") -> None:  # type: ignore[override]
        super().attach_grad(grad_req)

    # numpy's own functions

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            return NotImplemented
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        own = namespaces.functions(ndarray, *namespaces.NUMPY).get(ufunc.__name__)
        return own(*inputs, **kwargs) if own else on_host(ndarray, ufunc, inputs, kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        sources = {"numpy": namespaces.NUMPY, "numpy.linalg": (linalg,)}.get(func.__module__, ())
        own = (namespaces.functions(ndarray, *sources) | BY_SHAPE).get(func.__name__)
        if own is None:
            return on_host(ndarray, func, args, kwargs)
        return own(*args, **kwargs) if all(issubclass(kind, ndarray) for kind in types) else NotImplemented


def as_kind(kind: type[Any], array: Any) -> Any:
    if array.stype != "default":
        raise AssertionError(f"only a dense array has a form in mx.np, but this one is {array.stype}")
    twin = new_array(kind, array._tensor, array._ctx)
    if array._origin is not None:
        twin._node, twin._origin = array._node, array._origin
    return twin


def as_active(array: Any) -> Any:
    """An array or symbol as the kind that Gluon makes now. A sparse array stays as it is."""
    is_dense = getattr(array, "stype", "default") == "default"
    return array.as_np_ndarray() if modes.numpy_arrays and is_dense else array


def array(object: Any, dtype: Any = None, ctx: Context | None = None) -> ndarray:
    """A copy. It has the dtype of an array or of numpy's, and is otherwise float32."""
    ctx = ctx or current_context()
    if isinstance(object, ndarray):
        return object._copy(ctx, None if dtype is None else torch_dtype(dtype))
    if isinstance(object, NDArray):
        raise ValueError("np.array: to make an mx.np array of an NDArray, call its as_np_ndarray()")
    dtype = torch_dtype(getattr(object, "dtype", None) if dtype is None else dtype)
    try:
        return new_array(ndarray, from_numpy(object, dtype).to(ctx._device), ctx)
    except ValueError as error:
        raise TypeError(f"np.array: {error}") from None


def shape(a: ndarray) -> tuple[int, ...]:
    return a.shape


def broadcast_arrays(*args: ndarray) -> list[ndarray]:
    common = np.broadcast_shapes(*(item.shape for item in args))
    return [item if item.shape == common else item.broadcast_to(common) for item in args]


def meshgrid(*xi: ndarray, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[ndarray]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: expected the indexing 'xy' or 'ij', got {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [
        x.reshape([-1 if at == axis else 1 for at in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return lines if sparse else broadcast_arrays(*lines)


# What symbols cannot have, since they have no shape.
BY_SHAPE = {function.__name__: function for function in (shape, broadcast_arrays, meshgrid)}

ndarray._kind = ndarray._result_class = ndarray
ndarray._apply = classmethod(call_dense)  # type: ignore[method-assign, assignment]
NDArray.as_np_ndarray = lambda self: as_kind(ndarray, self)  # type: ignore[method-assign]
