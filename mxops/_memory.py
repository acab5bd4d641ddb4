"""Freed memory that `mxops.accelerate()` keeps for the next tensors."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from mxops._loader import native


def kept_memory() -> int:
    """The bytes that tensors have freed and that are kept for reuse."""
    return native.kept_memory()


def release_memory() -> int:
    """Gives all kept memory back to the system, and returns how many bytes that was."""
    return native.release_memory()


def container_limits(membership: Path, mount: Path) -> Iterator[int]:
    """The memory limits of this process's control group and of those above it, in either version."""
    with suppress(OSError):
        for line in os.fsdecode(membership.read_bytes()).splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # absent, or "max"
                        yield int((mount / controllers / folder / name).read_text())


@cache
def default_cap() -> int:
    """A quarter of what the process may use."""
    with suppress(OSError):
        # Without overcommit, what is kept counts against every other allocation on the machine.
        if Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2":
            return 0
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *container_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))]) // 4
