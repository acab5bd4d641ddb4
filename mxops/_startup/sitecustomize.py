"""Every Python process under `mxops run` starts here, and turns the switch on once it has imported torch."""

import atexit
import contextlib
import importlib.util
import json
import mmap
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import _mxops_report

_LEDGER = json.loads(os.environ.get("MXOPS_RUN_LEDGER", "{}"))


def _switch_on() -> None:
    try:
        import mxops
        from mxops._loader import native
    except ImportError as error:  # the program may have started another environment's Python
        print(f"mxops run: {sys.executable} runs without mxops: {error}", file=sys.stderr)
        return
    mxops.accelerate(**json.loads(os.environ.get("MXOPS_RUN", "{}")))
    if _LEDGER:
        # It is gone once the report is out.
        with contextlib.suppress(FileNotFoundError), open(_LEDGER["path"], "r+b") as file:
            native.open_ledger(mmap.mmap(file.fileno(), 0))


class _AfterImport:
    """Waits for the end of the first import of torch, or of mxops, inside which torch is imported."""

    def __init__(self) -> None:
        self._has_begun = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in ("torch", "mxops") or self._has_begun:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.origin is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_switch_on(module: ModuleType) -> None:
            del loader.exec_module
            self._has_begun = True
            execute(module)
            _switch_on()

        loader.exec_module = execute_and_switch_on
        return spec


def _print_report() -> None:
    if os.getpid() == _LEDGER["printer"]:
        with open(_LEDGER["path"], "rb") as file:
            os.remove(file.name)
            print(_mxops_report.describe(file.read()), file=sys.stderr)


def _run_displaced_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


sys.meta_path.insert(0, _AfterImport())
if _LEDGER:
    atexit.register(_print_report)  # the first to be registered, so it runs after workers have been joined
_run_displaced_sitecustomize()
