"""Makes `mxnet`, and every path below it, another name for this package's modules."""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from mxops.gluon_compat._alias._surroundings import GluonCVFinder, restore_numpy_names

_PACKAGE = "mxops.gluon_compat"

# Holds an mxnet.py that calls install(). Spawned workers inherit sys.path, but not import hooks.
STAND_IN_FOLDER = str(Path(__file__).parent / "path")


def _real_name(name: str) -> str:
    short_names = sys.modules[_PACKAGE]._SHORT_NAMES
    _, first, *rest = name.split(".")
    return ".".join([_PACKAGE, short_names.get(first, first), *rest])


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("mxnet."):
            return None
        real_name = _real_name(name)
        if real_name not in sys.modules and importlib.util.find_spec(real_name) is None:
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        # The import system returns whatever sys.modules holds afterwards, and leaves its __spec__ alone.
        sys.modules[module.__name__] = importlib.import_module(_real_name(module.__name__))


def install() -> None:
    """Makes `import mxnet` give `mxops.gluon_compat`, in this process and in the workers that it starts.

    It also gives NumPy back names such as `np.int`, and lets GluonCV import beside torch 2.
    """
    package, present = sys.modules[_PACKAGE], sys.modules.get("mxnet")
    if present not in (None, package):
        raise RuntimeError(
            f"mxops.gluon_compat.install() came too late: mxnet is already imported, as {present!r}"
        )
    sys.modules["mxnet"] = package
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path[:0] = [_Finder(), GluonCVFinder()]
    restore_numpy_names()
    if STAND_IN_FOLDER not in sys.path:
        sys.path.insert(0, STAND_IN_FOLDER)
    # GluonTS writes this name into a saved predictor, and reads back no other.
    importlib.import_module("mxnet.context").Context.__module__ = "mxnet.context"
