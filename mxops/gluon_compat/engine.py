"""With a size above 1, a graph's inference runs in bulk from its second call on."""

import contextlib
import operator
from collections.abc import Iterator

from mxops.gluon_compat._core.modes import modes

__all__ = ["bulk", "set_bulk_size"]


def set_bulk_size(size: int) -> int:
    """Returns the previous size."""
    previous, modes.bulk_size = modes.bulk_size, operator.index(size)
    return previous


@contextlib.contextmanager
def bulk(size: int) -> Iterator[None]:
    previous = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(previous)
