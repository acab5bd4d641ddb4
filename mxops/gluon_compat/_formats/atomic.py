"""Writes a file so that a crash leaves the old contents or the new, never a part."""

import contextlib
import contextvars
import os
import secrets
import stat
from collections.abc import Iterator
from typing import BinaryIO

__all__ = ["replacing", "together"]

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


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path`, or of what it links to, if the block succeeds."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        mode = None
    if mode is not None and not stat.S_ISREG(mode):  # a pipe or a device must stay what it is
        with _named(path, ""), open(path, "wb") as stream:
            yield stream
        return
    target, writer = os.path.realpath(path), os.getpid()
    folder, name = os.path.split(target)
    temporary = os.path.join(folder, f".{name[:40]}.{secrets.token_hex(6)}.tmp")
    try:
        with _named(path, temporary), open(temporary, "xb") as file:
            if mode is not None:
                os.chmod(temporary, stat.S_IMODE(mode))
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
