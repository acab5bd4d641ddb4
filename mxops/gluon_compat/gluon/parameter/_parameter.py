"""One weight of a model, with its copy and its gradient on each context."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mxops.gluon_compat import autograd, initializer, ndarray, symbol
from mxops.gluon_compat._core.context import Context, cpu, current_context
from mxops.gluon_compat._core.dtypes import STORAGE_TYPES, dtype_name, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat.gluon.utils import shape_is_known
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray._numpy_array import as_active

Contexts = Context | Sequence[Context] | None
DEFAULT_INIT = initializer.Uniform()


class DeferredInitializationError(MXNetError):
    """The parameter has no values yet, since its shape waits for the first input."""


def _context_list(ctx: Contexts) -> list[Context]:
    if ctx is None:
        return [current_context()]
    return [ctx] if isinstance(ctx, Context) else list(ctx)


def _place(ctx: Context) -> int:
    """The same number for a context in ordinary, pinned and shared host memory."""
    return ~ctx.device_id if ctx.device_typeid == 2 else ctx.device_id


def merge_shapes(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    """Each fills the other's unknown sizes. None if they disagree."""
    unknown = (0, -1)
    if len(first) != len(second):
        return None
    pairs = list(zip(first, second, strict=True))
    if any(a != b and a not in unknown and b not in unknown for a, b in pairs):
        return None
    return tuple(b if a in unknown else a for a, b in pairs)


