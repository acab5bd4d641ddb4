"""Iterators over CSV, LibSVM and MNIST files, which are read into memory whole."""

import logging
import math
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mxops.gluon_compat._core.context import cpu
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.csv import read_csv
from mxops.gluon_compat._formats.idx import read_idx
from mxops.gluon_compat._formats.libsvm import SparseRows, read_libsvm, rows_of_part
from mxops.gluon_compat._formats.pairing import check_pairs
from mxops.gluon_compat._operators.attributes import Shape, is_none, parser_for
from mxops.gluon_compat.io._file_iterator import MXDataIter
from mxops.gluon_compat.io._text_shuffle import shuffled_order
from mxops.gluon_compat.io.io import DataDesc
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray.sparse._arrays import from_parts

# They tune MXNet's threads and buffers, or old examples pass them, and they do not change a batch.
_WITHOUT_EFFECT = {"ctx", "device_id", "input_shape", "prefetch_buffer", "preprocess_threads", "verbose"}


def _parsed(name: str, value: Any, kind: Any) -> Any:
    if value is None:
        raise MXNetError(f"the argument {name} is required")
    try:
        return parser_for(kind)(value)
    except ValueError as error:
        raise MXNetError(f"expected {error} as {name}, got {value!r}") from None


def _location(name: str, value: Any) -> str:
    if value is not None and not isinstance(value, str | os.PathLike):
        raise MXNetError(f"expected the path of a file as {name}, got {type(value).__name__}")
    return _parsed(name, value, str)


def _shape(name: str, value: Any) -> Shape:
    shape = _parsed(name, value, Shape)
    if min(shape, default=1) < 1:
        raise MXNetError(f"expected positive sizes in {name}, got {shape}")
    return shape


def _part(num_parts: Any, part_index: Any) -> tuple[int, int]:
    count, index = _parsed("num_parts", num_parts, int), _parsed("part_index", part_index, int)
    if not 0 <= index < count:
        raise MXNetError(f"expected 0 <= part_index < num_parts, got {index} and {count}")
    return count, index


def _is_absent(location: Any) -> bool:
    return location is None or (isinstance(location, str) and location == "NULL")


class _Dense:
    def __init__(self, values: np.ndarray) -> None:
        self.values, self.shape = values, values.shape

    def take(self, rows: np.ndarray, dtype: torch.dtype) -> NDArray:
        return wrap(torch.from_numpy(self.values.take(rows, 0)).to(dtype), cpu())


class _Pixels(_Dense):
    def take(self, rows: np.ndarray, dtype: torch.dtype) -> NDArray:
        return wrap(torch.from_numpy(self.values.take(rows, 0)).to(dtype).div_(256), cpu())


class _Sparse:
    def __init__(self, matrix: SparseRows, width: int) -> None:
        self.matrix, self.shape = matrix, (len(matrix.labels), width)

    def take(self, rows: np.ndarray, dtype: torch.dtype) -> NDArray:
        _, data, indices, indptr = self.matrix
        starts = indptr[rows]
        counts = indptr[rows + 1] - starts
        offsets = np.concatenate([[0], counts.cumsum()])
        entries = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
        values, *layout = map(torch.from_numpy, (data[entries], indices[entries], offsets))
        return from_parts("csr", (len(rows), self.shape[1]), (values.to(dtype), *layout), cpu())


class _RowIter(MXDataIter):
    """Full batches in the order of the rows.

    With `round_batch`, the last one is filled up from the first rows, and the next epoch begins after those.
    Without it, the filling is what the batch before held there.
    """

    def __init__(self, batch_size: Any, round_batch: Any, dtype: Any, options: dict[str, Any]) -> None:
        super().__init__(_parsed("batch_size", batch_size, int))
        if self.batch_size < 1:
            raise MXNetError(f"expected a positive batch_size, got {batch_size}")
        self._rounds = _parsed("round_batch", round_batch, bool)
        self._dtype = torch_dtype(None if is_none(dtype) else dtype)
        if self._dtype == torch.bool:
            raise MXNetError("expected a dtype of numbers, got bool")
        self._parse_dtype = np.dtype(
            np.float32 if self._dtype == torch.bfloat16 else NUMPY_TYPES[self._dtype]
        )
        self._names = options.pop("data_name", "data"), options.pop("label_name", "softmax_label")
        if unknown := sorted(options.keys() - _WITHOUT_EFFECT):
            warnings.warn(f"{type(self).__name__} ignores {', '.join(unknown)}, as in MXNet", stacklevel=3)

    def _serve(self, data: _Dense | _Sparse, label: _Dense | _Sparse) -> None:
        self._data, self._label, self._count = data, label, data.shape[0]
        self.provide_data, self.provide_label = (
            [DataDesc(name, (self.batch_size, *source.shape[1:]), NUMPY_TYPES[self._dtype])]
            for name, source in zip(self._names, (data, label), strict=True)
        )
        self._cursor = 0
        self._select()

    def _select(self) -> None:
        self._rows = np.arange(self._cursor, self._cursor + self.batch_size)
        self._pad = max(self._cursor + self.batch_size - self._count, 0)
        if self._pad:
            if not self._rounds and self._cursor:
                self._rows[-self._pad :] -= self.batch_size
            self._rows %= self._count

    def reset(self) -> None:
        self._cursor = max(self._cursor - self._count, 0) % self._count if self._rounds else 0

    def iter_next(self) -> bool:
        if self._cursor >= self._count:
            return False
        self._select()
        self._cursor += self.batch_size
        return True

    def getdata(self) -> NDArray:
        return self._data.take(self._rows, self._dtype)

    def getlabel(self) -> NDArray:
        return self._label.take(self._rows, self._dtype)

    def getindex(self) -> np.ndarray:
        return self._rows.astype(np.uint64)

    def getpad(self) -> int:
        return self._pad


