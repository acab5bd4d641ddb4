"""The files of `nd.save`, and the single records in pickles. Every number is little-endian.

    file:    u64 0x112, u64 0, u64 count, the records, u64 count of names (or 0), each as u64 length and UTF-8
    record:  u32 version, i32 storage type, [shape of the stored values], shape, i32 device type and id,
             i32 dtype, [i32 dtype and shape of each index array], the values, [the index arrays]
    shape:   i32 rank, i64 for each axis

The parts in brackets are for sparse arrays. A csr array has its indptr before its indices.
"""

import math
import os
import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._core.dtypes import STORAGE_TYPES, TYPE_FLAGS
from mxops.gluon_compat._core.errors import MXNetError

__all__ = ["Record", "read_file", "read_record", "write_file", "write_record"]

Shape = tuple[int, ...]

_FILE_MARK = 0x112
# Records from before these have no version: they start with the rank, and have u32 sizes.
_DENSE_ONLY, _CLASSIC, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DTYPES = {flag: dtype for dtype, flag in TYPE_FLAGS.items()}
_MAX_RANK = 64


class Record(NamedTuple):
    stype: str
    shape: Shape
    parts: Sequence[Tensor]  # the values, and then the indices and the indptr, if the storage type has them
    device: tuple[int, int]  # MXNet's numbers for the type and the id
    numpy_shapes: bool  # whether it is saved within mx.np_shape(), where a rank of 0 is real


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().data


