"""`nd.save` and `nd.load`."""

import io
import os
from typing import Any, BinaryIO

from mxops.gluon_compat._arrays.records import from_record, to_record
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._formats.arrays import read_file, write_file
from mxops.gluon_compat._formats.atomic import replacing
from mxops.gluon_compat.ndarray._array import NDArray

Path = str | os.PathLike[str]


def save(fname: Path, data: NDArray | list[NDArray] | dict[str, NDArray]) -> None:
    """Writes an array, a list or a dict in MXNet's format. If that fails, an earlier file stays as it was."""
    if not isinstance(data, NDArray | list | dict):
        raise ValueError(f"save: expected an NDArray, a list or a dict, got {type(data).__name__}")
    names = list(data) if isinstance(data, dict) else []
    arrays = list(data.values()) if isinstance(data, dict) else data if isinstance(data, list) else [data]
    for items, kind in ((names, str), (arrays, NDArray)):
        for item in items:
            if not isinstance(item, kind):
                raise TypeError(f"save: expected {kind.__name__}, got {type(item).__name__}")
    # Outside mx.np_shape(), the format has no rank 0.
    records = [r if r.shape or r.numpy_shapes else r._replace(shape=(1,)) for r in map(to_record, arrays)]
    try:
        with replacing(os.fspath(fname)) as file:
            write_file(file, records, names)
    except OSError as error:
        raise MXNetError(f"cannot save {os.fspath(fname)}: {error.strerror or error}") from error


def _read(file: BinaryIO, source: str) -> Any:
    try:
        records, names = read_file(file if file.seekable() else io.BytesIO(file.read()))
        if not modes.numpy_shapes and any(record.numpy_shapes for record in records):
            raise MXNetError("it was saved with numpy's shapes, so load it within mx.np_shape(True)")
    except MXNetError as error:
        raise MXNetError(f"cannot load {source}: {error}") from None
    arrays = [from_record(NDArray, record) for record in records]
    return dict(zip(names, arrays, strict=True)) if names else arrays


def load(fname: Path) -> Any:
    """A dict of arrays if the file names them, and otherwise a list."""
    path = os.fspath(fname)
    try:
        with open(path, "rb") as file:
            return _read(file, path)
    except OSError as error:
        raise MXNetError(f"cannot load {path}: {error.strerror or error}") from error


def load_frombuffer(buf: bytes) -> Any:
    """`load`, for the contents of a file."""
    return _read(io.BytesIO(buf), "the buffer")