class CSVIter(_RowIter):
    """Each row of `data_csv`, a file or a folder of them, is a sample. Without `label_csv`, labels are 0."""

    def __init__(
        self,
        data_csv: Any = None,
        data_shape: Any = None,
        label_csv: Any = "NULL",
        label_shape: Any = (1,),
        batch_size: Any = None,
        round_batch: Any = True,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size, round_batch, dtype, kwargs)
        data_csv = _location("data_csv", data_csv)
        data_shape, label_shape = _shape("data_shape", data_shape), _shape("label_shape", label_shape)
        data, tally = read_csv(data_csv, math.prod(data_shape), self._parse_dtype)
        data = data.reshape(-1, *data_shape)
        if _is_absent(label_csv):
            labels = np.zeros(len(data), data.dtype)
        else:
            label_csv = _location("label_csv", label_csv)
            labels, label_tally = read_csv(
                label_csv, math.prod(label_shape), self._parse_dtype, "label_shape"
            )
            check_pairs(tally, label_tally, np.array_equal(labels[0], np.arange(labels.shape[1])))
            labels = labels.reshape(-1, *label_shape)
        self._serve(_Dense(data), _Dense(labels.reshape(-1) if labels[0].size == 1 else labels))


class LibSVMIter(_RowIter):
    """Batches of csr arrays. Labels come first on each line, or as csr arrays from `label_libsvm`."""

    def __init__(
        self,
        data_libsvm: Any = None,
        data_shape: Any = None,
        label_libsvm: Any = "NULL",
        label_shape: Any = (1,),
        num_parts: Any = 1,
        part_index: Any = 0,
        batch_size: Any = None,
        round_batch: Any = True,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size, round_batch, dtype, kwargs)
        data_libsvm = _location("data_libsvm", data_libsvm)
        width, label_width = self._width("data_shape", data_shape), self._width("label_shape", label_shape)
        if _is_absent(label_libsvm) != (label_width == 1):
            raise MXNetError(
                f"label_shape is ({label_width},); it has to be (1,) without label_libsvm, and larger with it"
            )
        num_parts, part_index = _part(num_parts, part_index)
        rows = rows_of_part(data_libsvm, num_parts, part_index) if num_parts > 1 else None
        data, tally = read_libsvm(data_libsvm, width, self._parse_dtype, rows)
        if label_width == 1:
            self._serve(_Sparse(data, width), _Dense(data.labels))
            return
        label_libsvm = _location("label_libsvm", label_libsvm)
        labels, label_tally = read_libsvm(label_libsvm, label_width, self._parse_dtype, rows, "label_shape")
        check_pairs(tally, label_tally)
        self._serve(_Sparse(data, width), _Sparse(labels, label_width))

    @staticmethod
    def _width(name: str, value: Any) -> int:
        shape = _shape(name, value)
        if len(shape) != 1:
            raise MXNetError(f"expected one axis in {name}, got {shape}")
        return shape[0]


class MNISTIter(_RowIter):
    """Pixels divided by 256. It shuffles once, in MXNet's order for `seed`, and drops a short last batch."""

    def __init__(
        self,
        image: Any = "./train-images-idx3-ubyte",
        label: Any = "./train-labels-idx1-ubyte",
        batch_size: Any = 128,
        shuffle: Any = True,
        flat: Any = False,
        seed: Any = 0,
        silent: Any = False,
        num_parts: Any = 1,
        part_index: Any = 0,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size, False, dtype, kwargs)
        if not self._dtype.is_floating_point:
            raise MXNetError(f"expected a floating-point dtype, as pixels lie between 0 and 1, got {dtype!r}")
        num_parts, part_index = _part(num_parts, part_index)
        try:
            images = read_idx(Path(_location("image", image)), 3)
            labels = read_idx(Path(_location("label", label)), 1)
        except (OSError, ValueError) as error:
            raise MXNetError(str(error)) from None
        if len(images) != len(labels):
            raise MXNetError(f"{image} has {len(images)} images, but {label} has {len(labels)} labels")
        order = np.arange(*(len(images) * part // num_parts for part in (part_index, part_index + 1)))
        if len(order) < self.batch_size:
            raise MXNetError(f"{image} gives {len(order)} images, too few for a batch of {self.batch_size}")
        if _parsed("shuffle", shuffle, bool):
            order = order[shuffled_order(len(order), _parsed("seed", seed, int))]
        if not _parsed("silent", silent, bool):
            logging.getLogger(__name__).info("MNISTIter read %d images from %s", len(order), image)
        order = order[: len(order) - len(order) % self.batch_size]
        pixels = images[order].reshape(len(order), -1) if _parsed("flat", flat, bool) else images[order, None]
        self._serve(_Pixels(pixels), _Dense(labels[order]))

    def getindex(self) -> np.ndarray:
        return np.zeros(self.batch_size, np.uint64)
