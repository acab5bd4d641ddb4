"""Other names for this package's modules: `mxnet` and every path below it, and those of earlier releases."""

import importlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from mxops.gluon_compat._core.paths import PACKAGE, SHORT_NAMES

# Holds an mxnet.py that calls install(). Spawned workers inherit sys.path, but not import hooks.
STAND_IN_FOLDER = str(Path(__file__).parent / "path")


# Private modules that pickles of earlier releases may name, and where they are now. The first match counts.
_OLD_NAMES = {
    "formats.states": "optimizer._states",
    "formats": "_formats",
    "operators._attributes": "_operators.attributes",
    "operators._table": "_operators.table",
    "operators": "_operators.classic",
    "_tape": "_arrays.tape",
}


def _current_name(name: str) -> str | None:
    for old, new in _OLD_NAMES.items():
        if f"{name}.".startswith(f"{PACKAGE}.{old}."):
            return name.replace(old, new, 1)
    return None


def _real_name(name: str) -> str | None:
    package, *path = name.split(".")
    if package != "mxnet" or not path:
        return None
    return ".".join([PACKAGE, SHORT_NAMES.get(path[0], path[0]), *path[1:]])


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, translate: Callable[[str], Any]) -> None:
        self._translate = translate

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        real_name = self._translate(name)
        if real_name is None or (
            real_name not in sys.modules and importlib.util.find_spec(real_name) is None
        ):
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        # The import system returns whatever sys.modules holds afterwards, and leaves its __spec__ alone.
        sys.modules[module.__name__] = importlib.import_module(self._translate(module.__name__))


_MXNET_FINDER = _Finder(_real_name)


def keep_old_names() -> None:
    sys.meta_path.insert(0, _Finder(_current_name))


def install() -> None:
    """Makes `import mxnet` give `mxops.gluon_compat`, in this process and in the workers that it starts.

    It also gives NumPy back names such as `np.int`, and lets GluonCV import beside torch 2.
    """
    # Only those who call this pay for the import.
    from mxops.gluon_compat._tools.surroundings import GluonCVFinder, restore_numpy_names

    package, present = sys.modules[PACKAGE], sys.modules.get("mxnet")
    if present not in (None, package):
        raise RuntimeError(
            f"mxops.gluon_compat.install() came too late: mxnet is already imported, as {present!r}"
        )
    sys.modules["mxnet"] = package
    if _MXNET_FINDER not in sys.meta_path:
        sys.meta_path[:0] = [_MXNET_FINDER, GluonCVFinder()]
    restore_numpy_names()
    for part in "pool", "queues", "synchronize":  # programs rely on MXNet's having imported them
        importlib.import_module(f"multiprocessing.{part}")
    if STAND_IN_FOLDER not in sys.path:
        sys.path.insert(0, STAND_IN_FOLDER)
    # GluonTS writes this name into a saved predictor, and reads back no other.
    importlib.import_module("mxnet.context").Context.__module__ = "mxnet.context"
    if (role := os.environ.get("DMLC_ROLE")) in ("scheduler", "server"):
        if role == "scheduler":
            importlib.import_module(f"{PACKAGE}.kvstore._launcher").schedule()
        sys.exit()  # only workers run the program
