"""RecordIO files, which hold a sequence of byte strings, and the header that labels each."""

import numbers
import os
import struct
import threading
import weakref
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats import listings, pictures, records
from mxops.gluon_compat._formats.growing import GrowingFiles

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]

_Path = str | os.PathLike[str]

HEADER = namedtuple("HEADER", ["flag", "label", "id", "id2"])
IRHeader = HEADER
_IR_FORMAT = "<IfQQ"
_IR_SIZE = struct.calcsize(_IR_FORMAT)


class MXRecordIO:
    """Reads (`flag` 'r') or writes ('w') records in order. An old file stays until the writer is done."""

    def __init__(self, uri: _Path, flag: str) -> None:
        self.uri, self.flag, self.is_open = uri, flag, False
        self.open()

    def _paths(self) -> list[_Path]:
        return [self.uri]

    def open(self) -> None:
        if self.flag not in ("r", "w"):
            raise ValueError(f"expected the flag 'r' or 'w', got {self.flag!r}")
        self.close()
        self.writable = self.flag == "w"
        output = GrowingFiles(self._paths()) if self.writable else None
        self.handle: Any = output or records.RecordFile(self.uri)
        self._finalizer = weakref.finalize(self, output.abandon) if output else None
        self.pid, self._position, self._lock = os.getpid(), 0, threading.RLock()
        self.is_open = True

    def close(self) -> None:
        if not self.is_open:
            return
        handle, self.handle, self.is_open = self.handle, None, False
        if self._finalizer:
            self._finalizer.detach()
            handle.close()

    def reset(self) -> None:
        """Goes back to the first record. A writer starts its file again."""
        self.open()

    def __getstate__(self) -> dict[str, Any]:
        if self.is_open and self.writable:
            raise TypeError(f"cannot pickle a writer while {self.uri} is open")
        return vars(self) | dict.fromkeys(["handle", "_finalizer", "_lock"])

    def __setstate__(self, d: dict[str, Any]) -> None:
        vars(self).update(d, is_open=False)
        if d["is_open"]:
            MXRecordIO.open(self)

    def _ready(self, to_write: bool) -> Any:
        """The lock, after checking that the file is open for this use."""
        if self.writable != to_write:
            raise AssertionError(f"{self.uri} was opened for {'reading' if to_write else 'writing'}")
        if not self.is_open:
            raise MXNetError(f"{self.uri} is closed")
        if self.pid != os.getpid():  # as in MXNet, a forked reader starts again
            self.pid, self._position, self._lock = os.getpid(), 0, threading.RLock()
        return self._lock

    def write(self, buf: bytes) -> None:
        with self._ready(to_write=True):
            if not isinstance(buf, bytes):
                raise TypeError(f"expected bytes, got {type(buf).__name__}")
            content = records.encode(buf)
            self.handle.write(0, content)
            self._position += len(content)

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        with self._ready(to_write=False):
            if self._position == self.handle.size:
                return None
            record, self._position = self.handle.read(self._position)
        return record


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. The text file `idx_path` has a key and an offset on each line."""

    def __init__(self, idx_path: _Path, uri: _Path, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path, self.key_type = idx_path, key_type
        super().__init__(uri, flag)

    def _paths(self) -> list[_Path]:
        return [self.uri, self.idx_path]

    def open(self) -> None:
        super().open()
        entries = [] if self.writable else listings.read_index(self.idx_path, self.key_type)
        self.idx, self.keys = dict(entries), [key for key, _ in entries]

    def seek(self, idx: Any) -> None:
        with self._ready(to_write=False):
            self._position = self.idx[idx]

    def tell(self) -> int:
        """The offset at which the next record will be written."""
        with self._ready(to_write=True):
            return self._position

    def read_idx(self, idx: Any) -> bytes:
        self._ready(to_write=False)
        record, self._position = self.handle.read(self.idx[idx])
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        key = self.key_type(idx)
        if any(separator in str(key) for separator in "\t\r\n"):
            raise ValueError(f"a key cannot hold a tab or a line break, got {key!r}")
        with self._ready(to_write=True):
            offset = self._position
            self.write(buf)
            self.handle.write(1, f"{key}\t{offset}\n".encode())
            self.idx[key] = offset
            self.keys.append(key)


def pack(header: Sequence[Any], s: bytes) -> bytes:
    """A record of an `IRHeader`, whose label is a number or an array, and the bytes `s`."""
    _, label, key, second_key = header
    if isinstance(label, numbers.Number):
        return struct.pack(_IR_FORMAT, 0, label, key, second_key) + s
    labels = np.asarray(label, "<f4")
    return struct.pack(_IR_FORMAT, labels.size, 0, key, second_key) + labels.tobytes() + s


def unpack(s: bytes) -> tuple[HEADER, bytes]:
    """Undoes `pack`. The header's `flag` is the length of the label, or 0 for a plain number."""
    if len(s) < _IR_SIZE:
        raise MXNetError(f"a record of {len(s)} bytes is too short for a header, which has {_IR_SIZE}")
    count, label, key, second_key = struct.unpack_from(_IR_FORMAT, s)
    end = _IR_SIZE + 4 * count
    if end > len(s):
        raise MXNetError(f"a record of {len(s)} bytes is too short for the {count} labels in its header")
    if count:
        label = np.frombuffer(s, "<f4", count, _IR_SIZE)
    return IRHeader(count, label, key, second_key), s[end:]


def _unpack_from(source: str, record: bytes) -> tuple[HEADER, bytes]:
    try:
        return unpack(record)
    except MXNetError as error:
        raise MXNetError(f"{source}: {error}") from None


def pack_img(header: Sequence[Any], img: np.ndarray, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """`pack` for grey or BGR pixels. `quality` goes to 100 for JPEG; for PNG it is the compression, to 9."""
    return pack(header, pictures.encode(np.asarray(img), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[HEADER, np.ndarray]:
    """The header and the pixels: BGR if `iscolor` is 1, grey if it is 0, and as they were stored if -1."""
    header, content = unpack(s)
    return header, pictures.decode(content, iscolor, False, f"record {header.id}", upright=True)
