"""Freed memory that `mxops.accelerate()` keeps for the next tensors."""

from functools import cache

from mxops import _system
from mxops._loader import native


def kept_memory() -> int:
    """The bytes that tensors have freed and that are kept for reuse."""
    return native.kept_memory()


def release_memory() -> int:
    """Gives all kept memory back to the system, and returns how many bytes that was."""
    return native.release_memory()


@cache
def default_cap() -> int:
    """A quarter of what the process may use. Without overcommit, it would count against the whole machine."""
    return _system.memory_limit() // 4 if _system.overcommits() else 0
