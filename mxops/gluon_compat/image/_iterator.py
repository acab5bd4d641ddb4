"""The iterator over images whose steps a subclass can replace."""

import os
import random
from collections.abc import Sequence
from typing import Any

import torch

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat import recordio
from mxops.gluon_compat._core.context import current_context
from mxops.gluon_compat._core.dtypes import numeric_types
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.listings import read_image_list
from mxops.gluon_compat.image._augmenters import CreateAugmenter
from mxops.gluon_compat.image._pixels import decode_from
from mxops.gluon_compat.io.io import DataBatch, DataIter
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.ndarray._array import wrap

Path = str | os.PathLike[str] | None
Sample = tuple[NDArray, Any]


def _listing(
    path: Path, rows: Any, dtype: str, width: int | None
) -> list[tuple[Any, tuple[NDArray, str]]] | None:
    """Keys with their labels and file names. With records, paths are optional and `width` is a label's."""
    if path:
        listed = read_image_list(path, needs_paths=width is None)
        if width and all(not row.path and len(row.label) == width + 1 for row in listed):
            listed = read_image_list(path)  # the paths are numbers
        return [(row.key, (nd.array(row.label, dtype=dtype), row.path)) for row in listed]
    if not isinstance(rows, list):
        return None
    entries = []
    for number, (*labels, name) in enumerate(rows, 1):
        is_nested = len(labels) == 1 and not isinstance(labels[0], numeric_types)
        entries.append((str(number), (nd.array(labels[0] if is_nested else labels, dtype=dtype), name)))
    return entries


def _stack(name: str, items: Sequence[Any], shape: Sequence[int]) -> NDArray:
    batch = torch.empty(tuple(shape), dtype=torch.float32)
    for index, item in enumerate(items):
        values = item._tensor if isinstance(item, NDArray) else torch.tensor(item)
        try:
            batch[index] = values
        except RuntimeError:
            raise ValueError(
                f"expected {name} of shape {tuple(shape[1:])}, got {tuple(values.shape)}"
            ) from None
    ctx = current_context()
    return wrap(batch.to(ctx._device), ctx)


