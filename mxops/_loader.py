"""Loads a binary that matches this torch, and builds one if there is none."""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from mxops import _build

_INSTALLED = Path(__file__).with_name(_build.BINARY_NAME)


def _cached_binary(key: dict[str, str]) -> Path:
    root = os.environ.get("MXOPS_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "mxops")
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]
    return Path(os.path.expanduser(root), digest, _build.BINARY_NAME)


def _candidates(key: dict[str, str]) -> Iterator[Path]:
    yield _INSTALLED
    yield _cached_binary(key)
    # Python started in a checkout imports the checkout, even after `pip install .`.
    for distribution in importlib.metadata.distributions(name="mxops"):
        yield Path(str(distribution.locate_file(f"mxops/{_build.BINARY_NAME}")))


def _why_unusable(key: dict[str, str]) -> str:
    built = _build.read_key(_INSTALLED)
    if built is None:
        return "there is no usable binary for this Python"
    name = _build.first_difference(built, key) or "torch"
    return f"the binary was built for {name} {built.get(name)}, and this is {name} {key[name]}"


def _rebuild(key: dict[str, str]) -> Path:
    binary, reason = _cached_binary(key), _why_unusable(key)
    try:
        binary.parent.mkdir(parents=True, exist_ok=True)
        with open(binary.with_name("lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # released by the system if its holder dies
            if not _build.matches(binary, key):
                print(
                    f"mxops: {reason}. Building once into {binary.parent}; this takes a few minutes.",
                    file=sys.stderr,
                )
                with tempfile.TemporaryDirectory(dir=binary.parent) as folder:
                    _build.build(Path(folder)).replace(binary)
    except _build.BuildError as error:
        raise ImportError(f"mxops has to be rebuilt, because {reason}, but {error}") from None
    except OSError as error:
        raise ImportError(
            f"mxops has to be rebuilt, because {reason}, but that failed in {binary.parent}: {error}. "
            "Set MXOPS_CACHE_DIR to a folder that can be written."
        ) from None
    return binary


def _load() -> ModuleType:
    key = _build.build_key()
    binary = next((path for path in _candidates(key) if _build.matches(path, key)), None) or _rebuild(key)
    spec = importlib.util.spec_from_file_location("mxops._C", binary)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    module.select_isa(os.environ.get("MXOPS_ISA", "").strip().lower())
    return module


native = _load()


def _build_facts() -> dict[str, str]:
    return _build.read_key(Path(str(native.__file__))) or {}


def has_cuda_kernels() -> bool:
    return _build_facts().get("MXOPS_CUDA") != "0"


def cuda_kernels() -> str:
    summary = _build_facts().get("CUDA kernels", "unknown, because the binary is gone")
    return summary if has_cuda_kernels() else f"{summary}. CUDA tensors run as torch operators"
