"""The array type, and how a function on tensors is applied to arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat import _backward
from mxops.gluon_compat._dtypes import NUMPY_TYPES, to_numpy
from mxops.gluon_compat._expression import Expression, add_methods, describe
from mxops.gluon_compat._modes import modes
from mxops.gluon_compat._tape import Origin, Variable
from mxops.gluon_compat.base import MXNetError
from mxops.gluon_compat.context import Context, current_context
from mxops.gluon_compat.operators._table import INPUT_ERRORS, Attributes, Operator, failure

_new, _shares_memory = object.__new__, torch._C._is_alias_of


class NDArray(Expression):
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

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.shape)

    @property
    def dtype(self) -> Any:
        return NUMPY_TYPES[self._tensor.dtype]

    @property
    def context(self) -> Context:
        return self._ctx

    ctx = context

    def asnumpy(self) -> np.ndarray:
        return to_numpy(self._tensor)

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
            return wrap(torch.zeros_like(self._tensor), self._ctx)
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
            if _shares_memory(result, tensor):
                result = result.clone()
                break
    if origin:
        return wrap_recorded(result, ctx, origin)
    return wrap(result.data if result.requires_grad else result, ctx)


def invoke(op: Operator, inputs: Sequence[NDArray], attributes: Attributes, out: Any = None) -> Any:
    """Runs an operator with parsed attributes. The result is an array, or a list if there are several."""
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
    arguments = op.arrange(tensors, attributes) if op.optional or len(tensors) != len(op.inputs) else tensors
    try:
        result = op.function(*arguments, **attributes)
    except INPUT_ERRORS as error:
        raise failure(op.name, error) from error
    if type(result) is Tensor:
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

    def function(*args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        if len(args) == plain_count and not kwargs:
            for arg in args:
                if type(arg) is not NDArray:
                    break
            else:
                return invoke_dense(op, args, {}, out)
        inputs, given = op.split_arguments(args, kwargs, NDArray)
        if "ctx" not in op.parsers:
            given.pop("ctx", None)
        return invoke(op, [array for array in inputs if array is not None], op.parse(given), out)

    describe(function, name, op, ["out", "name"])
    return function


NDArray._kind = NDArray
NDArray._apply = staticmethod(invoke)  # type: ignore[method-assign]
add_methods(NDArray, make_function)