class Parameter:
    """A size of 0 in `shape` is unknown. With `allow_deferred_init`, the first forward pass settles it."""

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: int | Sequence[int] | None = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        if stype not in STORAGE_TYPES or grad_stype not in STORAGE_TYPES:
            raise AssertionError(
                f"Parameter '{name}': expected storage types among {STORAGE_TYPES}, "
                f"got stype={stype!r} and grad_stype={grad_stype!r}"
            )
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._shape: Any = (shape,) if isinstance(shape, int) else shape
        self._dtype, self._stype, self._grad_stype = dtype, stype, grad_stype
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        # Lists with an entry for each context, or None before there are values.
        self._data: Any = None
        self._grad: Any = None
        self._ctx_list: Any = None
        self._ctx_map: dict[int, int] = {}  # from _place to the index in those lists
        # While the shape is awaited: the initializer, the contexts, the model's initializer, any values.
        self._deferred_init: tuple[Any, ...] = ()
        self._var: Any = None
        self._trainer: Any = None
        self._grad_req = "null"
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"Parameter {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trainer": None, "_var": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _trainer=None, _var=None)
        if not isinstance(self._ctx_map, dict):  # MXNet pickled it
            self._ctx_map = {_place(ctx): index for index, ctx in enumerate(self._ctx_list or ())}
        if self._grad is not None:  # copies of arrays are not variables
            autograd.mark_variables(self._data, self._grad, self._grad_req)

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        if req not in ("write", "add", "null"):
            raise AssertionError(f"expected grad_req 'write', 'add' or 'null', got {req!r}")
        req = req if self._differentiable else "null"
        if req != self._grad_req:
            self._grad_req = req
            if self._data is not None:
                self._init_grad()

    @property
    def dtype(self) -> Any:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        if modes.numpy_shapes and self._shape and self._data is None:  # layers give 0 for "unknown"
            return tuple(size or -1 for size in self._shape)
        return self._shape

    @shape.setter
    def shape(self, new_shape: Sequence[int]) -> None:
        self._shape = new_shape if self._shape is None else self._fitted_shape(new_shape)

    def _fitted_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        own = self._shape if self._data is None else self._data[0].shape
        merged = merge_shapes(own, shape) if own else tuple(shape)
        if merged is None:
            raise AssertionError(f"Parameter '{self.name}' has the shape {own}, which does not fit {shape}")
        return merged

    # Reading

    def _missing(self) -> Exception:
        if self._deferred_init:
            return DeferredInitializationError(
                f"Parameter '{self.name}' has not been initialized yet: its shape {self.shape} waits for the "
                "first forward pass. Run one, or give the layer its in_units or in_channels."
            )
        return RuntimeError(
            f"Parameter '{self.name}' has not been initialized. Call initialize() on the block or on its "
            "collect_params(); its params alone leave out those of its children."
        )

    def _check_and_get(self, arr_list: Any, ctx: Any) -> Any:
        """The entry for a context, or all of them if `ctx` is the type `list`."""
        if arr_list is None:
            raise self._missing()
        if ctx is list:
            return arr_list
        if ctx is None and len(arr_list) == 1:
            return arr_list[0]
        ctx = ctx or current_context()
        if (index := self._ctx_map.get(_place(ctx))) is None:
            raise RuntimeError(
                f"Parameter '{self.name}' was not initialized on context {ctx}, only on {self._ctx_list}"
            )
        return arr_list[index]

    def _require_stype(self, stype: str, otherwise: str) -> None:
        if self._stype != stype:
            raise RuntimeError(f"Parameter '{self.name}' has the storage type {self._stype}; use {otherwise}")

    def data(self, ctx: Context | None = None) -> NDArray:
        """The values on a context: the array itself, not a copy."""
        arrays: list[NDArray] = self._data
        if arrays and self._stype == "default":
            first = arrays[0]
            if first._ctx is ctx or (ctx is None and len(arrays) == 1):
                return first
            if ctx is not None and ctx.device_typeid != 2 and ctx.device_id in self._ctx_map:
                return arrays[self._ctx_map[ctx.device_id]]
        self._require_stype("default", "row_sparse_data()")
        return self._check_and_get(arrays, ctx)

    def list_data(self) -> list[NDArray]:
        if self._data is None or self._stype != "default":
            self._require_stype("default", "list_row_sparse_data()")
            raise self._missing()
        return self._data

    def _gradients(self) -> Any:
        if self._grad is None and self._data is not None:
            raise RuntimeError(f"Parameter '{self.name}' has no gradient, since its grad_req is 'null'")
        return self._grad

    def grad(self, ctx: Context | None = None) -> NDArray:
        return self._check_and_get(self._gradients(), ctx)

    def list_grad(self) -> list[NDArray]:
        return self._grad or self._check_and_get(self._gradients(), list)

    def list_ctx(self) -> list[Context]:
        if self._data is None and not self._deferred_init:
            raise self._missing()
        return self._deferred_init[1] if self._data is None else self._ctx_list

    def row_sparse_data(self, row_id: NDArray) -> NDArray:
        """A row-sparse parameter on the context of `row_id`, with at least those rows up to date."""
        self._require_stype("row_sparse", "data()")
        return self._get_row_sparse(self._data, row_id.context, row_id)

    def list_row_sparse_data(self, row_id: NDArray) -> list[NDArray]:
        self._require_stype("row_sparse", "list_data()")
        return self._get_row_sparse(self._data, list, row_id)

    def _get_row_sparse(self, arr_list: Any, ctx: Any, row_id: NDArray) -> Any:
        if not isinstance(row_id, NDArray):
            raise TypeError(f"expected an NDArray as row_id, got {type(row_id).__name__}")
        if self._trainer is None:
            raise RuntimeError(f"create a Trainer for Parameter '{self.name}' before asking for its rows")
        arrays = self._check_and_get(arr_list, ctx)
        with autograd.pause():
            self._trainer._row_sparse_pull(self, arrays, row_id)
        return arrays

    def _reduce(self) -> NDArray:
        """A copy on the CPU: the mean over the contexts."""
        first, *others = self._check_and_get(self._data, list)
        with autograd.pause():
            whole = first.copyto(cpu())
            if self._stype == "row_sparse" and self._trainer:
                rows = wrap(torch.arange(first.shape[0]), cpu())
                self._trainer._row_sparse_pull(self, whole, rows, full_idx=True)
            elif self._stype == "default" and others and whole._tensor.is_floating_point():
                # By differences, so that equal copies give exactly their value.
                copies = torch.stack([array._tensor.cpu() for array in others])
                differences = torch.where(copies == whole._tensor, 0, copies - whole._tensor)
                whole._tensor.add_(differences.sum(0) / len(self._data))
        return whole

    def var(self) -> Any:
        """The symbol that stands for this parameter in graphs."""
        if self._var is None:
            init = self.init
            holds_array = isinstance(init, initializer.Constant) and not np.isscalar(init.value)
            has_short_text = isinstance(init, str | initializer.Initializer) and not holds_array
            self._var = symbol.var(
                self.name,
                shape=self.shape,
                dtype=self.dtype,
                lr_mult=self.lr_mult,
                wd_mult=self.wd_mult,
                init=init if has_short_text else None,
                stype=self._stype,
            )
        return as_active(self._var)

    # The trainer

    def _set_trainer(self, trainer: Any) -> None:
        if self._stype != "default" and trainer and self._trainer not in (None, trainer):
            raise RuntimeError(f"the {self._stype} Parameter '{self.name}' already belongs to a Trainer")
        self._trainer = trainer

    def _outdate_kvstore(self, dtype_changed: bool = False) -> None:
        """A store has buffers of the old dtype, and the old weights too if it runs the optimizer."""
        trainer = self._trainer
        if trainer is None or trainer._kvstore is None or self in trainer._params_to_init:
            return
        if dtype_changed or trainer._update_on_kvstore:
            trainer._reset_kvstore()
        else:
            trainer._note_new_weights()

    # Writing

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        default_init: Any = DEFAULT_INIT,
        force_reinit: bool = False,
    ) -> None:
        """By the first that is there of `init`, the parameter's own initializer and `default_init`."""
        if self._data is not None and not force_reinit:
            warnings.warn(
                f"Parameter '{self.name}' is already initialized and stays as it is; "
                "pass force_reinit=True to start it afresh",
                stacklevel=2,
            )
            return
        known = shape_is_known(self.shape)
        if not known and not self._allow_deferred_init:
            raise ValueError(
                f"cannot initialize Parameter '{self.name}': its shape {self.shape} is not known"
            )
        chosen = next((choice for choice in (init, self.init) if choice is not None), default_init)
        self._data = self._grad = None
        self._deferred_init = (chosen, _context_list(ctx), default_init, None)
        if known:
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if not self._deferred_init:
            return
        init, contexts, default_init, values = self._deferred_init
        if not shape_is_known(self.shape):
            raise AssertionError(
                f"cannot initialize Parameter '{self.name}': its shape {self.shape} is still not known; "
                "give the layer its in_units or in_channels"
            )
        with autograd.pause():
            if values is None:
                values = as_active(wrap(torch.zeros(tuple(self.shape), dtype=torch_dtype(self.dtype)), cpu()))
                self._fill(values, init, default_init)
            self._init_impl(values, contexts)

    def _fill(self, values: NDArray, init: Any, default_init: Any) -> None:
        by_name = initializer.Load | initializer.Mixed
        if isinstance(init, by_name):
            init(initializer.InitDesc(self.name), values)
        else:
            caller = init if isinstance(default_init, by_name) else default_init
            initializer.create(caller)(initializer.InitDesc(self.name, {"__init__": init}), values)

    def _init_impl(self, data: Any, ctx_list: Sequence[Context], keeps: bool = False) -> None:
        """Makes new arrays, as copies of `data`. With `keeps`, one of them may be `data` itself."""
        with autograd.pause():
            if not isinstance(data, NDArray):
                data = ndarray.array(data, dtype=self.dtype)
            data = data.astype(self.dtype, copy=False)
            if data.stype != self._stype:
                data = data.as_nd_ndarray().tostype(self._stype)
            data = as_active(data)
            self._data = [data.as_in_context(ctx) if keeps else data.copyto(ctx) for ctx in ctx_list]
        self._ctx_list = list(ctx_list)
        self._ctx_map = {_place(ctx): index for index, ctx in enumerate(ctx_list)}
        self._deferred_init = ()
        self._init_grad()
        self._outdate_kvstore()

    def _init_grad(self) -> None:
        if self.grad_req == "null":
            if self._grad is not None:
                self._data = [array.detach() for array in self._data]
            self._grad = None
        else:
            self._grad = [array._new_gradient(self._grad_stype) for array in self._data]
            autograd.mark_variables(self._data, self._grad, self.grad_req)

    def set_data(self, data: Any) -> None:
        """Copies `data` to every context."""
        self.shape = data.shape
        if self._data is None:
            if not self._deferred_init:
                raise AssertionError(f"initialize Parameter '{self.name}' before setting its data")
            self._deferred_init = (*self._deferred_init[:3], data)
            return
        self._outdate_kvstore()
        for array in self._data:
            array[:] = data

    def _check_loadable(self, data: NDArray, ctx: Contexts, cast_dtype: bool, dtype_source: str) -> None:
        self._fitted_shape(data.shape)
        own, saved = torch_dtype(self.dtype), torch_dtype(data.dtype)
        if cast_dtype and dtype_source not in ("current", "saved"):
            raise AssertionError(f"expected dtype_source 'current' or 'saved', got {dtype_source!r}")
        if own != saved and not cast_dtype:
            raise AssertionError(
                f"Parameter '{self.name}' is {dtype_name(own)}, but was saved as {dtype_name(saved)}; "
                "pass cast_dtype=True to convert"
            )
        is_placed = self._data is not None or self._deferred_init
        if ctx is not None and is_placed and set(_context_list(ctx)) != set(self.list_ctx()):
            raise AssertionError(
                f"cannot load Parameter '{self.name}' on {ctx}: it was initialized on {self.list_ctx()}"
            )

    def _load_init(
        self,
        data: NDArray,
        ctx: Contexts,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        keeps: bool = False,
    ) -> None:
        self._check_loadable(data, ctx, cast_dtype, dtype_source)
        if dtype_source == "saved" and torch_dtype(data.dtype) != torch_dtype(self.dtype):
            self.cast(data.dtype)
        if self.shape:
            self.shape = data.shape
        if self._data is not None:
            data = data.astype(self.dtype, copy=False)
            self.set_data(data if data.stype == self._stype else data.tostype(self._stype))
        else:
            self._init_impl(
                data, self.list_ctx() if self._deferred_init else _context_list(ctx or cpu()), keeps
            )

    def reset_ctx(self, ctx: Contexts) -> None:
        """Moves the parameter to other contexts."""
        if self._data is not None:
            self._init_impl(self._reduce(), _context_list(ctx))
        elif self._deferred_init:
            init, _, *rest = self._deferred_init
            self._deferred_init = (init, _context_list(ctx), *rest)
        else:
            raise ValueError(f"initialize Parameter '{self.name}' before moving it to other contexts")

    def zero_grad(self) -> None:
        for gradient in self._grad or ():
            gradient._receive_gradient(None, False)

    def cast(self, dtype: Any) -> None:
        """Converts the values and the gradients, into new arrays."""
        wanted = torch_dtype(dtype)
        self._dtype, self._var = dtype, None
        if self._data is None or torch_dtype(self._data[0].dtype) == wanted:
            return
        with autograd.pause():
            self._data = [array.astype(dtype) for array in self._data]
            if self._grad is not None:
                self._grad = [gradient.astype(dtype) for gradient in self._grad]
                autograd.mark_variables(self._data, self._grad, self.grad_req)
        self._outdate_kvstore(dtype_changed=True)


class Constant(Parameter):
    """A parameter that starts as `value` and that training leaves alone."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, NDArray) else as_active(ndarray.array(value))
        init = initializer.Constant(self.value)
        super().__init__(name, "null", self.value.shape, self.value.dtype, init=init)

    def __repr__(self) -> str:
        return f"Constant {self.name} (shape={self.shape}, dtype={self.dtype})"

    @property
    def grad_req(self) -> str:
        return "null"

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        if req != "null":
            warnings.warn(f"Constant '{self.name}' keeps grad_req 'null', not {req!r}", stacklevel=2)
