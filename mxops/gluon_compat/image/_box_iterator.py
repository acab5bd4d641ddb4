"""The iterator over images with boxes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat._formats.pictures import pillow
from mxops.gluon_compat.image._augmenters import MEAN, STD
from mxops.gluon_compat.image._box_augmenters import CreateDetAugmenter, Labelled
from mxops.gluon_compat.image._iterator import ImageIter, Path, Sample
from mxops.gluon_compat.ndarray import NDArray

_BOX_FIELDS = 5
_log = logging.getLogger(__name__)


def _has_area(objects: np.ndarray) -> np.ndarray:
    return (objects[:, 3] > objects[:, 1]) & (objects[:, 4] > objects[:, 2])


def _as_numpy(values: Any) -> np.ndarray:
    return values.asnumpy() if isinstance(values, NDArray) else np.asarray(values)


class ImageDetIter(ImageIter):
    """`ImageIter` for detection. In a batch, each label has a row for each object, then rows of -1.

    A stored label is flat: the length of its header, the length of an object, the rest of the header, then
    the objects. Without an `aug_list`, other keywords go to `CreateDetAugmenter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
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
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        files = path_imgrec, path_imglist, path_root, path_imgidx
        order = shuffle, part_index, num_parts
        names = data_name, label_name
        augmenters = CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        super().__init__(
            batch_size,
            data_shape,
            1,
            *files,
            *order,
            augmenters,
            imglist,
            *names,
            "float32",
            last_batch_handle,
        )
        self._set_label_shape(self._estimate_label_shape())

    def _set_label_shape(self, shape: Sequence[int]) -> None:
        self.label_shape = shape
        self.provide_label = [(self.provide_label[0][0], (self.batch_size, *shape))]

    def _rest_of_epoch(self) -> Iterator[tuple[Any, bytes]]:
        return iter(self.next_sample, None)

    def _estimate_label_shape(self) -> tuple[int, int]:
        self.reset()
        shapes = [self._parse_label(label).shape for label, _ in self._rest_of_epoch()]
        self.reset()
        if len(widths := {width for _, width in shapes}) != 1:
            raise RuntimeError(f"expected labels whose objects all have one length, got {sorted(widths)}")
        return max(shapes)

    def _parse_label(self, label: Any) -> np.ndarray:
        flat = _as_numpy(label).ravel()
        if flat.size < 2 + _BOX_FIELDS or not (
            2 <= flat[0] < flat.size and _BOX_FIELDS <= flat[1] < flat.size
        ):
            raise RuntimeError(f"{self._source}: the label {flat[:8]} is not a header followed by boxes")
        body, width = flat[int(flat[0]) :], int(flat[1])
        if body.size % width:
            raise RuntimeError(f"{self._source}: {body.size} label values are not whole objects of {width}")
        objects = body.reshape(-1, width)
        if not (valid := _has_area(objects)).any():
            raise RuntimeError(f"{self._source}: no box in the label has an area")
        return objects[valid]

    def _check_valid_label(self, label: np.ndarray) -> None:
        if label.ndim != 2 or label.shape[1] < _BOX_FIELDS:
            raise RuntimeError(f"expected a label with a row of 5 or more for each object, got {label.shape}")
        if not (_has_area(label) & (label[:, 0] >= 0)).any():
            raise RuntimeError("the label has no valid object")

    def _augmented(self, label: Any, content: bytes) -> Labelled | None:
        try:
            data = self.imdecode(content)
            self.check_valid_image([data])
            data, objects = self.augmentation_transform(data, self._parse_label(label))
            self._check_valid_label(objects)
        except NotImplementedError:
            raise
        except RuntimeError as error:
            _log.warning("skipping %s: %s", self._source, error)
            return None
        return data, objects

    def _prepare(self, label: Any, content: bytes) -> Sample | None:
        if (sample := self._augmented(label, content)) is None:
            return None
        data, objects = sample
        rows = np.full(self.label_shape, -1, np.float32)
        rows[: len(objects)] = objects
        return self.postprocess_data(data), rows

    def augmentation_transform(self, data: NDArray, label: np.ndarray) -> Labelled:  # type: ignore[override]
        for augmenter in self.auglist:
            data, label = augmenter(data, label)
        return data, label

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or label_shape[1] != width:
            raise ValueError(f"expected a label_shape of ({count} or more, {width}), got {label_shape}")

    def reshape(
        self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None
    ) -> None:
        """Changes the shapes of a batch. The augmenters have to give the new `data_shape`."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = data_shape
            self.provide_data = [(self.provide_data[0][0], (self.batch_size, *data_shape))]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self._set_label_shape(label_shape)

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Gives both iterators the larger of their label shapes, and returns `it`."""
        if not isinstance(it, ImageDetIter) or it.label_shape[1] != self.label_shape[1]:
            raise AssertionError(f"expected an ImageDetIter whose objects have {self.label_shape[1]} values")
        shape = max(self.label_shape[0], it.label_shape[0]), self.label_shape[1]
        for iterator in (self, it):
            iterator.reshape(label_shape=shape)
        if verbose:
            _log.info("both iterators have the label shape %s", shape)
        return it

    def draw_next(
        self,
        color: Sequence[float] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: Mapping[int, str] | None = None,
    ) -> Iterator[np.ndarray]:
        """The augmented images as BGR, with their boxes drawn. `mean` and `std` undo a normalization."""
        if waitKey is not None:
            raise NotImplementedError("ImageDetIter.draw_next with waitKey, which opens a window")
        mean = _as_numpy(MEAN if mean is True else 0 if mean is None else mean)
        std = _as_numpy(STD if std is True else 1 if std is None else std)
        for label, content in self._rest_of_epoch():
            if (sample := self._augmented(label, content)) is None:
                continue
            pixels = sample[0].asnumpy() * std + mean
            pixels = (pixels.clip(0, 255) if clip else pixels).astype(np.uint8)
            picture = pillow().Image.fromarray(pixels[..., ::-1])
            pen = pillow().ImageDraw.Draw(picture)
            for kind, *corners in sample[1][:, :_BOX_FIELDS].tolist():
                box = (np.array(corners) * (picture.size * 2)).astype(int).tolist()
                ink = tuple(map(int, np.random.rand(3) * 255 if color is None else color))
                pen.rectangle(box, outline=ink, width=thickness)
                if id2labels and int(kind) in id2labels:
                    pen.text((box[0] + thickness, box[1] + thickness), str(id2labels[int(kind)]), ink)
            yield np.array(picture)
