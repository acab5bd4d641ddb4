"""MXNet batched calls to its engine's queue. Here each operator runs at once, so the size is only kept."""

import contextlib
import operator
import threading
from collections.abc import Iterator

__all__ = ["bulk", "set_bulk_size"]


class _Setting(threading.local):
    size = 0


_setting = _Setting()


def set_bulk_size(size: int) -> int:
    """Returns the previous size."""
    previous, _setting.size = _setting.size, operator.index(size)
    return previous


@contextlib.contextmanager
def bulk(size: int) -> Iterator[None]:
    previous = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(previous)
