"""Writes a file so that a crash leaves the old contents or the new, never a part."""

import contextlib
import contextvars
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from typing import BinaryIO

__all__ = ["is_stream", "open_successor", "refuse_protected", "replacing", "together"]

_Waiting = list[tuple[str, str]]  # finished files, and those whose places they are to take
_waiting: contextvars.ContextVar[_Waiting | None] = contextvars.ContextVar("waiting", default=None)


def _discard(temporary: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(temporary)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """No file that `replacing` writes in this block takes its place until all are written."""
    if _waiting.get() is not None:
        yield
        return
    token = _waiting.set(waiting := _Waiting())
    try:
        yield
        while waiting:
            os.replace(*waiting[0])
            del waiting[0]
    finally:
        _waiting.reset(token)
        for temporary, _ in waiting:
            _discard(temporary)


@contextlib.contextmanager
def _named(path: str | os.PathLike[str], temporary: str) -> Iterator[None]:
    """A failed write does not say which file it was for."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, temporary):
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise


def refuse_protected(path: str | os.PathLike[str]) -> None:
    """Renaming asks only the folder's permission. A file that nobody may write is safe from root too."""
    if os.path.isfile(path) and not (
        os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK, effective_ids=True)
    ):
        raise PermissionError(errno.EACCES, "Permission denied, the file is write-protected", os.fspath(path))


def is_stream(path: str | os.PathLike[str]) -> bool:
    """A pipe or a device must stay what it is."""
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return False


def open_successor(path: str | os.PathLike[str], temporary: str) -> BinaryIO:
    """Makes `temporary`, with the permissions of `path` and, where that is allowed, its group and owner."""
    with _named(path, temporary):
        file = open(temporary, "xb")  # noqa: SIM115
    with contextlib.suppress(OSError):
        old = os.stat(path)
        os.chmod(temporary, stat.S_IMODE(old.st_mode))
        os.chown(temporary, -1, old.st_gid)
        os.chown(temporary, old.st_uid, -1)
    return file


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path`, or of what it links to, if the block succeeds."""
    if is_stream(path):
        with _named(path, ""), open(path, "wb") as stream:
            yield stream
        return
    refuse_protected(path)
    target, writer = os.path.realpath(path), os.getpid()
    folder, name = os.path.split(target)
    temporary = os.path.join(folder, f".{name[:40]}.{secrets.token_hex(6)}.tmp")
    try:
        with _named(path, temporary), open_successor(path, temporary) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if (waiting := _waiting.get()) is None:
            os.replace(temporary, target)
        else:
            waiting.append((temporary, target))
    except BaseException:
        if os.getpid() == writer:  # a forked child also gets here, when it frees its copy of the block
            _discard(temporary)
        raise