def _packed(shape: Sequence[int]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def write_record(file: BinaryIO, record: Record) -> None:
    values, indices = record.parts[0], record.parts[:0:-1]
    header = struct.pack("<Ii", _NUMPY_SHAPES if record.numpy_shapes else _CLASSIC, len(indices))
    header += (_packed(values.shape) if indices else b"") + _packed(record.shape)
    header += struct.pack("<iii", *record.device, TYPE_FLAGS[values.dtype])
    header += b"".join(struct.pack("<i", TYPE_FLAGS[part.dtype]) + _packed(part.shape) for part in indices)
    file.write(header)
    for part in (values, *indices):
        file.write(_bytes_of(part.detach().cpu().contiguous()))


def write_file(file: BinaryIO, records: Sequence[Record], names: Sequence[str]) -> None:
    file.write(struct.pack("<3Q", _FILE_MARK, 0, len(records)))
    for record in records:
        write_record(file, record)
    file.write(struct.pack("<Q", len(names)))
    for name in map(str.encode, names):
        file.write(struct.pack("<Q", len(name)) + name)


class _Header(NamedTuple):
    record: Record  # without its parts
    parts: list[tuple[torch.dtype, Shape]]  # in the file's order
    offset: int


class _Reader:
    """Trusts no size before it has checked that the file holds so much."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.size = file, file.seek(0, os.SEEK_END)
        file.seek(0)

    def expect(self, count: int, what: str) -> None:
        position = self.file.tell()
        if count > self.size - position:
            raise MXNetError(
                f"it is truncated or damaged: expected {count} bytes for {what} at byte {position}, "
                f"but it ends at {self.size}"
            )

    def take(self, count: int, what: str) -> bytes:
        self.expect(count, what)
        return self.file.read(count)

    def numbers(self, layout: str, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}"), what))

    def shape(self, rank: int | None = None) -> Shape:
        code = "q" if rank is None else "I"
        if rank is None:
            (rank,) = self.numbers("i", "a rank")
        if not 0 <= rank <= _MAX_RANK:
            raise MXNetError(f"it is damaged: no array starts or goes on with {rank & 0xFFFFFFFF:#x}")
        shape = self.numbers(f"{rank}{code}", "a shape")
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**63:
            raise MXNetError(f"it is damaged: an array has the shape {shape}")
        return shape

    def dtype(self) -> torch.dtype:
        (flag,) = self.numbers("i", "a dtype")
        if flag not in _DTYPES:
            raise MXNetError(f"it is damaged: an array has the unknown dtype {flag}")
        return _DTYPES[flag]

    def header(self, is_pickled: bool = False) -> _Header:
        """Of the next record, whose values it skips."""
        (version,) = self.numbers("I", "an array")
        (storage,) = self.numbers("i", "a storage type") if version in (_CLASSIC, _NUMPY_SHAPES) else (0,)
        if not 0 <= storage < len(STORAGE_TYPES):
            raise MXNetError(f"it is damaged: an array has the unknown storage type {storage}")
        stored = self.shape() if storage else None
        shape = self.shape(None if _DENSE_ONLY <= version <= _NUMPY_SHAPES else version)
        if not shape and version != _NUMPY_SHAPES:
            raise MXNetError("it is damaged: an array has no shape")
        device_type, device_id = self.numbers("ii", "a context")
        parts = [(self.dtype(), shape if stored is None else stored)]
        parts += [(self.dtype(), self.shape()) for _ in range(storage)]
        if is_pickled and stored and not stored[0] and len(indices := parts[-1][1]) == 1:
            # MXNet notes how many values there are before it waits for them, and the indices afterwards.
            parts[0] = parts[0][0], (*indices, *(shape[1:] if storage == 1 else ()))
        size, offset = sum(dtype.itemsize * math.prod(sizes) for dtype, sizes in parts), self.file.tell()
        self.expect(size, f"an array of shape {shape}")
        self.file.seek(size, os.SEEK_CUR)
        record = Record(STORAGE_TYPES[storage], shape, (), (device_type, device_id), version == _NUMPY_SHAPES)
        return _Header(record, parts, offset)

    def names(self, array_count: int) -> list[str]:
        (count,) = self.numbers("Q", "the number of names")
        if count not in (0, array_count):
            raise MXNetError(f"it is damaged: it has {array_count} arrays and {count} names")
        try:
            return [self.take(self.numbers("Q", "a name")[0], "a name").decode() for _ in range(count)]
        except UnicodeDecodeError:
            raise MXNetError("it is damaged: a name is not UTF-8") from None

    def tensor(self, dtype: torch.dtype, shape: Shape) -> Tensor:
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        if self.file.readinto(_bytes_of(tensor)) != tensor.nbytes:  # type: ignore[attr-defined]
            raise MXNetError("it was truncated while it was being read")
        if dtype is torch.bool:  # torch relies on 0 and 1
            tensor.view(torch.uint8).clamp_(max=1)
        return tensor

    def record(self, header: _Header) -> Record:
        self.file.seek(header.offset)
        values, *indices = (self.tensor(*part) for part in header.parts)
        if indices:
            indices = _checked_indices(header.record, values, indices[::-1])
        return header.record._replace(parts=(values, *indices))


def _checked_indices(record: Record, values: Tensor, parts: list[Tensor]) -> list[Tensor]:
    def require(holds: object, problem: str) -> None:
        if not holds:
            raise MXNetError(f"it is damaged: a {record.stype} array of shape {record.shape} {problem}")

    shape, is_csr = record.shape, record.stype == "csr"
    require(len(shape) == 2 if is_csr else shape, "has the wrong number of axes")
    for part in parts:
        require(part.dim() == 1 and part.dtype in (torch.int32, torch.int64), "has malformed indices")
    indices, count = parts[0].long(), len(parts[0])
    require(values.shape == (count, *(() if is_csr else shape[1:])), "does not have one value for each index")
    require(not count or 0 <= indices.min() <= indices.max() < shape[is_csr], "has indices out of range")
    if not is_csr:
        return [indices]
    indptr = parts[1].long()
    if not count and not len(indptr):  # an array that was never written
        try:
            return [indices, torch.from_numpy(np.zeros(shape[0] + 1, np.int64))]  # takes no pages yet
        except (MemoryError, ValueError):
            require(False, "has too many rows")
    require(len(indptr) == shape[0] + 1, f"has an indptr of length {len(indptr)}")
    rises = indptr[0] == 0 and indptr[-1] == count and (indptr[:-1] <= indptr[1:]).all()
    require(rises, f"has an indptr that does not rise from 0 to {count}")
    return [indices, indptr]


def read_record(file: BinaryIO) -> Record:
    reader = _Reader(file)
    return reader.record(reader.header(is_pickled=True))


def read_file(file: BinaryIO) -> tuple[list[Record], list[str]]:
    """The arrays, on the CPU, and their names, if they have any. `file` must be seekable."""
    reader = _Reader(file)
    mark, _, count = reader.numbers("3Q", "the header")
    if mark != _FILE_MARK:
        raise MXNetError("it is not a file of MXNet arrays: it does not start as one")
    reader.expect(count * 16, f"{count} arrays")
    # All the structure comes first, so that a damaged file costs no memory.
    headers = [reader.header() for _ in range(count)]
    names = reader.names(count)
    return [reader.record(header) for header in headers], names
