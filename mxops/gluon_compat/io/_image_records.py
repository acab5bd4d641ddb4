"""The iterator that decodes and augments the images of .rec files in threads."""

import bisect
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
from mxops.gluon_compat.io._file_iterator import MXDataIter
from mxops.gluon_compat.io._image_options import ImageOptions, parse_options
from mxops.gluon_compat.io._image_steps import augmented
from mxops.gluon_compat.io.io import DataDesc
from mxops.gluon_compat.ndarray._array import NDArray, wrap

_Job = tuple[int, int]  # a record's place, and a seed, so that results do not depend on the threads
_BYTES_PER_TASK = 2**19  # of pixels: few enough to stay in the cache
_FLAGS = {1: 0, 3: 1, 4: -1}  # how to decode, by the number of channels


class _Records:
    """One part of one or more files. A record's place is its offset in the files joined together."""

    def __init__(self, options: ImageOptions) -> None:
        self._files = [RecordFile(path) for path in options.path_imgrec.rstrip(";").split(";")]
        *self._starts, size = np.cumsum([0, *(file.size for file in self._files)]).tolist()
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


def _read_text(read: Any, path: str) -> Any:
    try:
        return read(path)
    except OSError as error:
        raise MXNetError(f"cannot read {path}: {error.strerror}") from None


class _Batch(NamedTuple):
    data: Tensor
    label: np.ndarray
    ids: np.ndarray
    pad: int


class _Loader:
    """Puts records into rows of a batch. Threads share it."""

    def __init__(self, options: ImageOptions) -> None:
        self.options, self.records = options, _Records(options)
        self.dtype = torch_dtype(options.dtype)
        self._listed = None
        if options.path_imglist:
            rows = _read_text(listings.read_image_list, options.path_imglist)
            self._listed = {row.key: row.label[: options.label_width] for row in rows}
        channels = "rgba"[: options.data_shape[0]]
        self._mean, self._std = (
            torch.tensor([getattr(options, f"{kind}_{name}") for name in channels]).float().view(-1, 1, 1)
            for kind in ("mean", "std")
        )
        if options.mean_img and self.dtype is not torch.uint8:
            self._mean = self._mean_image(options.mean_img)

    def _mean_image(self, path: str) -> Tensor:
        if not os.path.exists(path):
            total, row = torch.zeros(self.options.data_shape, dtype=torch.float64), self.empty(1, 0)
            for place in self.records.places:
                self.load(row, 0, [(place, place)])
                total += row.data[0]
            nd.save(path, {"mean_img": wrap((total / len(self.records.places)).float(), cpu())})
        loaded = nd.load(path)
        arrays = list(loaded.values() if isinstance(loaded, dict) else loaded)
        if (shapes := [array.shape for array in arrays]) != [self.options.data_shape]:
            raise MXNetError(f"expected one array of shape {self.options.data_shape} in {path}, got {shapes}")
        return arrays[0]._tensor.cpu().float()

    def empty(self, size: int, pad: int) -> _Batch:
        data = torch.empty(size, *self.options.data_shape, dtype=self.dtype)
        return _Batch(
            data, np.zeros((size, self.options.label_width), np.float32), np.zeros(size, np.uint64), pad
        )

    def _label(self, source: str, header: Any) -> Any:
        label = header.label if self._listed is None else self._listed.get(header.id)
        if label is None:
            raise MXNetError(f"{self.options.path_imglist} has no line for the id {header.id}, of {source}")
        if np.size(label) != self.options.label_width:
            raise MXNetError(
                f"label_width is {self.options.label_width}, but {source} has {np.size(label)} labels"
            )
        return label

    def _normalize(self, pixels: Tensor, out: Tensor, draws: Tensor) -> None:
        """`draws` has three numbers from -1 to 1 for each image."""
        options = self.options
        coins, contrasts, illuminations = draws.T[..., None, None, None]
        is_mirrored = (coins.flatten() < 0) & options.rand_mirror | options.mirror
        planes = pixels.permute(0, 3, 1, 2)
        if self.dtype is torch.uint8:
            out.copy_(planes)
        elif self.dtype is torch.int8:
            out.copy_((planes - self._mean.round()).clamp_(-128, 127))
        else:
            gain = options.scale / self._std
            out.copy_(planes).sub_(self._mean).mul_(gain * (1 + contrasts * options.max_random_contrast))
            if options.max_random_illumination:
                out.add_(gain * illuminations, alpha=options.max_random_illumination)
        if is_mirrored.any():
            rows = is_mirrored.nonzero()[:, 0]
            out.index_copy_(0, rows, out.index_select(0, rows).flip(3))

    def _decode(self, source: str, content: bytes) -> Tensor:
        channels = self.options.data_shape[0]
        pixels = np.atleast_3d(pictures.decode(content, _FLAGS[channels], True, source, upright=True))
        if pixels.shape[2] != channels:
            raise MXNetError(f"data_shape has {channels} channels, but {source} has {pixels.shape[2]}")
        return torch.from_numpy(pixels)

    def load(self, batch: _Batch, first_row: int, jobs: Sequence[_Job]) -> None:
        images, draws = [], []
        for row, (place, seed) in enumerate(jobs, first_row):
            source, record = self.records.read(place)
            header, content = recordio._unpack_from(source, record)
            batch.label[row], batch.ids[row] = self._label(source, header), header.id
            random = Random(seed)
            images.append(augmented(self._decode(source, content), self.options, random))
            draws.append([random.uniform(-1, 1) for _ in range(3)])
        self._normalize(torch.stack(images), batch.data[first_row:][: len(jobs)], torch.tensor(draws))


