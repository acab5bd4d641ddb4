"""Hands the compiling to mxops/_build.py, run by the Python whose torch the binary has to match."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
# For other machines: every kernel is fully optimized, and the wheel fits each build of one release of torch.
IS_PREBUILT = os.environ.get("MXOPS_PREBUILT") == "1"
if IS_PREBUILT:
    os.environ.update(MXOPS_CUDA="0", CXXFLAGS=f"-O2 {os.environ.get('CXXFLAGS', '')}")


def target_python() -> list[str]:
    python = os.environ.get("MXOPS_BUILD_PYTHON")  # set by build_support/backend.py
    # -E leaves pip's isolation behind, which would hide the target's torch.
    return [python, "-E"] if python else [sys.executable]


def torch_requirement() -> str:
    """A source build can rebuild for another torch. A prebuilt wheel's user may have no compiler."""
    if not IS_PREBUILT:
        return "torch>=2.11"
    ask = [*target_python(), "-c", "import importlib.metadata as packages; print(packages.version('torch'))"]
    return "torch==" + subprocess.check_output(ask, text=True).strip().partition("+")[0]


class BuildNative(build_ext):
    def build_extension(self, ext: Extension) -> None:
        command = [
            *target_python(),
            str(ROOT / "mxops" / "_build.py"),
            str(ROOT / "build" / "native"),
            self.get_ext_fullpath(ext.name),
        ]
        if subprocess.run(command).returncode:
            sys.exit("mxops: the extension was not built; the reason is above")


class BuildWithSources(build_py):
    """Ships the C++ sources, so that the package can rebuild itself after a torch upgrade."""

    def run(self) -> None:
        shutil.rmtree(Path(self.build_lib, "mxops"), ignore_errors=True)  # or deleted modules would ship
        super().run()
        if not self.editable_mode:
            shutil.copytree(ROOT / "csrc", Path(self.build_lib, "mxops", "_csrc"))


setup(
    install_requires=[torch_requirement(), "numpy>=1.23", "scipy"],
    ext_modules=[Extension("mxops._C", sources=[])],
    cmdclass={"build_ext": BuildNative, "build_py": BuildWithSources},
)
