"""Arrays to and from the records of MXNet's files and pickles."""

import io
from typing import Any

from mxops.gluon_compat._arrays.array import Array, SparseArrays, new_array
from mxops.gluon_compat._core.context import cpu, gpu, num_gpus
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._formats.arrays import Record, read_record, write_record


def to_record(array: Any) -> Record:
    device = array._ctx.device_typeid, array._ctx.device_id
    if array.stype != "default":
        return Record(array.stype, array.shape, array._parts(), device, False)
    return Record("default", array.shape, [array._tensor], device, modes.numpy_shapes)


def from_record(kind: type[Array], record: Record) -> Any:
    """On the GPU that it was saved from, if there is one, and otherwise on cpu(0)."""
    device_type, device_id = record.device
    ctx = gpu(device_id) if device_type == gpu().device_typeid and 0 <= device_id < num_gpus() else cpu()
    parts = [part.to(ctx._device) for part in record.parts]
    if record.stype == "default":
        return new_array(kind, parts[0], ctx)
    return SparseArrays.from_parts(record.stype, record.shape, parts, ctx)


def to_bytes(array: Array) -> bytearray:
    record, buffer = to_record(array), io.BytesIO()
    write_record(
        buffer, record._replace(numpy_shapes=record.numpy_shapes or array._is_numpy or not record.shape)
    )
    return bytearray(buffer.getbuffer())


def from_bytes(kind: type[Array], raw: bytes | bytearray) -> Any:
    try:
        return from_record(kind, read_record(io.BytesIO(raw)))
    except MXNetError as error:
        raise MXNetError(f"cannot unpickle an array: {error}") from None
