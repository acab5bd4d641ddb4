"""Freed memory that `mxops.accelerate()` keeps for the next tensors."""

import os
import resource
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
def _machine_limit() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *container_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def default_cap() -> int:
    """A quarter of what the process may use."""
    own = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([_machine_limit(), *(limit for limit in own if limit != resource.RLIM_INFINITY)]) // 4
