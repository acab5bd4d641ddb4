"""Arrays to and from the records of MXNet's files and pickles."""

import io
import os
from typing import Any, BinaryIO

from mxops.gluon_compat._modes import modes
from mxops.gluon_compat.base import MXNetError
from mxops.gluon_compat.context import cpu, gpu, num_gpus
from mxops.gluon_compat.formats.arrays import Record, read_file, read_record, write_file, write_record
from mxops.gluon_compat.formats.atomic import replacing
from mxops.gluon_compat.ndarray import sparse
from mxops.gluon_compat.ndarray._array import NDArray, wrap

Path = str | os.PathLike[str]


def _record(array: NDArray) -> Record:
    device = array._ctx.device_typeid, array._ctx.device_id
    if array.stype != "default":
        return Record(array.stype, array.shape, array._parts(), device, False)
    return Record("default", array.shape, [array._tensor], device, modes.numpy_shapes)


def _array(record: Record) -> NDArray:
    """On the GPU that it was saved from, if there is one, and otherwise on cpu(0)."""
    device_type, device_id = record.device
    ctx = gpu(device_id) if device_type == gpu().device_typeid and 0 <= device_id < num_gpus() else cpu()
    parts = [part.to(ctx._device) for part in record.parts]
    if record.stype == "default":
        return wrap(parts[0], ctx)
    return sparse._from_parts(record.stype, record.shape, parts, ctx)


def to_bytes(array: NDArray) -> bytearray:
    record, buffer = _record(array), io.BytesIO()
    write_record(buffer, record._replace(numpy_shapes=record.numpy_shapes or not record.shape))
    return bytearray(buffer.getbuffer())


def from_bytes(raw: bytes | bytearray) -> NDArray:
    try:
        return _array(read_record(io.BytesIO(raw)))
    except MXNetError as error:
        raise MXNetError(f"cannot unpickle an array: {error}") from None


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
    records = [r if r.shape or r.numpy_shapes else r._replace(shape=(1,)) for r in map(_record, arrays)]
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
    arrays = list(map(_array, records))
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
