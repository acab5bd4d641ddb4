"""The sparse array types."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._arrays import sparse_layout as _layout
from mxops.gluon_compat._arrays.records import from_bytes
from mxops.gluon_compat._arrays.sparse_layout import Parts
from mxops.gluon_compat._arrays.sparse_links import Derivative, Step, gradient_rows, new_link, unchanged
from mxops.gluon_compat._arrays.tape import Variable
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, from_numpy, numeric_types, to_numpy, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError, NotSupportedForSparseNDArray
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._core.unstable import shares_memory
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.ndarray._array import NDArray, invoke, wrap, wrap_recorded


class _Storage:
    """What an array shares with those detached from it."""

    __slots__ = ("checked", "columns", "parts", "was_in_order")

    def __init__(self, parts: Parts, checked: bool = True) -> None:
        self.parts = parts
        self.checked = checked  # as in MXNet, a program's parts are not looked at until they are used
        self.was_in_order = True
        self.columns: tuple[Tensor, Tensor] | None = None


class BaseSparseNDArray(NDArray):
    """An array that stores only some of its elements. The others are zero."""

    __slots__ = ("_link", "_shape", "_storage")
    _link: Tensor  # see _arrays/sparse_links.py
    _shape: Shape
    _storage: _Storage
    _num_aux: ClassVar[int]

    def __init__(self, handle: None, writable: bool = True) -> None:
        if handle is not None:
            raise TypeError("make sparse arrays with csr_matrix, row_sparse_array or tostype")
        super().__init__(None, writable)

    def _parts(self) -> Parts:
        """The array's own memory. See _arrays/sparse_layout.py."""
        storage = self._storage
        if not storage.checked:
            parts = _layout.put_in_order(storage.parts, self._shape)
            storage.parts, storage.checked, storage.was_in_order = parts, True, parts is storage.parts
        return storage.parts

    def _set_parts(self, parts: Sequence[Tensor]) -> None:
        _Storage.__init__(self._storage, tuple(parts))

    def _dense(self) -> Tensor:
        return _layout.expand(self._parts(), self._shape)

    @property
    def _tensor(self) -> Tensor:  # type: ignore[override]
        """A dense copy to read. torch refuses a write to it, which would be lost."""
        self._parts()  # which may put them in order, for good
        with torch.inference_mode():
            return self._dense()

    @property
    def _node(self) -> Tensor:  # type: ignore[override]
        with torch.enable_grad():
            return Step.apply([self._dense()], unchanged, self._link)

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> Any:
        return NUMPY_TYPES[self._storage.parts[0].dtype]

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return self._copy_of_part(0)

    @property
    def indices(self) -> NDArray:
        """A copy of the stored rows' numbers, or in a csr array of the entries' columns."""
        return self._copy_of_part(1)

    def _copy_of_part(self, index: int) -> NDArray:
        return wrap(self._storage.parts[index].clone(), self._ctx)

    def _data(self) -> NDArray:
        return self.data

    def _aux_data(self, i: int) -> NDArray:
        return self._copy_of_part(self._num_aux - i)

    def _aux_type(self, i: int) -> Any:
        return np.int64

    @property
    def _aux_types(self) -> list[Any]:
        return [np.int64] * self._num_aux

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self._shape))} @{self._ctx}>"

    def check_format(self, full_check: bool = True) -> None:
        """Raises if the parts do not fit together. Without `full_check`, it looks only at their sizes."""
        _layout.check_sizes(self._storage.parts, self._shape)
        if full_check and self._parts() and not self._storage.was_in_order:
            raise MXNetError(f"expected the indices of a {self.stype} array to ascend, without repeats")

    def _refuse(self, name: str) -> Any:
        raise NotSupportedForSparseNDArray(name)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        self._refuse("reshape")

    def _view(self, view: Any) -> Any:
        self._refuse("a view")

    @property
    def handle(self) -> Any:
        self._refuse("handle")

    def to_dlpack_for_read(self, **options: Any) -> Any:
        self._refuse("DLPack")

    to_dlpack_for_write = __dlpack__ = __dlpack_device__ = to_dlpack_for_read

    def _binary(self, arithmetic: str, other: Any, reflected: bool = False, out: Any = None) -> Any:
        if arithmetic in ("add", "sub", "mul") and isinstance(other, NDArray) and other.shape == self._shape:
            pair = (other, self) if reflected else (self, other)
            return invoke(OPERATORS[f"elemwise_{arithmetic}"], pair, {}, out)
        return super()._binary(arithmetic, other, reflected, out)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, slice):
            raise TypeError(f"a {self.stype} array can only be assigned to as a whole, with [:]")
        if key != slice(None):
            raise ValueError(f"a {self.stype} array can only be assigned to as a whole, with [:]")
        self._check_writable()
        like = self._storage.parts[0]
        if isinstance(value, NDArray):
            if value is not self:
                value.copyto(self)
        elif isinstance(value, numeric_types):
            self._fill(value)
        elif isinstance(value, np.ndarray):
            self._assign(wrap(from_numpy(value, like.dtype), self._ctx))
        else:
            raise TypeError(f"cannot assign a {type(value).__name__} to a {self.stype} array")

    def _fill(self, value: Any) -> None:
        raise ValueError(f"cannot assign a number to a {self.stype} array")

    def _assign(self, result: Any) -> None:
        if result.shape != self._shape or result.dtype != self.dtype:
            raise MXNetError(
                f"expected out of shape {result.shape} and dtype {np.dtype(result.dtype)}, "
                f"got {self._shape} and {np.dtype(self.dtype)}"
            )
        source: Any = convert(result, self.stype, self._ctx)
        self._set_parts(source._parts())
        if source._origin:
            self._link, self._origin = source._link, source._origin

    def copyto(self, other: NDArray | Context) -> Any:
        """Into a dense array or one of this storage type, or into a new array on a context."""
        if isinstance(other, Context):
            return convert(self, self.stype, other)
        if not isinstance(other, NDArray):
            raise TypeError(f"copyto: expected an NDArray or a Context, got {type(other).__name__}")
        if other.stype not in ("default", self.stype):
            raise TypeError(f"copyto: cannot copy a {self.stype} array into a {other.stype} one")
        if other is self:
            warnings.warn("copyto: the array is copied onto itself", RuntimeWarning, stacklevel=2)
            return False
        other._check_writable()
        other._assign(self.astype(other.dtype, copy=False))
        return other

    def astype(self, dtype: Any, copy: bool = True) -> NDArray:
        dtype = torch_dtype(dtype)
        if not copy and dtype is self._storage.parts[0].dtype:
            return self
        return convert(self, self.stype, self._ctx, dtype)

    def tostype(self, stype: str) -> NDArray:
        """A copy, either dense or of this storage type."""
        if stype in CLASSES and stype != self.stype:
            raise ValueError(f"tostype: a {self.stype} array cannot become {stype} directly")
        return super().tostype(stype)

    def detach(self) -> NDArray:
        """The same storage, in no graph."""
        array = from_parts(self.stype, self._shape, (), self._ctx)
        array._storage = self._storage
        return array

    def __setstate__(self, state: dict[str, Any]) -> None:
        loaded = from_bytes(NDArray, state["handle"])
        if loaded.stype != self.stype:
            raise MXNetError(f"cannot unpickle a {loaded.stype} array as a {type(self).__name__}")
        self._storage, self._shape, self._ctx, self._origin = (
            loaded._storage,
            loaded._shape,
            loaded._ctx,
            None,
        )

    def _new_gradient(self, stype: str) -> NDArray:
        like = self._storage.parts[0]
        if stype == "default":
            return wrap(like.new_zeros(self._shape), self._ctx)
        return super()._new_gradient(stype)

    def _mark_variable(self, grad: Any, grad_req: str) -> None:
        if grad_req not in ("write", "add", "null"):
            raise KeyError(f"expected grad_req 'write', 'add' or 'null', got {grad_req!r}")
        like = self._storage.parts[0]
        self._link = new_link(like, self._shape).detach().requires_grad_(like.is_floating_point())
        self._origin = None if grad_req == "null" else Variable(self._link, grad, grad_req == "add")

    def _receive_gradient(self, gradient: Tensor | None, adds: bool) -> None:
        like, shape = self._storage.parts[0], self._shape
        parts: Parts
        if gradient is None:
            parts = _layout.no_entries(self.stype, shape, like.dtype, like.device)
        elif gradient.is_sparse and self.stype == "row_sparse":
            parts = gradient_rows(gradient.detach().to(like.device, like.dtype))
        else:
            parts = _layout.compress(gradient.detach().to_dense().to(like), self.stype)
        if adds and len(like):
            both = self._parts(), parts
            data, places = torch.cat([p[0] for p in both]), torch.cat([_layout.keys(p, shape) for p in both])
            bound = _layout.key_count(self.stype, shape)
            parts = _layout.from_keys(self.stype, *_layout.sum_repeats(data, places, bound), shape)
        self._set_parts(parts)