class ImageIter(DataIter):
    """Batches from a .rec file, or from image files listed in a .lst file or as `[label, name]` in `imglist`.

    Without an `aug_list`, other keywords go to `CreateAugmenter`. Shuffling uses Python's `random`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: Path = None,
        path_imglist: Path = None,
        path_root: Path = None,
        path_imgidx: Path = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Any = None,
        imglist: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: str = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        if not (path_imgrec or path_imglist or isinstance(imglist, list)):
            raise AssertionError("expected path_imgrec, path_imglist, or a list as imglist")
        if dtype not in ("int32", "int64", "float32", "float64"):
            raise AssertionError(f"expected a dtype of int32, int64, float32 or float64, got {dtype!r}")
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(
                f"last_batch_handle is {last_batch_handle!r}, not 'pad', 'discard' or 'roll_over'"
            )
        self.check_data_shape(data_shape)
        self.data_shape, self.label_width, self.path_root = data_shape, label_width, path_root
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        self.provide_data = [(data_name, (batch_size, *data_shape))]
        self.provide_label: Any = [
            (label_name, (batch_size, label_width) if label_width > 1 else (batch_size,))
        ]
        self.auglist: Any = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list

        listing = _listing(path_imglist, imglist, dtype, label_width if path_imgrec else None)
        self.imglist: Any = None if listing is None else dict(listing)
        self.imgrec: Any = None
        self.imgidx = None
        self.seq: Any = None  # the keys in order, unless the records can only be read as they come
        if not path_imgrec:
            self.seq = [key for key, _ in listing or ()]
        elif path_imgidx:
            self.imgrec = recordio.MXIndexedRecordIO(path_imgidx, path_imgrec, "r")
            self.seq = self.imgidx = list(self.imgrec.keys)
        elif shuffle or num_parts > 1:
            raise AssertionError("to shuffle or split a .rec file, give its path_imgidx")
        else:
            self.imgrec = recordio.MXRecordIO(path_imgrec, "r")
        if num_parts > 1:
            if not 0 <= part_index < num_parts:
                raise AssertionError(f"there is no part {part_index} among {num_parts}")
            share = len(self.seq) // num_parts
            self.seq = self.seq[part_index * share :][:share]
        self.num_image = None if self.seq is None else len(self.seq)
        self._left_over: list[Sample] = []
        self._source = "the image"
        self.reset()

    def _rewind(self) -> None:
        self.cur = 0
        if self.seq is None:
            self.imgrec.reset()

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        self._rewind()
        self._allow_read = True

    def hard_reset(self) -> None:
        """`reset` that forgets the samples which were to roll over."""
        self._left_over = []
        self.reset()

    def _next_record(self) -> tuple[Any, bytes] | None:
        if self.seq is None:
            record = self.imgrec.read()
            self._source = f"record {self.cur} of {self.imgrec.uri}"
        elif self.cur >= len(self.seq):
            return None
        elif self.imgrec is None:
            label, self._source = self.imglist[self.seq[self.cur]]
            return label, self.read_image(self._source)
        else:
            record = self.imgrec.read_idx(self.seq[self.cur])
            self._source = f"record {self.seq[self.cur]} of {self.imgrec.uri}"
        if record is None:
            return None
        header, content = recordio._unpack_from(self._source, record)
        is_listed = self.imglist is not None and self.seq is not None
        return self.imglist[self.seq[self.cur]][0] if is_listed else header.label, content

    def next_sample(self) -> tuple[Any, bytes]:
        """A label and the bytes of an image. After StopIteration it starts again, except with 'discard'."""
        if not self._allow_read:
            raise StopIteration
        if (sample := self._next_record()) is None:
            if self.last_batch_handle != "discard":
                self._rewind()
            raise StopIteration
        self.cur += 1
        return sample

    def _prepare(self, label: Any, content: bytes) -> Sample | None:
        data = self.imdecode(content)
        self.check_valid_image(data)
        return self.postprocess_data(self.augmentation_transform(data)), label

    def _fill(self, samples: list[Sample]) -> None:
        """Adds samples until there is a batch or the data end."""
        while len(samples) < self.batch_size:
            try:
                label, content = self.next_sample()
            except StopIteration:
                return
            if sample := self._prepare(label, content):
                samples.append(sample)

    def next(self) -> DataBatch:
        samples, self._left_over = self._left_over, []
        if not samples:
            self._fill(samples)
            if len(samples) < self.batch_size and (not samples or self.last_batch_handle != "pad"):
                self._left_over = samples if self.last_batch_handle == "roll_over" else []
                raise StopIteration
        if pad := self.batch_size - len(samples):
            self._fill(samples)
            samples = (samples * self.batch_size)[: self.batch_size]  # if there are fewer than half a batch
            self._allow_read = self.last_batch_handle != "pad"
        images, labels = zip(*samples, strict=True)
        data = _stack("images", images, (self.batch_size, *self.data_shape))
        return DataBatch([data], [_stack("labels", labels, self.provide_label[0][1])], pad=pad)

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ValueError(f"expected a data_shape of (3, height, width), got {data_shape}")

    def check_valid_image(self, data: Any) -> None:
        if not data[0].shape:
            raise MXNetError(f"{self._source} has no pixels")

    def imdecode(self, s: bytes) -> NDArray:
        return decode_from(self._source, s, 1)

    def read_image(self, fname: str) -> bytes:
        with open(os.path.join(self.path_root or "", fname), "rb") as file:
            return file.read()

    def augmentation_transform(self, data: NDArray) -> NDArray:
        for augmenter in self.auglist:
            data = augmenter(data)
        return data

    def postprocess_data(self, datum: NDArray) -> NDArray:
        """The last step, which puts channels first."""
        return datum.transpose((2, 0, 1))
