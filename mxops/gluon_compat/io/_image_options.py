"""The arguments of the iterators over image records. As for an operator, each may also be given as text."""

import dataclasses
import warnings
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeVar

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape, parser_for
from mxops.gluon_compat._operators.classic.image_resize import BY_CHANCE, BY_DIRECTION, LANCZOS

# They tune MXNet's buffers and logs, and do not change a batch.
_WITHOUT_EFFECT = {"ctx", "device_id", "prefetch_buffer", "shuffle_chunk_size", "verbose"}
_ANY_SIZE = 1e10


@dataclasses.dataclass(frozen=True)
class RecordOptions:
    """What classification and detection share."""

    reader: ClassVar[str]

    path_imgrec: str  # a file, or several with ';' between them
    data_shape: Shape
    batch_size: int
    path_imglist: str = ""  # labels by id, which replace those in the records
    path_imgidx: str = ""
    label_width: int = 1
    data_name: str = "data"
    label_name: str = "softmax_label"
    dtype: Literal["float32", "uint8", "int8", None] = None
    preprocess_threads: int = 4
    num_parts: int = 1
    part_index: int = 0
    round_batch: bool = True
    shuffle: bool = False
    seed: int = 0
    shuffle_chunk_seed: int = 0
    seed_aug: int | None = None  # if given, each epoch has the same draws
    resize: int = -1
    inter_method: int = 1
    mean_img: str = ""  # written first, if there is no such file
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    scale: float = 1
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1

    def _needs(self) -> dict[str, bool]:
        shape = self.data_shape
        return {
            f"a data_shape of (1, 3 or 4 channels, height, width), got {shape}": (
                len(shape) == 3 and shape[0] in (1, 3, 4) and min(shape) > 0
            ),
            "a positive batch_size and preprocess_threads": (
                min(self.batch_size, self.preprocess_threads) > 0
            ),
            f"part_index {self.part_index} to be one of the {self.num_parts} parts": (
                0 <= self.part_index < self.num_parts
            ),
            f"an inter_method from 0 to 4, or 9 or 10, got {self.inter_method}": (
                self.inter_method in (*range(LANCZOS + 1), BY_DIRECTION, BY_CHANCE)
            ),
        }

    def __post_init__(self) -> None:
        for need, is_met in self._needs().items():
            if not is_met:
                raise MXNetError(f"{self.reader}: expected {need}")


@dataclasses.dataclass(frozen=True)
class ImageOptions(RecordOptions):
    reader = "ImageRecordIter"

    aug_seq: Literal["aug_default"] = "aug_default"
    # The steps after `resize`, in the order in which they are taken.
    rotate: int = -1
    rotate_list: Shape = ()
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    max_aspect_ratio: float = 0
    min_aspect_ratio: float | None = None
    max_random_scale: float = 1
    min_random_scale: float = 1
    max_img_size: float = _ANY_SIZE
    min_img_size: float = 0
    fill_value: int = 255
    pad: int = 0
    rand_crop: bool = False
    max_crop_size: int = -1
    min_crop_size: int = -1
    random_resized_crop: bool = False
    max_random_area: float = 1
    min_random_area: float = 1
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0
    mirror: bool = False
    rand_mirror: bool = False
    max_random_contrast: float = 0
    max_random_illumination: float = 0

    @cached_property
    def aspects(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    @cached_property
    def scales(self) -> tuple[float, float]:
        return self.min_random_scale, self.max_random_scale

    @cached_property
    def crop_sizes(self) -> tuple[int, int] | None:
        sizes = self.min_crop_size, self.max_crop_size
        return None if sizes == (-1, -1) else sizes

    @cached_property
    def warps(self) -> bool:
        return (
            max(self.rotate, len(self.rotate_list), self.max_rotate_angle, self.max_shear_ratio) > 0
            or self.scales != (1, 1)
            or (self.aspects != (1, 1) and not self.random_resized_crop)
            or (self.min_img_size, self.max_img_size) != (0, _ANY_SIZE)
        )

    @cached_property
    def only_crops(self) -> bool:
        colours = self.brightness, self.contrast, self.saturation, self.random_h, self.random_s, self.random_l
        resizes = self.resize > 0 or self.random_resized_crop or self.crop_sizes
        return not (resizes or self.warps or any(colours) or self.pca_noise)

    def _needs(self) -> dict[str, bool]:
        shape, sizes = self.data_shape, self.crop_sizes
        return super()._needs() | {
            "a positive label_width": self.label_width > 0,
            f"0 < min_crop_size <= max_crop_size, got {sizes}": not sizes or 0 < sizes[0] <= sizes[1],
            f"positive aspect ratios and scales, got {self.aspects} and {self.scales}": (
                min(self.aspects + self.scales) >= 0 and min(max(self.aspects), max(self.scales)) > 0
            ),
            "random_resized_crop without rand_crop, random scales or crop sizes": (
                not self.random_resized_crop or not (self.rand_crop or self.scales != (1, 1) or sizes)
            ),
            "3 channels for saturation, random_h, random_s, random_l and pca_noise": shape[:1] == (3,)
            or not (self.saturation or self.random_h or self.random_s or self.random_l or self.pca_noise),
        }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warps and self.inter_method == LANCZOS:
            raise NotImplementedError("ImageRecordIter with inter_method=4 and rotation, shear or scaling")


_Options = TypeVar("_Options", bound=RecordOptions)


def parse_options(kind: type[_Options], given: dict[str, Any]) -> _Options:
    fields = dataclasses.fields(kind)
    if unknown := sorted(given.keys() - {field.name for field in fields} - _WITHOUT_EFFECT):
        warnings.warn(f"{kind.reader} ignores {', '.join(unknown)}, as in MXNet", stacklevel=3)
    values = {}
    for field in fields:
        if (value := given.get(field.name)) is not None:
            try:
                values[field.name] = parser_for(field.type)(value)
            except ValueError as error:
                raise MXNetError(
                    f"{kind.reader}: bad {field.name}: expected {error}, got {value!r}"
                ) from None
        elif field.default is dataclasses.MISSING:
            raise MXNetError(f"{kind.reader}: missing {field.name}")
    return kind(**values)
