"""Turns image records into the rows of a batch."""

import bisect
import contextlib
import os
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat import recordio
from mxops.gluon_compat._core.context import cpu
from mxops.gluon_compat._core.dtypes import torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats import listings, pictures
from mxops.gluon_compat._formats.records import RecordFile
from mxops.gluon_compat.io._image_options import ImageOptions, RecordOptions
from mxops.gluon_compat.io._image_steps import Pixels, augmented, cropped_together
from mxops.gluon_compat.ndarray._array import wrap

Prepared = tuple[Any, Any, Sequence[bool]]  # the images, the rows of labels, and which are yet to be mirrored

# A small file of small records is kept in memory: threads that read them would mostly wait for the GIL.
_HELD_FILE_BYTES, _HELD_RECORD_BYTES = 2**28, 2**13
_FLAGS = {1: 0, 3: 1, 4: -1}  # how to decode, by the number of channels


class _Records:
    """One part of one or more files. A record's place is its offset in the files joined together."""

    def __init__(self, options: RecordOptions) -> None:
        self._files = [RecordFile(path) for path in options.path_imgrec.rstrip(";").split(";")]
        *self._starts, size = np.cumsum([0, *(file.size for file in self._files)]).tolist()
        self.size = size // options.num_parts
        if options.path_imgidx:
            if len(self._files) > 1:
                raise NotImplementedError("ImageRecordIter with path_imgidx and several .rec files")
            places = sorted(offset for _, offset in _read_text(listings.read_index, options.path_imgidx))
            share = -(-len(places) // options.num_parts)
            self.places = places[options.part_index * share :][:share]
        else:
            share = 4 * -(-size // (4 * options.num_parts))
            places = [
                at + offset
                for at, file in zip(self._starts, self._files, strict=True)
                for offset in file.offsets()
            ]
            self.places = [place for place in places if place // share == options.part_index]
        if not self.places:
            raise MXNetError(f"part {options.part_index} of {options.path_imgrec} has no records")

    def read(self, place: int) -> tuple[str, bytes]:
        """A name for errors, and the record."""
        number = bisect.bisect(self._starts, place) - 1
        file, offset = self._files[number], place - self._starts[number]
        return f"the record at byte {offset} of {file.path}", file.read(offset)[0]


def _read_text(read: Any, path: str, *options: Any) -> Any:
    try:
        return read(path, *options)
    except OSError as error:
        raise MXNetError(f"cannot read {path}: {error.strerror}") from None


class Batch(NamedTuple):
    data: Tensor
    label: np.ndarray
    ids: np.ndarray
    pad: int


class Loader:
    """Threads share it. It works in numpy, whose calls cost less than torch's and start no threads."""

    def __init__(self, options: RecordOptions) -> None:
        self.options, self.records = options, _Records(options)
        self.dtype = torch_dtype(options.dtype)
        self._listed = None
        if options.path_imglist:
            rows = _read_text(listings.read_image_list, options.path_imglist, False)
            width = options.label_width if options.label_width > 0 else None
            self._listed = {row.key: row.label[:width] for row in rows}
        places = self.records.places
        is_small = self.records.size <= min(_HELD_FILE_BYTES, _HELD_RECORD_BYTES * len(places))
        self._held = {}
        for place in places if is_small else ():
            with contextlib.suppress(MXNetError):  # a damaged record spoils only its own batch
                self._held[place] = self.unpacked(place)
        self.row_width = self._row_width()
        channels = "rgba"[: options.data_shape[0]]
        self._mean, std = (
            np.array([getattr(options, f"{kind}_{name}") for name in channels], np.float32)[:, None, None]
            for kind in ("mean", "std")
        )
        self._gain = np.float32(options.scale) / np.where(std == 0, np.float32(1), std)
        if options.mean_img and self.dtype is not torch.uint8:
            self._mean = self._mean_image(options.mean_img).numpy()

    def _row_width(self) -> int:
        return self.options.label_width

    def _prepared(
        self, images: list[Pixels], labels: Any, randoms: list[Random], sources: Sequence[str]
    ) -> Prepared:
        raise NotImplementedError

    def _mean_image(self, path: str) -> Tensor:
        if not os.path.exists(path):
            total, row = torch.zeros(self.options.data_shape, dtype=torch.float64), self.empty(1, 0)
            for place in self.records.places:
                self.load(row, 0, [place], place)
                total += row.data[0]
            nd.save(path, {"mean_img": wrap((total / len(self.records.places)).float(), cpu())})
        loaded = nd.load(path)
        arrays = list(loaded.values() if isinstance(loaded, dict) else loaded)
        if (shapes := [array.shape for array in arrays]) != [self.options.data_shape]:
            raise MXNetError(f"expected one array of shape {self.options.data_shape} in {path}, got {shapes}")
        return arrays[0]._tensor.cpu().float()

    def empty(self, size: int, pad: int) -> Batch:
        data = torch.empty(size, *self.options.data_shape, dtype=self.dtype)
        return Batch(data, np.zeros((size, self.row_width), np.float32), np.zeros(size, np.uint64), pad)

    def unpacked(self, place: int) -> tuple[str, int, Any, bytes]:
        """A name for errors, the id, the label and the image file."""
        source, record = self.records.read(place)
        header, content = recordio._unpack_from(source, record)
        label = header.label if self._listed is None else self._listed.get(header.id)
        if label is None:
            raise MXNetError(f"{self.options.path_imglist} has no line for the id {header.id}, of {source}")
        count, width = getattr(label, "size", 1), self.options.label_width
        if count != width > 0:
            raise MXNetError(f"label_width is {width}, but {source} has {count} labels")
        return source, header.id, label, content

    def _decoded(self, sources: Sequence[str], contents: Sequence[bytes]) -> list[Pixels]:
        channels = self.options.data_shape[0]
        images = pictures.decode_records(contents, _FLAGS[channels], sources)
        for source, image in zip(sources, images, strict=True):
            if image.shape[2] != channels:
                raise MXNetError(f"data_shape has {channels} channels, but {source} has {image.shape[2]}")
        return images

    def load(self, batch: Batch, first_row: int, places: Sequence[int], seed: int) -> None:
        rows, seed_aug = slice(first_row, first_row + len(places)), self.options.seed_aug
        records = [self._held.get(place) or self.unpacked(place) for place in places]
        sources, batch.ids[rows], labels, contents = zip(*records, strict=True)
        if seed_aug is None:
            randoms = [Random(seed)] * len(places)
        else:
            randoms = [Random((seed_aug << 48) + place) for place in places]
        images, labels, mirrors = self._prepared(self._decoded(sources, contents), labels, randoms, sources)
        batch.label[rows] = np.array(labels).reshape(len(places), -1)
        planes = np.asarray(images).transpose(0, 3, 1, 2)
        out = batch.data.numpy()[rows]
        if (mirrored := np.flatnonzero(mirrors)).size:
            planes = np.ascontiguousarray(planes)
            planes[mirrored] = planes[mirrored, :, :, ::-1]
        if self.dtype is torch.int8:
            out[:] = (planes - self._mean.round()).clip(-128, 127)
        else:
            out[:] = planes
        if self.dtype is torch.float32:
            self._normalize(out, mirrors, randoms)

    def _normalize(self, out: np.ndarray, mirrors: Sequence[bool], randoms: Sequence[Random]) -> None:
        if self._mean.shape[2] > 1:  # a mean image is mirrored with the pixels
            for image, is_mirrored in zip(out, mirrors, strict=True):
                image -= self._mean[..., ::-1] if is_mirrored else self._mean
        else:
            out -= self._mean
        out *= self._gain


class ClassLoader(Loader):
    options: ImageOptions

    def _prepared(
        self, images: list[Pixels], labels: Any, randoms: list[Random], sources: Sequence[str]
    ) -> Prepared:
        options = self.options
        mirrors = [options.mirror or (options.rand_mirror and random.random() < 0.5) for random in randoms]
        if options.seed_aug is None and (crops := cropped_together(images, options, randoms[0])) is not None:
            return crops, labels, mirrors
        return (
            [augmented(image, options, random) for image, random in zip(images, randoms, strict=True)],
            labels,
            mirrors,
        )

    def _normalize(self, out: np.ndarray, mirrors: Sequence[bool], randoms: Sequence[Random]) -> None:
        super()._normalize(out, mirrors, randoms)
        contrast, illumination = self.options.max_random_contrast, self.options.max_random_illumination
        if contrast or illumination:
            for image, random in zip(out, randoms, strict=True):
                image *= 1 + random.uniform(-contrast, contrast)
                image += self._gain * random.uniform(-illumination, illumination)
