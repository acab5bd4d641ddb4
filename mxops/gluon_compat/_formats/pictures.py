"""Decodes and encodes image files with Pillow, giving the pixels that OpenCV gives."""

import functools
import importlib
import io
import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError

__all__ = ["accelerator", "decode", "decode_records", "encode", "pillow"]

_UNCHANGED, _GREY, _COLOUR = -1, 0, 1
# Pillow knows many more, and opens some of them by running other programs.
_READABLE = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
# Up to a frame that is grey or in three colours, with sides below 8192 pixels.
# Pillow judges whether a larger one is past its limit.
_ORDINARY_JPEG = re.compile(
    rb"\xff\xd8.*?\xff[\xc0-\xc2]\x00[\x0b\x11]\x08[\x00-\x1f].[\x00-\x1f]", re.DOTALL
)
_WRITABLE = {
    **dict.fromkeys([".jpg", ".jpeg", ".jpe"], "JPEG"),
    **dict.fromkeys([".tif", ".tiff"], "TIFF"),
    **dict.fromkeys([".ppm", ".pgm", ".pnm"], "PPM"),
    ".png": "PNG",
    ".bmp": "BMP",
    ".webp": "WEBP",
}


@functools.cache
def pillow() -> Any:
    try:
        import PIL.Image
        import PIL.ImageDraw
        import PIL.ImageOps
    except ImportError:
        raise ImportError("reading and writing images needs Pillow: pip install 'mxops[images]'") from None
    return PIL


@functools.cache
def accelerator(name: str) -> Any:
    """A library that is a faster way to the same pixels, or None if it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else pixels.take([2, 1, 0, 3][: pixels.shape[2]], 2)


def _grey(colours: np.ndarray, file_format: str) -> np.ndarray:
    if file_format == "PNG":  # libpng truncates
        return (colours @ np.array([9797, 19234, 3737], np.int32) >> 15).astype(np.uint8)
    return (colours @ np.array([4899, 9617, 1868], np.int32) + 8192 >> 14).astype(np.uint8)


def _pixels(picture: Any, flag: int, upright: bool) -> np.ndarray:
    file_format = picture.format
    if flag == _GREY and picture.mode == "RGB":
        picture.draft("L", None)  # a JPEG file has the grey values already
    picture.load()
    if upright and flag != _UNCHANGED and "exif" in picture.info and file_format in ("JPEG", "MPO"):
        pillow().ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I"):
        deep = np.array(picture).astype(np.uint16)
        if flag == _UNCHANGED:
            return deep
        picture = pillow().Image.fromarray((deep >> 8).astype(np.uint8))
    if flag != _COLOUR and picture.mode in ("1", "L"):
        return np.array(picture.convert("L"))
    if picture.mode == "CMYK":  # OpenCV divides by 256
        inks = np.array(picture, np.int32)
        white = 255 - inks[..., 3:]
        colours = (white - (inks[..., :3] * white >> 8)).astype(np.uint8)
    elif picture.has_transparency_data:
        colours = np.array(picture.convert("RGBA"))
        if file_format == "TIFF" and flag != _UNCHANGED:  # libtiff blends with black
            colours = ((colours * colours[..., 3:].astype(np.int32) + 127) // 255).astype(np.uint8)
        colours = colours if flag == _UNCHANGED else np.ascontiguousarray(colours[..., :3])
    else:
        colours = np.array(picture if picture.mode == "RGB" else picture.convert("RGB"))
    return _grey(colours, file_format) if flag == _GREY else colours


def decode(content: bytes, flag: int, to_rgb: bool, source: str, upright: bool) -> np.ndarray:
    """`flag` is 1 for three channels, 0 for grey, with no axis of channels, or -1 for what the file has.

    `upright` turns a JPEG image as its EXIF orientation says, unless `flag` is -1.
    """
    if flag not in (_UNCHANGED, _GREY, _COLOUR):
        raise NotImplementedError(f"decoding an image with flag={flag}; the choices are 1, 0 and -1")
    image = pillow().Image
    try:
        pixels = _pixels(image.open(io.BytesIO(content), formats=_READABLE), flag, upright)
    except image.UnidentifiedImageError:
        cause = (
            f"it is not an image in one of the formats {', '.join(_READABLE)}" if content else "it is empty"
        )
        raise MXNetError(f"cannot decode {source}: {cause}") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, image.DecompressionBombError) as error:
        raise MXNetError(f"cannot decode {source}: {error}") from None
    return pixels if to_rgb else _swap_red_and_blue(pixels)


def _plain_header(content: bytes) -> bytes | None:
    """The start of a JPEG file that needs neither turning nor Pillow's checks."""
    match = _ORDINARY_JPEG.match(content)
    return match[0] if match and b"Exif" not in match[0] else None


def decode_records(contents: Sequence[bytes], flag: int, sources: Sequence[str]) -> list[np.ndarray]:
    """Upright, in RGB, with an axis of channels. Little runs between two files, since that holds the GIL."""
    turbo = accelerator("simplejpeg") if flag == _COLOUR else None
    images, header = [], None
    for content, source in zip(contents, sources, strict=True):
        if turbo and not (header and content.startswith(header)):  # most files start as the last did
            header = _plain_header(content)
        if turbo and header:
            try:
                images.append(turbo.decode_jpeg(content))
                continue
            except ValueError:  # Pillow names the fault, or reads past it as MXNet does
                pass
        images.append(np.atleast_3d(decode(content, flag, True, source, upright=True)))
    return images


def encode(pixels: np.ndarray, extension: str, quality: int) -> bytes:
    """From grey, BGR or BGRA. `quality` is from 0 to 100 for JPEG, and the compression, to 9, for PNG."""
    if (file_format := _WRITABLE.get(extension.lower())) is None:
        raise ValueError(f"expected an image format among {', '.join(_WRITABLE)}, got {extension!r}")
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
        raise ValueError(f"expected the shape (height, width) and 1, 3 or 4 channels, got {pixels.shape}")
    if pixels.dtype == np.uint16 and file_format in ("PNG", "TIFF", "PPM"):
        if pixels.ndim == 3:
            raise NotImplementedError("encoding a colour image with 16 bits")
    elif pixels.dtype != np.uint8:
        pixels = np.rint(pixels).clip(0, 255).astype(np.uint8)
    picture = pillow().Image.fromarray(_swap_red_and_blue(pixels))
    options: dict[str, Any] = {"lossless": True} if file_format == "WEBP" else {}
    if file_format == "JPEG":
        options["quality"] = min(max(int(quality), 0), 100)
        picture = picture.convert("RGB") if picture.mode == "RGBA" else picture
    elif file_format == "PNG":
        options["compress_level"] = min(max(int(quality), 0), 9)
    picture.save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()