class CSRNDArray(BaseSparseNDArray):
    """Row i has the values `data[indptr[i]:indptr[i + 1]]`, in the columns that `indices` gives."""

    __slots__ = ()
    stype = "csr"
    _num_aux = 2

    @property
    def indptr(self) -> NDArray:
        """A copy of the offsets at which the rows begin."""
        return self._copy_of_part(2)

    def asscipy(self) -> Any:
        """A copy, as a `scipy.sparse.csr_matrix`."""
        import scipy.sparse  # slow to import

        return scipy.sparse.csr_matrix(tuple(map(to_numpy, self._parts())), self._shape)

    def _columns(self) -> tuple[Tensor, Tensor]:
        """The columns that have entries, and each entry's place among them."""
        storage = self._storage
        if storage.columns is None:
            storage.columns = _layout.distinct(self._parts()[1], self._shape[1])
        return storage.columns

    def __getitem__(self, key: Any) -> NDArray:
        """A copy of one row or of adjacent rows, as a matrix."""
        height = self._shape[0]
        if isinstance(key, int | np.integer):
            if not -height <= key < height:
                raise IndexError(f"row {key} is out of range for {height} rows")
            key = slice(key % height, key % height + 1)
        if not isinstance(key, slice) or key.step is not None:
            raise ValueError(f"a csr array takes a row's number or a slice without a step, got {key!r}")
        if key == slice(None):
            return self
        begin, end, _ = key.indices(height)
        return invoke(OPERATORS["slice"], (self,), {"begin": (begin,), "end": (max(begin, end),)})


