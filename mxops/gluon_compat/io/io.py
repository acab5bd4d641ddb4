"""Iterators that give `DataBatch`es, and have to be reset between epochs."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat.io.utils import _init_data, _take
from mxops.gluon_compat.ndarray import NDArray

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter", "PrefetchingIter", "ResizeIter"]

_Named = list[tuple[str, NDArray]]


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """The pair (name, shape), which also has a `dtype` and a `layout`."""

    dtype: Any
    layout: str | None

    def __new__(
        cls, name: str, shape: Any, dtype: Any = np.float32, layout: str | None = "NCHW"
    ) -> "DataDesc":
        description = super().__new__(cls, name, shape)
        description.dtype, description.layout = dtype, layout
        return description

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """Where N is in `layout`, or -1."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(
        shapes: Sequence[tuple[str, Any]], types: Sequence[tuple[str, Any]] | None
    ) -> list["DataDesc"]:
        dtypes = None if types is None else dict(types)
        return [
            DataDesc(name, shape, np.float32 if dtypes is None else dtypes[name]) for name, shape in shapes
        ]


class DataBatch:
    """Lists of arrays. `pad` counts the samples at the end that only fill the batch up."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for name, arrays in (("data", data), ("label", label)):
            if arrays is not None and not isinstance(arrays, list | tuple):
                raise AssertionError(f"expected a list of arrays as {name}, got {type(arrays).__name__}")
        self.data, self.label, self.pad, self.index, self.bucket_key = data, label, pad, index, bucket_key
        self.provide_data, self.provide_label = provide_data, provide_label

    def __str__(self) -> str:
        data, label = ([array.shape for array in arrays or ()] for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label or None}"


class DataIter:
    """A subclass defines `next`, or else `iter_next` to advance and getters for the parts of the batch."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> "DataIter":
        return self

    def __next__(self) -> Any:
        return self.next()

    def next(self) -> Any:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Goes back to the start."""

    def iter_next(self) -> bool | None:
        """Advances, and tells whether there was a batch."""

    def getdata(self) -> Any: ...

    def getlabel(self) -> Any: ...

    def getindex(self) -> Any: ...

    def getpad(self) -> Any: ...


class NDArrayIter(DataIter):
    """Batches of arrays in memory. `data` and `label` are each an array, a list or a dict.

    `last_batch_handle` may 'pad' a short batch from the start of the data, 'discard' it, or 'roll_over' to
    the next epoch, whose first batch then has the number of old samples as its `pad`. Shuffling uses numpy.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size)
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(
                f"expected last_batch_handle 'pad', 'discard' or 'roll_over', got {last_batch_handle!r}"
            )
        if batch_size < 1:
            raise ValueError(f"expected a positive batch_size, got {batch_size}")
        self.data, self.label = _init_data(data, False, data_name), _init_data(label, True, label_name)
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self.data_list = [array for _, array in self.data + self.label]
        self.num_source = len(self.data_list)
        if last_batch_handle != "discard" and any(array.stype == "csr" for array in self.data_list):
            raise NotImplementedError("NDArrayIter takes CSR arrays only with last_batch_handle='discard'")
        lengths = {name: array.shape[self._axis(array)] for name, array in self.data + self.label}
        self.num_data = self.data_list[0].shape[self._axis(self.data_list[0])]
        if min(lengths.values()) < self.num_data:
            raise ValueError(f"expected {self.num_data} samples in each array, got {lengths}")
        self.idx = np.arange(self.num_data)
        self._rewind({})

    def _axis(self, array: NDArray) -> int:
        axis = DataDesc.get_batch_axis(self.layout)
        return axis if 0 < axis < array.ndim else 0

    def _describe(self, arrays: _Named) -> list[DataDesc]:
        descriptions = []
        for name, array in arrays:
            shape = list(array.shape)
            shape[self._axis(array)] = self.batch_size
            descriptions.append(DataDesc(name, tuple(shape), array.dtype, self.layout))
        return descriptions

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._describe(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._describe(self.label)

    def _shuffled(self, array: NDArray) -> NDArray:
        array = _take(array, self._axis(array), self.idx)
        # MXNet's shuffling turns every dense array into float32, and programs rely on that.
        return array if array.stype == "csr" else array.astype(np.float32, copy=False)

    def _rewind(self, carried: Mapping[str, list[NDArray]]) -> None:
        if self.shuffle:
            np.random.shuffle(self.idx)
            self.data, self.label = (
                [(name, self._shuffled(array)) for name, array in arrays]
                for arrays in (self.data, self.label)
            )
        # The cursor is where the current batch starts. Samples from the last epoch lie before 0.
        self._carried = carried
        count = carried["data"][0].shape[self._axis(carried["data"][0])] if carried else 0
        self.cursor = -self.batch_size - count
        self._left_over: dict[str, list[NDArray]] = {}

    def reset(self) -> None:
        self._rewind(self._left_over)

    def hard_reset(self) -> None:
        """`reset` that forgets the samples which were to roll over."""
        self._rewind({})

    def iter_next(self) -> bool:
        self.cursor += self.batch_size
        if self.last_batch_handle == "pad" or not self.cursor < self.num_data < self.cursor + self.batch_size:
            return self.cursor < self.num_data
        if self.last_batch_handle == "roll_over":
            self._left_over = {"data": self._read("data"), "label": self._read("label")}
        return False

    def _read(self, part: str) -> list[NDArray]:
        start, stop = max(self.cursor, 0), self.cursor + self.batch_size
        if self.cursor >= self.num_data:
            raise AssertionError("the epoch is over; call reset()")
        if stop <= 0:
            raise MXNetError("there is no batch yet; call next() or iter_next()")
        if self.last_batch_handle != "pad":
            stop = min(stop, self.num_data)
        positions = np.arange(start, stop) % self.num_data
        batch = [
            array[start:stop].copy()
            if array.stype == "csr" and not self._axis(array)
            else _take(array, self._axis(array), positions)
            for _, array in getattr(self, part)
        ]
        if self.cursor < 0:
            pairs = zip(self._carried[part], batch, strict=True)
            return [nd.concat(old, new, dim=self._axis(new)) for old, new in pairs]
        return batch

    def getdata(self) -> list[NDArray]:
        return self._read("data")

    def getlabel(self) -> list[NDArray]:
        return self._read("label")

    def getpad(self) -> int:
        if self.last_batch_handle == "pad":
            return max(self.cursor + self.batch_size - self.num_data, 0)
        return -self.cursor if -self.batch_size < self.cursor < 0 else 0


class _Relay(DataIter):
    """Hands on batches from other iterators."""

    current_batch: Any = None

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getindex(self) -> Any:
        return self.current_batch.index

    def getpad(self) -> Any:
        return self.current_batch.pad


class ResizeIter(_Relay):
    """Epochs of `size` batches, for which `data_iter` starts again as often as needed."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def iter_next(self) -> bool:
        if self.cur >= self.size:
            return False
        if (batch := _next_or_none(self.data_iter)) is None:
            self.data_iter.reset()
            batch = self.data_iter.next()
        self.current_batch = batch
        self.cur += 1
        return True


def _next_or_none(iterator: Any) -> Any:
    try:
        return iterator.next()
    except StopIteration:
        return None


class PrefetchingIter(_Relay):
    """Reads one or more iterators a batch ahead in threads, and joins their batches.

    `rename_data` and `rename_label` have a dict from old names to new ones for each iterator.
    """

    def __init__(self, iters: Any, rename_data: Any = None, rename_label: Any = None) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        if not self.iters:
            raise AssertionError("expected at least one iterator")
        self.n_iter, self.rename_data, self.rename_label = len(self.iters), rename_data, rename_label
        super().__init__(self.provide_data[0][1][0])
        self._threads = ThreadPoolExecutor(self.n_iter)
        self._fetch()

    def _fetch(self) -> None:
        self._coming = [self._threads.submit(_next_or_none, iterator) for iterator in self.iters]

    def _describe(self, part: str, renames: Any) -> list[Any]:
        if renames is None:
            return [item for iterator in self.iters for item in getattr(iterator, part)]
        return [
            DataDesc(names[item[0]], item[1], getattr(item, "dtype", np.float32))
            for iterator, names in zip(self.iters, renames, strict=True)
            for item in getattr(iterator, part)
        ]

    @property
    def provide_data(self) -> list[Any]:
        return self._describe("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list[Any]:
        return self._describe("provide_label", self.rename_label)

    def reset(self) -> None:
        wait(self._coming)
        for iterator in self.iters:
            iterator.reset()
        self._fetch()

    def iter_next(self) -> bool:
        batches = [future.result() for future in self._coming]
        if all(batch is None for batch in batches):
            return False
        if any(batch is None for batch in batches) or len({batch.pad for batch in batches}) > 1:
            raise AssertionError("the iterators have different numbers of samples")
        self.current_batch = DataBatch(
            [array for batch in batches for array in batch.data],
            [array for batch in batches for array in batch.label or ()],
            batches[0].pad,
            batches[0].index,
            provide_data=self.provide_data,
            provide_label=self.provide_label,
        )
        self._fetch()
        return True

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self.current_batch
