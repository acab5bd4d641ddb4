"""The RecordIO format.

A record is one or more parts: a magic number, a word with the part's kind (3 bits) and length (29 bits), and
the bytes, padded to a multiple of four. A record is split wherever it holds the magic number at a multiple of
four, and those bytes are left out, so that in a file they only ever start a part.
"""

import os
import stat
import struct
import weakref
from collections.abc import Iterator

from mxops.gluon_compat._core.errors import MXNetError

__all__ = ["RecordFile", "encode"]

_MAGIC = struct.pack("<I", 0xCED7230A)
_HEAD = struct.Struct("<4sI")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


def _split(record: bytes) -> Iterator[bytes]:
    start, found = 0, record.find(_MAGIC)
    while found >= 0:
        if found % 4 == 0:
            yield record[start:found]
            start = found + 4
        found = record.find(_MAGIC, found + 4)
    yield record[start:]


def encode(record: bytes) -> bytes:
    if len(record) >> _LENGTH_BITS:
        raise MXNetError(f"a record must be shorter than 2^{_LENGTH_BITS} bytes, got {len(record)}")
    parts = list(_split(record))
    kinds = [_WHOLE] if len(parts) == 1 else [_FIRST, *[_MIDDLE] * (len(parts) - 2), _LAST]
    pieces = []
    for kind, part in zip(kinds, parts, strict=True):
        pieces += [_HEAD.pack(_MAGIC, kind << _LENGTH_BITS | len(part)), part]
    return b"".join([*pieces, bytes(-len(record) % 4)])


class RecordFile:
    """Reads records by offset. It has no position, so threads and forked processes can share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise MXNetError(f"cannot read records from {self.path}: it is not a regular file")
            self._descriptor = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise MXNetError(f"cannot read records from {self.path}: {error.strerror}") from None
        self.size = os.fstat(self._descriptor).st_size
        # Only when no thread can be reading: the descriptor's number may go to another file.
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def _damaged(self, offset: int, cause: str) -> MXNetError:
        return MXNetError(f"{self.path} is damaged or not a RecordIO file: at byte {offset}, {cause}")

    def _bytes(self, offset: int, count: int) -> bytes:
        content = os.pread(self._descriptor, count, offset) if 0 <= offset <= self.size - count else b""
        if len(content) != count:
            raise self._damaged(offset, f"{count} bytes are needed, but the file ends at {self.size}")
        return content

    def _parts(self, offset: int) -> Iterator[tuple[int, int, int]]:
        """The start, length and padded end of each part of one record."""
        expected = (_WHOLE, _FIRST)
        while True:
            magic, word = _HEAD.unpack(self._bytes(offset, _HEAD.size))
            if magic != _MAGIC:
                raise self._damaged(offset, "the magic number that starts a record is missing")
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            if kind not in expected:
                raise self._damaged(offset, "the parts of a record are out of order")
            start = offset + _HEAD.size
            end = start + length + -length % 4
            if end > self.size:
                raise self._damaged(offset, f"a record has {length} bytes, but the file ends at {self.size}")
            yield start, length, end
            if kind in (_WHOLE, _LAST):
                return
            offset, expected = end, (_MIDDLE, _LAST)

    def read(self, offset: int) -> tuple[bytes, int]:
        """A record, and the offset of the next."""
        parts = list(self._parts(offset))
        return _MAGIC.join([self._bytes(start, length) for start, length, _ in parts]), parts[-1][2]

    def offsets(self) -> Iterator[int]:
        """Of every record, reading only their heads."""
        offset = 0
        while offset < self.size:
            yield offset
            *_, (_, _, offset) = self._parts(offset)
