"""The build backend: setuptools, made to compile against the torch of the environment being installed into.

Listing torch as a build requirement would fetch the newest one into an isolated environment, and the binary
would then not match the user's. So torch is asked for only if the target has none.
"""

import functools
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import build_sdist, get_requires_for_build_sdist  # noqa: F401  (unchanged)

_OLDEST_TORCH = (2, 11)
_PROBE = f"""
import importlib.metadata, sys, sysconfig
version = tuple(int(part) for part in importlib.metadata.version("torch").split(".")[:2])
sys.exit(version < {_OLDEST_TORCH} or sysconfig.get_config_var("SOABI") != sys.argv[1])
"""


def _frontend_python() -> str | None:
    """The interpreter that runs `python -m build`, say, whose hooks run in an environment of their own."""
    try:
        program = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes().split(b"\0")[0])
        if not Path(program).name.startswith("python"):
            return None
        folder = os.readlink(f"/proc/{os.getppid()}/cwd")
        return shutil.which(os.path.join(folder, program) if "/" in program else program)
    except OSError:
        return None


def _possible_targets() -> Iterator[str | None]:
    yield sys.executable
    if "pip-build-env" in os.environ.get("PYTHONPATH", ""):
        return  # pip runs hooks with the target's own interpreter
    yield _frontend_python()
    # The places where uv looks, in its order.
    for prefix in (
        os.environ.get("VIRTUAL_ENV"),
        os.environ.get("CONDA_PREFIX"),
        f"{os.environ.get('PWD')}/.venv",
    ):
        yield prefix and shutil.which("python", path=f"{prefix}/bin")


@functools.cache
def _python_with_torch() -> str | None:
    if chosen := os.environ.get("MXOPS_BUILD_PYTHON"):
        return chosen
    for python in filter(None, _possible_targets()):
        probe = [python, "-E", "-c", _PROBE, sysconfig.get_config_var("SOABI")]
        if subprocess.run(probe, capture_output=True).returncode == 0:
            return python
    return None


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [] if _python_with_torch() else ["torch>={}.{}".format(*_OLDEST_TORCH), "numpy"]


get_requires_for_build_editable = get_requires_for_build_wheel


def _against_target(hook: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(hook)
    def build(*args: Any, **kwargs: Any) -> str:
        if python := _python_with_torch():
            os.environ["MXOPS_BUILD_PYTHON"] = python
        return hook(*args, **kwargs)

    return build


prepare_metadata_for_build_wheel = _against_target(build_meta.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _against_target(build_meta.prepare_metadata_for_build_editable)
build_wheel = _against_target(build_meta.build_wheel)
build_editable = _against_target(build_meta.build_editable)