class _Plan(NamedTuple):
    jobs: list[_Job]
    pad: int
    carried: list[int]  # what is left for the next epoch of the pass that filled this batch up


class ImageRecordIter(MXDataIter):
    """Batches of `data_shape`, (channels, height, width), from the RGB images in `path_imgrec`.

    With `round_batch`, the last batch is filled up from the next pass, and the next epoch begins after those
    images. Without it, the filling is zeros. `ImageOptions` lists the arguments.
    """

    _dtype: str | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._options = options = parse_options(kwargs | ({"dtype": self._dtype} if self._dtype else {}))
        super().__init__(options.batch_size)
        self._loader = _Loader(options)
        self._shuffler = Random(f"{options.seed} {options.shuffle_chunk_seed}")
        self._seeds = Random(options.seed)
        self._pid: int | None = None
        self._carried: list[int] = []
        self._tasks: list[Future] = []
        self.reset()
        self._batch = self._wait()  # a fault in the file or the options shows here
        self.provide_data = [DataDesc(options.data_name, self.getdata().shape, self.getdata().dtype)]
        self.provide_label = [DataDesc(options.label_name, self.getlabel().shape)]

    def _new_pass(self) -> list[int]:
        places = self._loader.records.places
        return self._shuffler.sample(places, len(places)) if self._options.shuffle else places

    def _plan_epoch(self, places: list[int]) -> Iterator[_Plan]:
        size, seed_aug = self.batch_size, self._options.seed_aug
        for start in range(0, len(places), size):
            chosen, carried = places[start : start + size], []
            pad = size - len(chosen)
            while self._options.round_batch and (missing := size - len(chosen)):
                following = self._new_pass()
                chosen, carried = chosen + following[:missing], following[missing:]
            seeds = [
                self._seeds.getrandbits(64) if seed_aug is None else (seed_aug << 48) + at for at in chosen
            ]
            yield _Plan(list(zip(chosen, seeds, strict=True)), pad, carried)

    def _start(self) -> None:
        """Sets the threads to work on the batch that `_plan` describes."""
        count = self._options.preprocess_threads
        if self._pid != os.getpid():  # a forked process has none of its parent's threads
            self._pid, self._threads = os.getpid(), ThreadPoolExecutor(count)
        if self._plan is None:
            return
        jobs = self._plan.jobs
        self._coming = self._loader.empty(self.batch_size, self._plan.pad)
        self._coming.data[len(jobs) :] = 0
        share = min(-(-len(jobs) // count), _BYTES_PER_TASK // self._coming.data[0].numel() + 1)
        self._tasks = [
            self._threads.submit(self._loader.load, self._coming, first, jobs[first : first + share])
            for first in range(0, len(jobs), share)
        ]

    def _wait(self) -> _Batch:
        if self._pid != os.getpid():
            self._start()
        for task in self._tasks:
            task.result()
        return self._coming

    def _advance(self) -> None:
        self._plan = next(self._plans, None)
        self._start()

    def reset(self) -> None:
        self._plans, self._carried = self._plan_epoch(self._carried or self._new_pass()), []
        self._advance()

    def iter_next(self) -> bool:
        if self._plan is None:
            return False
        self._carried = self._plan.carried
        try:
            self._batch = self._wait()
        finally:
            self._advance()
        return True

    def getdata(self) -> NDArray:
        return wrap(self._batch.data, cpu())

    def getlabel(self) -> NDArray:
        return wrap(torch.from_numpy(self._batch.label).squeeze(1), cpu())

    def getindex(self) -> np.ndarray:
        return self._batch.ids

    def getpad(self) -> int:
        return self._batch.pad


class ImageRecordUInt8Iter(ImageRecordIter):
    """Gives the pixels without normalizing them."""

    _dtype = "uint8"


class ImageRecordInt8Iter(ImageRecordIter):
    """Subtracts the mean, and clips."""

    _dtype = "int8"
