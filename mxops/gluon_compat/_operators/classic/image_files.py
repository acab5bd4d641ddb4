"""The operators behind `mx.image`, which MXNet takes from OpenCV."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats import pictures
from mxops.gluon_compat._operators.attributes import Floats
from mxops.gluon_compat._operators.checks import has_rank
from mxops.gluon_compat._operators.classic.image_resize import resize
from mxops.gluon_compat._operators.table import operator

_BORDERS = {1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}


def decoded(content: bytes, flag: int, to_rgb: bool, source: str = "the buffer") -> Tensor:
    if flag not in (0, 1):
        raise NotImplementedError(f"decoding to an NDArray with flag={flag}; 1 gives colour and 0 grey")
    return torch.from_numpy(np.atleast_3d(pictures.decode(content, flag, to_rgb, source, upright=False)))


@operator("_cvimdecode")
def decode(buf: Tensor, *, flag: int = 1, to_rgb: bool = True) -> Tensor:
    if buf.dtype is not torch.uint8:
        raise MXNetError("expected the bytes of an image file, as uint8")
    return decoded(buf.cpu().numpy().tobytes(), flag, to_rgb)


@operator("_cvimread")
def read(*, filename: str, flag: int = 1, to_rgb: bool = True) -> Tensor:
    try:
        content = Path(filename).read_bytes()
    except OSError as error:
        raise MXNetError(f"cannot read {filename}: {error.strerror}") from None
    return decoded(content, flag, to_rgb, filename)


@operator("_cvimresize")
def resize_to(src: Tensor, *, w: int, h: int, interp: int = 1) -> Tensor:
    has_rank("an image", src, 3)
    return resize(src.detach(), size=(w, h), interp=interp)


@operator("_cvcopyMakeBorder")
def add_border(
    src: Tensor,
    *,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Floats = (),
) -> Tensor:
    """`type` 0 fills with `value`, or `values` by channel. 1 repeats the edge, 2 and 4 reflect, 3 wraps."""
    has_rank("an image", src, 3)
    if min(top, bot, left, right) < 0:
        raise MXNetError(f"expected borders of at least 0, got {(top, bot, left, right)}")
    height, width, channels = src.shape
    if type in _BORDERS:
        rows = np.pad(np.arange(height), (top, bot), _BORDERS[type])  # type: ignore[call-overload]
        columns = np.pad(np.arange(width), (left, right), _BORDERS[type])  # type: ignore[call-overload]
        return src.detach()[rows][:, columns]
    if type != 0:
        raise MXNetError(f"expected a border type from 0 to 4, got {type}")
    colour = np.array((values + (0,) * channels)[:channels] if values else (value,) * channels)
    if not src.is_floating_point():
        colour = np.rint(colour).clip(torch.iinfo(src.dtype).min, torch.iinfo(src.dtype).max)
    result = src.new_tensor(colour).repeat(top + height + bot, left + width + right, 1)
    result[top : top + height, left : left + width] = src.detach()
    return result
