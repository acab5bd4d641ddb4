"""The base of every array class: its memory, its context, and its place on the tape."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._arrays import backward
from mxops.gluon_compat._arrays.tape import Origin, Variable
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, to_numpy
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._graph.expression import Expression
from mxops.gluon_compat._operators import shadows
from mxops.gluon_compat._operators.table import OPERATORS

_Kind = TypeVar("_Kind", bound="Array")
_new = object.__new__


class SparseArrays:
    """What dense arrays need of sparse ones. Those are their subclasses, so `nd.sparse` fills this in."""

    call: ClassVar[Callable[..., Any]]
    cast: ClassVar[Callable[..., Any]]
    from_parts: ClassVar[Callable[..., Any]]
    zeros: ClassVar[Callable[..., Any]]


class Array(Expression):
    """A direct subclass is a kind of array, such as NDArray. Operators take inputs of one kind."""

    # _tensor: the values. It is contiguous, never requires a gradient, and may be written in place.
    # _origin: see tape.py. While it is true, _node is the same memory as a member of torch's graph. The two
    #          have separate version counters, since MXNet lets an array change before backward reads it.
    __slots__ = ("__weakref__", "_ctx", "_node", "_origin", "_tensor")
    _tensor: Tensor
    _ctx: Context
    _origin: Origin
    _node: Tensor

    _pair_column = 0
    _result_class: ClassVar[type[Any]]
    stype = "default"

    def __init_subclass__(cls, is_mixin: bool = False, **options: Any) -> None:
        """Results keep a subclass, unless it has an `__init__` whose work they would lack."""
        super().__init_subclass__(**options)
        if is_mixin:
            return
        if not hasattr(cls, "_kind"):
            cls._kind = cls._classic = cls._result_class = cls
        elif cls.__init__ is cls._kind.__init__:
            cls._result_class = cls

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
        if shape := self.shape:
            return shape[0]
        raise IndexError("an array without axes has no length")

    def asnumpy(self) -> np.ndarray:
        """A copy."""
        return to_numpy(self._tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # Without this, numpy would descend through x[0][0]..., which never ends in a number.
        if copy is False:
            raise ValueError("numpy can only be given a copy of an array")
        return np.asarray(self.asnumpy(), dtype)

    def wait_to_read(self) -> None:
        """Only a GPU has anything to wait for."""
        if (device := self._ctx._device).type == "cuda":
            torch.cuda.synchronize(device)

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule on this array's memory."""
        return torch.to_dlpack(self._tensor)

    def to_dlpack_for_write(self) -> Any:
        """A DLPack capsule on this array's memory."""
        return torch.to_dlpack(self._tensor)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def _run(self, name: str, *others: Any, out: Any = None, **attributes: Any) -> Any:
        op = OPERATORS[name]
        return self._apply(op, (self, *others), op.parse(attributes), out)

    def _dense(self) -> Tensor:
        """The values, for computing with. Only a dense array's are its own memory."""
        return self._tensor

    if TYPE_CHECKING:  # only where `stype` is not "default"

        def _parts(self) -> Any: ...
        def _set_parts(self, parts: Sequence[Tensor]) -> None: ...

    def _copy(self, ctx: Context, dtype: torch.dtype | None = None) -> Any:
        """Dense, and through which gradients flow."""
        if modes.recording and self._origin:
            node = self._node if dtype is None else shadows.cast(self._node, dtype)
            if node is self._node or node.device != ctx._device:
                node = shadows.moved(lambda tensor: tensor.to(ctx._device, copy=True), node)
            note = OPERATORS["Cast"], {"dtype": node.dtype}, [self._origin], 0
            return new_recorded(self._result_class, node, ctx, [self._origin, note])
        return new_array(self._result_class, self._tensor.to(ctx._device, dtype, copy=True), ctx)

    def detach(self) -> Any:
        """A view that is in no graph."""
        return new_array(self._result_class, self._tensor, self._ctx)

    @property
    def grad(self) -> Any:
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

    def _new_gradient(self, stype: str) -> Any:
        if stype == "default":
            return new_array(self._result_class, _untouched_zeros_like(self._tensor), self._ctx)
        return SparseArrays.zeros(stype, self.shape, self._ctx, self.dtype)

    def _mark_variable(self, grad: "Array", grad_req: str) -> None:
        if grad_req not in ("write", "add", "null"):
            raise KeyError(f"expected grad_req 'write', 'add' or 'null', got {grad_req!r}")
        self._node = self._new_leaf()
        self._origin = (
            None if grad_req == "null" else Variable(shadows.shadow_of(self._node), grad, grad_req == "add")
        )

    def _new_leaf(self) -> Tensor:
        return shadows.as_leaf(self._tensor)

    def _receive_gradient(self, gradient: Tensor | None, adds: bool) -> None:
        """On a gradient buffer. None is zeros, and a sparse COO tensor is rows."""
        if not (adds or gradient is None or gradient.is_sparse):
            self._tensor.copy_(gradient)
            return
        if not adds:
            self._tensor.zero_()
        if gradient is not None:
            if gradient.dtype is not self._tensor.dtype:  # from a shadow
                gradient = gradient.to(self._tensor.dtype)
            self._tensor.add_(gradient)

    def backward(
        self, out_grad: "Array | None" = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Writes or adds the gradient of this array, weighted by `out_grad` or by ones, to the variables."""
        backward.into_buffers([self], [out_grad], retain_graph, train_mode)

    def _view(self, view: Callable[[Tensor], Tensor]) -> Any:
        """The same elements in another shape. `view` must give a contiguous tensor."""
        if modes.recording and self._origin:
            node = shadows.moved(view, self._node)
            note = OPERATORS["Reshape"], {"shape": node.shape}, [self._origin], 0
            return new_recorded(self._result_class, node, self._ctx, [self._origin, note])
        return new_array(self._result_class, view(self._tensor), self._ctx)

    def _check_writable(self) -> None:
        if modes.recording and self._origin:
            raise MXNetError(
                "an array that is part of a recorded graph cannot be changed in place (+=, x[...] =, out=) "
                "while recording; make a new array, as in x = x + y"
            )

    def _assign(self, result: "Array") -> None:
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


def new_array(kind: type[_Kind], tensor: Tensor, ctx: Context) -> _Kind:
    """An array on the memory of a contiguous tensor that needs no gradient."""
    array = _new(kind)
    array._tensor, array._ctx, array._origin = tensor, ctx, None
    return array


def new_recorded(kind: type[_Kind], node: Tensor, ctx: Context, origin: list[Any]) -> _Kind:
    array = _new(kind)
    array._tensor, array._ctx, array._origin, array._node = node.data, ctx, origin, node
    return array
