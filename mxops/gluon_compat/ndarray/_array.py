"""The array type, and how a function on tensors is applied to arrays."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat import _backward
from mxops.gluon_compat._dtypes import NUMPY_TYPES, torch_dtype
from mxops.gluon_compat._expression import METHODS, add_methods, describe
from mxops.gluon_compat._modes import modes
from mxops.gluon_compat._tape import Origin, Variable
from mxops.gluon_compat.base import MXNetError
from mxops.gluon_compat.context import Context, _context_of, current_context
from mxops.gluon_compat.ndarray._export import Export
from mxops.gluon_compat.ndarray._in_place import InPlaceArithmetic
from mxops.gluon_compat.ndarray._indexing import ALL, as_value, overwrite, select, shares_memory
from mxops.gluon_compat.ndarray._reshaping import Reshaping
from mxops.gluon_compat.operators._checks import at_least_1d
from mxops.gluon_compat.operators._table import INPUT_ERRORS, Attributes, Operator, failure

_new = object.__new__


class NDArray(Export, InPlaceArithmetic, Reshaping):
    """A dense array on one context."""

    # _tensor: the values. It is contiguous, never requires a gradient, and may be written in place.
    # _origin: see _tape.py. While it is true, _node is the same memory as a member of torch's graph. The two
    #          have separate version counters, since MXNet lets an array change before backward reads it.
    __slots__ = ("__weakref__", "_ctx", "_node", "_origin", "_tensor")
    _tensor: Tensor
    _ctx: Context
    _origin: Origin
    _node: Tensor

    _pair_column = 0
    stype = "default"
    writable = True

    def __init__(self, handle: Tensor | None, writable: bool = True) -> None:
        """On the memory of another array's `handle`. Programs make arrays with `nd.array` and the like."""
        if not writable:
            raise NotImplementedError("NDArray with writable=False")
        self._origin = None
        if handle is None:  # pickle sets the state next
            return
        if not isinstance(handle, Tensor):
            raise TypeError(f"expected a handle, got {type(handle).__name__}; make arrays with nd.array")
        self._tensor, self._ctx = handle.data.contiguous(), _context_of(handle.device)

    @property
    def handle(self) -> Tensor:
        """The torch tensor that holds the values."""
        return self._tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return NUMPY_TYPES[self._tensor.dtype]

    @property
    def context(self) -> Context:
        return self._ctx

    ctx = context

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["NDArray"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> "NDArray":
        """As in numpy, but a view only where the result is contiguous, and never without axes."""
        tensor = self._tensor
        if not (modes.recording and self._origin) and tensor.dim():
            if type(key) is int:
                part = tensor[key]
                return wrap(part if part.dim() else at_least_1d(part), self._ctx)
            if type(key) is slice and key.step is None and key != ALL:
                return wrap(tensor[slice(*key.indices(tensor.shape[0]))], self._ctx)
        if (type(key) is slice and key == ALL) or (type(key) is tuple and not key):
            return self
        selection = select(tensor, key)
        origin = []
        if modes.recording:
            items = (self, *key) if isinstance(key, tuple) else (self, key)
            origin = [item._origin for item in items if isinstance(item, NDArray) and item._origin]
        if not origin:
            return wrap(at_least_1d(selection.read(tensor)).contiguous(), self._ctx)
        part = selection.read(self._node if self._origin else tensor.data)
        return wrap_recorded(at_least_1d(part).contiguous(), self._ctx, origin)

    def __setitem__(self, key: Any, value: Any) -> None:
        tensor, whole = self._tensor, type(key) is slice and key == ALL
        if not (whole and isinstance(value, np.ndarray)):  # MXNet's recording does not see that copy
            self._check_writable()
        if not isinstance(value, NDArray):
            value = as_value(value, tensor)
        elif modes.recording and value._origin:
            node = tensor.clone()
            select(node, key).write(node, value._node.to(tensor))
            self._assign(wrap_recorded(node, self._ctx, [value._origin]))
            return
        else:
            value = value._tensor.to(tensor)
        if whole or type(key) is int:
            overwrite(tensor if whole else tensor[key], value)
        else:
            select(tensor, key).write(tensor, value)

    def _copy(self, ctx: Context, dtype: torch.dtype | None = None) -> "NDArray":
        """Dense, and through which gradients flow."""
        if modes.recording and self._origin:
            return wrap_recorded(self._node.to(ctx._device, dtype, copy=True), ctx, [self._origin])
        return wrap(self._tensor.to(ctx._device, dtype, copy=True), ctx)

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
        dtype = torch_dtype(dtype)
        return self._copy(self._ctx, dtype) if copy or dtype is not self._tensor.dtype else self

    def tostype(self, stype: str) -> "NDArray":
        """A copy with the storage type 'default', 'csr' or 'row_sparse'."""
        if stype == self.stype == "default":
            return self.copy()
        if stype == "csr" and self.ndim != 2:
            raise ValueError(f"tostype: a csr array has two axes, but the shape is {self.shape}")
        from mxops.gluon_compat.ndarray.sparse import cast_storage  # sparse arrays are subclasses

        return cast_storage(self, stype)

    def detach(self) -> "NDArray":
        """A view that is in no graph."""
        return wrap(self._tensor, self._ctx)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        from mxops.gluon_compat.ndarray._files import to_bytes  # it builds on this module

        return {"handle": to_bytes(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from mxops.gluon_compat.ndarray._files import from_bytes

        loaded = from_bytes(state["handle"])
        if loaded.stype != self.stype:
            raise MXNetError(f"cannot unpickle a {loaded.stype} array as a {type(self).__name__}")
        self._tensor, self._ctx, self._origin = loaded._tensor, loaded._ctx, None

    @property
    def grad(self) -> "NDArray | None":
        return self._origin.grad if type(self._origin) is Variable else None

    @property
    def _fresh_grad(self) -> bool:
        return type(self._origin) is Variable and self._origin.fresh

    @_fresh_grad.setter
    def _fresh_grad(self, fresh: bool) -> None:
        if type(self._origin) is Variable:
            self._origin.fresh = bool(fresh)

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Makes this array a variable, with a gradient of zeros. It leaves any graph that it was in."""
        self._mark_variable(self._new_gradient(stype or self.stype), grad_req)

    def _new_gradient(self, stype: str) -> "NDArray":
        if stype == "default":
            return wrap(_untouched_zeros_like(self._tensor), self._ctx)
        from mxops.gluon_compat.ndarray.sparse import zeros  # sparse arrays are subclasses

        return zeros(stype, self.shape, self._ctx, self.dtype)

    def _mark_variable(self, grad: "NDArray", grad_req: str) -> None:
        if grad_req not in ("write", "add", "null"):
            raise KeyError(f"expected grad_req 'write', 'add' or 'null', got {grad_req!r}")
        self._node = self._new_leaf()
        self._origin = None if grad_req == "null" else Variable(self._node, grad, grad_req == "add")

    def _new_leaf(self) -> Tensor:
        return self._tensor.data.requires_grad_(self._tensor.is_floating_point())

    def _receive_gradient(self, gradient: Tensor | None, adds: bool) -> None:
        """On a gradient buffer. None is zeros, and a sparse COO tensor is rows."""
        if not adds and (gradient is None or gradient.is_sparse):
            self._tensor.zero_()
        if gradient is not None:
            (self._tensor.add_ if adds or gradient.is_sparse else self._tensor.copy_)(gradient)

    def backward(
        self, out_grad: "NDArray | None" = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Writes or adds the gradient of this array, weighted by `out_grad` or by ones, to the variables."""
        _backward.into_buffers([self], [out_grad], retain_graph, train_mode)

    def _view(self, view: Callable[[Tensor], Tensor]) -> "NDArray":
        """An array on part or all of the same memory. `view` must give a contiguous view."""
        if modes.recording and self._origin:
            return wrap_recorded(view(self._node), self._ctx, [self._origin])
        return wrap(view(self._tensor), self._ctx)

    def _check_writable(self) -> None:
        if modes.recording and self._origin:
            raise MXNetError(
                "an array that is part of a recorded graph cannot be changed in place (+=, x[...] =, out=) "
                "while recording; make a new array, as in x = x + y"
            )

    def _assign(self, result: "NDArray") -> None:
        """Makes this array the `out=` of an operator."""
        if result.shape != self.shape or result.dtype != self.dtype:
            raise MXNetError(
                f"expected out of shape {result.shape} and dtype {np.dtype(result.dtype)}, "
                f"got {self.shape} and {np.dtype(self.dtype)}"
            )
        self._tensor.copy_(result._tensor)
        if result._origin:
            self._node, self._origin = result._node, result._origin


def _untouched_zeros_like(tensor: Tensor) -> Tensor:
    """Large ones take no memory until they are written, which a model that only predicts never does."""
    if not tensor.is_cpu or tensor.nbytes < 1 << 20:
        return torch.zeros_like(tensor)
    block = np.zeros(tensor.nbytes + 64, np.uint8)
    aligned = block[-block.ctypes.data % 64 :][: tensor.nbytes]
    return torch.from_numpy(aligned).view(tensor.dtype).view(tensor.shape)


def wrap(tensor: Tensor, ctx: Context) -> NDArray:
    """An array on the memory of a contiguous tensor that needs no gradient."""
    array = _new(NDArray)
    array._tensor, array._ctx, array._origin = tensor, ctx, None
    return array


def wrap_recorded(node: Tensor, ctx: Context, origin: list[Any]) -> NDArray:
    array = _new(NDArray)
    array._tensor, array._ctx, array._origin, array._node = node.data, ctx, origin, node
    return array


def unwrap(arrays: Sequence[NDArray]) -> tuple[list[Tensor], list[Any]]:
    """The tensors to compute with, and the origin of what is computed from them, which may be empty."""
    if modes.recording and (origin := [array._origin for array in arrays if array._origin]):
        return [array._node if array._origin else array._tensor.data for array in arrays], origin
    return [array._tensor for array in arrays], []


def wrap_result(result: Tensor, inputs: Sequence[Tensor], ctx: Context, origin: list[Any]) -> NDArray:
    """As an array with memory of its own, which MXNet's results always have."""
    if not result.is_contiguous():
        result = result.contiguous()
    else:
        for tensor in inputs:
            if shares_memory(result, tensor):
                result = result.clone()
                break
    if origin:
        return wrap_recorded(result, ctx, origin)
    return wrap(result.data if result.requires_grad else result, ctx)


def invoke(op: Operator, inputs: Sequence[NDArray], attributes: Attributes, out: Any = None) -> Any:
    """Runs an operator with parsed attributes. The result is an array, or a list if there are several."""
    if attributes and ("stype" in attributes or attributes.get("forward_stype")):
        from mxops.gluon_compat.ndarray.sparse._dispatch import dispatch  # sparse arrays are subclasses

        return dispatch(op, inputs, attributes, out)
    for array in inputs:
        if array.stype != "default":
            return array._invoke_sparse(op, inputs, attributes, out)
    return invoke_dense(op, inputs, attributes, out)


def invoke_dense(op: Operator, inputs: Sequence[NDArray], attributes: Attributes, out: Any = None) -> Any:
    tensors, origin = unwrap(inputs)
    if out is not None:
        outs = out if isinstance(out, list | tuple) else [out]
        for array in outs:
            array._check_writable()
        if origin:  # backward needs the values that are about to be overwritten
            written = {id(array) for array in outs}
            tensors = [t.clone() if id(a) in written else t for a, t in zip(inputs, tensors, strict=True)]
    ctx = inputs[0]._ctx if inputs else attributes.get("ctx") or (outs[0]._ctx if out is not None else None)
    if ctx is None:
        ctx = current_context()
    if not inputs and "ctx" in op.parsers:
        attributes = attributes | {"ctx": ctx}
        if out is not None:
            like = {"shape": outs[0].shape, "dtype": outs[0]._tensor.dtype}
            attributes |= {key: like[key] for key in like if key in op.parsers and not attributes.get(key)}
    arguments = op.arrange(tensors, attributes) if op.optional or len(tensors) != len(op.inputs) else tensors
    try:
        result = op.function(*arguments, **attributes)
    except INPUT_ERRORS as error:
        raise failure(op.name, error) from error
    if isinstance(result, Tensor):
        arrays = [wrap_result(result, tensors, ctx, origin)]
    else:
        arrays = [wrap_result(tensor, tensors, ctx, origin.copy()) for tensor in result]
    if out is None:
        return arrays[0] if len(arrays) == 1 else arrays
    if len(outs) != len(arrays):
        raise MXNetError(f"{op.name}: expected {len(arrays)} arrays as out, got {len(outs)}")
    for target, array in zip(outs, arrays, strict=True):
        target._assign(array)
    return out


def make_function(name: str, op: Operator) -> Callable[..., Any]:
    """The operator as a function on arrays, with MXNet's arguments."""
    plain_count = -1 if op.variadic or op.required else len(op.inputs)
    out_position = len(op.inputs) + len(op.attribute_names)

    def function(*args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        if len(args) == plain_count and not kwargs:
            for arg in args:
                if type(arg) is not NDArray:
                    break
            else:
                return invoke_dense(op, args, {}, out)
        if len(args) == out_position + 1 and not op.variadic:
            args, out = args[:-1], args[-1]
        inputs, given = op.split_arguments(args, kwargs, NDArray)
        if "ctx" not in op.parsers:
            given.pop("ctx", None)
        return invoke(op, [array for array in inputs if array is not None], op.parse(given), out)

    describe(function, name, op, ["out", "name"])
    return function


NDArray.__module__ = "mxops.gluon_compat.ndarray.ndarray"  # the name in pickles
NDArray._kind = NDArray
NDArray._apply = staticmethod(invoke)  # type: ignore[method-assign]
for _name in vars(Reshaping).keys() & METHODS:  # so that add_methods leaves them
    setattr(NDArray, _name, vars(Reshaping)[_name])
add_methods(NDArray, make_function)
