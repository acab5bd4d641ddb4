"""All that differs between Linux and other systems. `_build.py` uses it before mxops can be imported."""

import math
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

IS_LINUX = sys.platform == "linux"
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def architecture() -> str:
    return platform.machine().replace("arm64", "aarch64")


def link_flags() -> list[str]:
    """For an extension, whose calls of Python are resolved when it is loaded."""
    return ["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]


def _read(path: str | Path) -> str:
    with suppress(OSError):
        return os.fsdecode(Path(path).read_bytes()) if IS_LINUX else ""
    return ""


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's, and those above it, in either version."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(group.lstrip("/"))
            yield from (_GROUPS / controllers / folder for folder in (own, *own.parents))


def memory_limit() -> int:
    """The bytes that this process may use."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    texts = [_read(group / name).strip() for group in _control_groups("memory") for name in names]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(text) for text in texts if text.isdigit())])


def processors() -> int:
    """How many this process may keep busy."""
    counts = [len(os.sched_getaffinity(0)) if IS_LINUX else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        words = " ".join(_read(group / name) for name in names).split()
        if len(words) == 2 and words[0].isdigit():
            counts.append(math.ceil(int(words[0]) / int(words[1])))
    return min(counts)


def overcommits() -> bool:
    return _read("/proc/sys/vm/overcommit_memory").strip() != "2"


def _field(path: str, name: str) -> str | None:
    lines = (line.partition(":") for line in _read(path).splitlines())
    return next((value.strip() for key, _, value in lines if key.strip() == name), None)


def processor_name() -> str:
    return _field("/proc/cpuinfo", "model name") or platform.machine()


def peak_memory() -> int:
    """The most bytes that have been resident since `reset_peak_memory`."""
    return 1024 * int((_field("/proc/self/status", "VmHWM") or "0").split()[0])


def reset_peak_memory() -> bool:
    """False where that cannot be done."""
    with suppress(OSError):
        return IS_LINUX and bool(Path("/proc/self/clear_refs").write_text("5"))
    return False


def path_of_descriptor(descriptor: int) -> str:
    """For this process's descendants. Outside Linux, it serves only those that inherit the descriptor."""
    return f"/proc/{os.getpid()}/fd/{descriptor}" if IS_LINUX else f"/dev/fd/{descriptor}"