class RowSparseNDArray(BaseSparseNDArray):
    """An array whose row `indices[i]` is `data[i]`."""

    __slots__ = ()
    stype = "row_sparse"
    _num_aux = 1

    def __getitem__(self, key: Any) -> NDArray:
        if isinstance(key, slice) and key == slice(None):
            return self
        raise ValueError(f"a row_sparse array takes only the index [:], got {key!r}; retain selects rows")

    def _fill(self, value: Any) -> None:
        like = self._storage.parts[0]
        self._set_parts((like.new_full(self._shape, value), torch.arange(len(self), device=like.device)))

    def retain(self, indices: NDArray, out: Any = None, name: str | None = None) -> Any:
        """A copy with only these rows."""
        if not isinstance(indices, NDArray):
            raise AssertionError(f"retain: expected an NDArray of rows, got {type(indices).__name__}")
        return invoke(OPERATORS["_sparse_retain"], (self, indices), {}, out)


CLASSES: dict[str, type[BaseSparseNDArray]] = {"csr": CSRNDArray, "row_sparse": RowSparseNDArray}


def from_parts(
    stype: str, shape: Sequence[int], parts: Sequence[Tensor], ctx: Context, checked: bool = True
) -> BaseSparseNDArray:
    """An array on the memory of these tensors."""
    array = object.__new__(CLASSES[stype])
    array._storage, array._shape = _Storage(tuple(parts), checked), tuple(shape)
    array._ctx, array._origin = ctx, None
    return array


def record(result: NDArray, inputs: Sequence[NDArray], derivative: Derivative) -> NDArray:
    """Enters a new array into the graph, if it is being recorded. `inputs` are what it was computed from."""
    if not (modes.recording and (origin := [array._origin for array in inputs if array._origin])):
        return result
    nodes = [
        (array._link if isinstance(array, BaseSparseNDArray) else array._node) if array._origin else _CONSTANT
        for array in inputs
    ]
    if not isinstance(result, BaseSparseNDArray):
        return wrap_recorded(Step.apply([result._tensor], derivative, *nodes), result._ctx, origin)
    link = new_link(result._storage.parts[0], result._shape).detach()
    result._link, result._origin = Step.apply([link], derivative, *nodes), origin
    return result


_CONSTANT = torch.empty(0)


def convert(array: NDArray, stype: str, ctx: Context, dtype: torch.dtype | None = None) -> NDArray:
    """A copy, through which gradients flow."""
    if stype == "csr" and array.ndim != 2:
        raise MXNetError(f"a csr array has two axes, but the shape is {array.shape}")
    device, source_device = ctx._device, array._ctx._device
    result: NDArray
    if stype == "default":
        result = wrap(array._dense().to(device, dtype, copy=array.stype == "default"), ctx)
    else:
        data, *indices = array._parts() if array.stype == stype else _layout.compress(array._dense(), stype)
        parts = data.to(device, dtype, copy=array.stype == stype), *(part.to(device) for part in indices)
        result = from_parts(stype, array.shape, parts, ctx)
    return record(result, (array,), lambda gradient, needed: (gradient.to(source_device),))


def rows_of(array: NDArray, rows: Tensor) -> Tensor:
    """Some rows of an array of any storage type, as a dense tensor."""
    if not isinstance(array, BaseSparseNDArray):
        return array._tensor.index_select(0, rows)
    parts = array._parts()
    if array.stype == "csr":
        return _layout.expand(_layout.take_rows(parts, rows), (len(rows), array._shape[1]))
    if len(parts[1]) == array._shape[0]:
        return parts[0].index_select(0, rows)
    return _layout.look_up(parts[0], parts[1], rows)


def with_data(array: BaseSparseNDArray, data: Tensor) -> BaseSparseNDArray:
    """A new array that stores other values in the same places."""
    old, *indices = array._parts()
    data = data.clone() if shares_memory(data, old) else data.contiguous()
    return from_parts(array.stype, array._shape, (data, *indices), array._ctx)
