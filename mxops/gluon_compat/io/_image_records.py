"""The iterator that decodes and augments the images of .rec files in threads."""

import itertools
import math
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch

from mxops.gluon_compat._core.context import cpu
from mxops.gluon_compat.io._detection_records import DetectionLoader, DetectionOptions
from mxops.gluon_compat.io._file_iterator import MXDataIter
from mxops.gluon_compat.io._image_loading import Batch, ClassLoader, Loader
from mxops.gluon_compat.io._image_options import ImageOptions, RecordOptions, parse_options
from mxops.gluon_compat.io.io import DataDesc
from mxops.gluon_compat.ndarray._array import NDArray, wrap

_BATCHES_AHEAD = 4
# A task has a seed of its own and a size that the threads do not decide, so neither do they decide the draws.
_IMAGES_PER_TASK = 32
_BYTES_PER_TASK = 2**18  # of pixels: few enough to stay in the cache


class _Plan(NamedTuple):
    places: list[int]
    seed: int
    pad: int
    carried: list[int]  # what is left for the next epoch of the pass that filled this batch up


class _Coming(NamedTuple):
    plan: _Plan
    batch: Batch
    tasks: list[Future]

    def finished(self) -> Batch:
        for task in self.tasks:
            task.result()
        return self.batch


class ImageRecordIter(MXDataIter):
    """Batches of `data_shape`, (channels, height, width), from the RGB images in `path_imgrec`.

    With `round_batch`, the last batch is filled up from the next pass, and the next epoch begins after those
    images. Without it, the filling is zeros. `ImageOptions` lists the arguments.
    """

    _dtype: str | None = None
    _kinds: tuple[type[RecordOptions], type[Loader]] = ImageOptions, ClassLoader

    def __init__(self, **kwargs: Any) -> None:
        self._options = options = parse_options(
            self._kinds[0], kwargs | ({"dtype": self._dtype} if self._dtype else {})
        )
        super().__init__(options.batch_size)
        self._loader = self._kinds[1](options)
        self._shuffler = Random(f"{options.seed} {options.shuffle_chunk_seed}")
        self._seeds = Random(options.seed)
        self._pid: int | None = None
        self._carried: list[int] = []
        self._coming: deque[_Coming] = deque()
        self.reset()
        self._batch = self._coming[0].finished()  # a fault in the file or the options shows here
        self.provide_data = [DataDesc(options.data_name, self.getdata().shape, self.getdata().dtype)]
        self.provide_label = [DataDesc(options.label_name, self.getlabel().shape)]

    def _new_pass(self) -> list[int]:
        places = self._loader.records.places
        return self._shuffler.sample(places, len(places)) if self._options.shuffle else places

    def _plan_epoch(self, places: list[int]) -> Iterator[_Plan]:
        size = self.batch_size
        for start in range(0, len(places), size):
            chosen, carried = places[start : start + size], []
            pad = size - len(chosen)
            while self._options.round_batch and (missing := size - len(chosen)):
                following = self._new_pass()
                chosen, carried = chosen + following[:missing], following[missing:]
            yield _Plan(chosen, self._seeds.getrandbits(64), pad, carried)

    def _started(self, plan: _Plan) -> _Coming:
        batch, count = self._loader.empty(self.batch_size, plan.pad), len(plan.places)
        if count < self.batch_size:
            batch.data[count:] = 0
        share = min(_IMAGES_PER_TASK, _BYTES_PER_TASK // math.prod(self._options.data_shape) + 1)
        tasks = [
            self._threads.submit(
                self._loader.load, batch, first, plan.places[first : first + share], plan.seed + first
            )
            for first in range(0, count, share)
        ]
        return _Coming(plan, batch, tasks)

    def _look_ahead(self) -> None:
        if self._pid != os.getpid():  # a forked process has none of its parent's threads
            self._pid, self._threads = os.getpid(), ThreadPoolExecutor(self._options.preprocess_threads)
            self._coming = deque(self._started(coming.plan) for coming in self._coming)
        self._coming += map(self._started, itertools.islice(self._plans, _BATCHES_AHEAD - len(self._coming)))

    def reset(self) -> None:
        for coming in self._coming if self._pid == os.getpid() else ():
            for task in coming.tasks:
                task.cancel()
        self._coming.clear()
        self._plans, self._carried = self._plan_epoch(self._carried or self._new_pass()), []
        self._look_ahead()

    def iter_next(self) -> bool:
        self._look_ahead()
        if not self._coming:
            return False
        coming = self._coming.popleft()
        self._carried = coming.plan.carried
        self._batch = coming.finished()
        return True

    def getdata(self) -> NDArray:
        return wrap(self._batch.data, cpu())

    def getlabel(self) -> NDArray:
        return wrap(torch.from_numpy(self._batch.label).squeeze(1), cpu())

    def getindex(self) -> np.ndarray:
        return self._batch.ids

    def getpad(self) -> int:
        return self._batch.pad


class ImageDetRecordIter(ImageRecordIter):
    """For detection. A row of labels is the image's channels, height and width, the length of its label, the
    label, and padding. `DetectionOptions` lists the arguments.
    """

    _kinds = DetectionOptions, DetectionLoader


class ImageRecordUInt8Iter(ImageRecordIter):
    """Gives the pixels without normalizing them."""

    _dtype = "uint8"


class ImageRecordInt8Iter(ImageRecordIter):
    """Subtracts the mean, and clips."""

    _dtype = "int8"
