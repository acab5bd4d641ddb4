"""Files that are written a piece at a time, by programs that may never close them."""

import contextlib
import logging
import multiprocessing.util
import os
import secrets
import sys
from collections.abc import Sequence
from typing import BinaryIO

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.atomic import is_stream, open_successor, refuse_protected


class GrowingFiles:
    """Each piece is in its file when `write` returns, so no end of the process loses it.

    If the first path already has contents, all grow under other names, and replace the old files when done.
    """

    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        self._pid, self._name = os.getpid(), os.fspath(paths[0])
        self._last_crash = getattr(sys, "last_value", None)
        self._files: list[BinaryIO] = []
        self._sizes = [0] * len(paths)
        self._targets: dict[BinaryIO, str] = {}  # of those that grow under other names
        try:
            self._open(paths)
        except OSError as error:
            self._give_up()
            raise MXNetError(f"cannot write {error.filename}: {error.strerror}") from None
        if self._targets and multiprocessing.parent_process():  # a forked worker skips atexit
            multiprocessing.util.Finalize(self, self._end_of_worker, exitpriority=0)

    def _open(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        for path in paths:
            refuse_protected(path)
        has_old = os.path.isfile(paths[0]) and os.path.getsize(paths[0]) > 0
        ending = f".{secrets.token_hex(4)}.unfinished"
        for path in paths:
            if has_old and not is_stream(path):
                folder, name = os.path.split(target := os.path.realpath(path))
                file = open_successor(path, os.path.join(folder, name[-50:] + ending))
                self._targets[file] = target
            else:
                file = open(os.path.abspath(path), "wb")  # noqa: SIM115
            self._files.append(file)

    def write(self, which: int, content: bytes) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(f"{self._name} can only be written by the process that opened it")
        if self._files[which].closed:
            raise MXNetError(f"cannot write {self._name}: an earlier write failed")
        try:
            self._files[which].write(content)
            self._files[which].flush()
        except OSError as error:
            self._give_up()
            raise MXNetError(f"cannot write {self._name}: {error.strerror}") from None
        self._sizes[which] += len(content)

    def _give_up(self) -> None:
        """Leaves the old files, or else the pieces that were written whole."""
        for file, size in zip(self._files, self._sizes, strict=False):
            with contextlib.suppress(OSError):
                file.close()
            with contextlib.suppress(OSError):
                if self._targets.pop(file, None):
                    os.unlink(file.name)
                else:
                    os.truncate(file.name, size)

    def _replace_old(self) -> None:
        for file in self._targets:
            os.fsync(file.fileno())
        for file in list(self._targets):
            os.replace(file.name, self._targets.pop(file))

    def _keep_old(self) -> None:
        for file, target in self._targets.items():
            logging.getLogger(__name__).warning(
                "%s is as it was; what was written is in %s", target, file.name
            )
        self._targets.clear()

    def _end_of_worker(self) -> None:
        """The files stay open, since the worker's threads may go on."""
        if isinstance(sys.exc_info()[1], Exception | KeyboardInterrupt):
            self._keep_old()
        self._replace_old()

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._replace_old()
        self._targets.clear()
        for file in self._files:
            file.close()

    def abandon(self) -> None:
        """Programs leave files to be closed at exit. That counts as done unless they crashed."""
        has_crashed = getattr(sys, "last_value", None) not in (None, self._last_crash)
        if has_crashed and not hasattr(sys, "ps1") and os.getpid() == self._pid:
            self._keep_old()
        self.close()
