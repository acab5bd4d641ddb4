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


def write(kind: type[NDArray], fname: Path, data: Any) -> None:
    if not isinstance(data, kind | list | dict):
        raise ValueError(f"save: expected an {kind.__name__}, a list or a dict, got {type(data).__name__}")
    names = list(data) if isinstance(data, dict) else []
    arrays = list(data.values()) if isinstance(data, dict) else data if isinstance(data, list) else [data]
    for items, wanted in ((names, str), (arrays, kind)):
        for item in items:
            if not isinstance(item, wanted):
                raise TypeError(f"save: expected {wanted.__name__}, got {type(item).__name__}")
    if any(array._kind is not kind for array in arrays):
        raise TypeError("nd.save takes NDArrays; save the arrays of mx.np with npx.save")
    records = list(map(to_record, arrays))
    if modes.numpy_shapes and any(record.stype != "default" for record in records):
        raise MXNetError("save: the format for numpy's shapes has no sparse arrays; use mx.np_shape(False)")
    # Outside mx.np_shape(), the format has no rank 0.
    records = [r if r.shape or r.numpy_shapes else r._replace(shape=(1,)) for r in records]
    try:
        with replacing(os.fspath(fname)) as file:
            write_file(file, records, names)
    except OSError as error:
        raise MXNetError(f"cannot save {os.fspath(fname)}: {error.strerror or error}") from error


def save(fname: Path, data: NDArray | list[NDArray] | dict[str, NDArray]) -> None:
    """Writes an array, a list or a dict in MXNet's format. If that fails, an earlier file stays as it was."""
    write(NDArray, fname, data)


def save_parameters(fname: Path, arrays: dict[str, NDArray]) -> None:
    """Of either kind."""
    save(fname, {name: array.as_nd_ndarray() for name, array in arrays.items()})


def _read(kind: type[NDArray], file: BinaryIO, source: str) -> Any:
    try:
        records, names = read_file(file if file.seekable() else io.BytesIO(file.read()))
        if not modes.numpy_shapes and any(record.numpy_shapes for record in records):
            raise MXNetError("it was saved with numpy's shapes, so load it within mx.np_shape(True)")
        if modes.numpy_shapes and any(
            0 in r.shape and not r.numpy_shapes and r.stype == "default" for r in records
        ):
            raise MXNetError(
                "a size of 0 meant 'unknown' when it was saved, so load it within mx.np_shape(False)"
            )
    except MXNetError as error:
        raise MXNetError(f"cannot load {source}: {error}") from None
    arrays = [from_record(kind, record) for record in records]
    return dict(zip(names, arrays, strict=True)) if names else arrays


def read(kind: type[NDArray], fname: Path) -> Any:
    path = os.fspath(fname)
    try:
        with open(path, "rb") as file:
            return _read(kind, file, path)
    except OSError as error:
        raise MXNetError(f"cannot load {path}: {error.strerror or error}") from error


def load(fname: Path) -> Any:
    """A dict of arrays if the file names them, and otherwise a list."""
    return read(NDArray, fname)


def load_frombuffer(buf: bytes) -> Any:
    """`load`, for the contents of a file."""
    return _read(NDArray, io.BytesIO(buf), "the buffer")
