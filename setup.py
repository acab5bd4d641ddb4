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


class BuildNative(build_ext):
    def build_extension(self, ext: Extension) -> None:
        python = os.environ.get("MXOPS_BUILD_PYTHON")  # set by build_support/backend.py
        # -E leaves pip's isolation behind, which would hide the target's torch.
        command = [python, "-E"] if python else [sys.executable]
        command += [
            str(ROOT / "mxops" / "_build.py"),
            str(ROOT / "build" / "native"),
            self.get_ext_fullpath(ext.name),
        ]
        if subprocess.run(command).returncode:
            sys.exit("mxops: the extension was not built; the reason is above")


class BuildWithSources(build_py):
    """Ships the C++ sources, so that the package can rebuild itself after a torch upgrade."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            target = Path(self.build_lib, "mxops", "_csrc")
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(ROOT / "csrc", target)


setup(
    ext_modules=[Extension("mxops._C", sources=[])],
    cmdclass={"build_ext": BuildNative, "build_py": BuildWithSources},
)
