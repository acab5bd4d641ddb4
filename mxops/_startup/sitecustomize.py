"""Every Python process under `mxops run` starts here, and turns the switch on once it has imported torch."""

import atexit
import contextlib
import importlib.util
import json
import mmap
import os
import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import _mxops_report

_LEDGER = json.loads(os.environ.get("MXOPS_RUN_LEDGER", "{}"))


def _map_ledger() -> mmap.mmap | None:
    """None without `--report`, and once the process that prints it has gone."""
    if _LEDGER:
        path = _LEDGER["path"]
        with contextlib.suppress(OSError):
            if os.stat(path).st_ino == _LEDGER["inode"]:
                with open(path, "r+b") as file:
                    return mmap.mmap(file.fileno(), 0)
    return None


_ledger = _map_ledger()  # now, since a program may close descriptors that it does not know


class _AfterImport:
    """Turns the switch on when no import of torch or of mxops is under way any more, in any thread."""

    def __init__(self) -> None:
        self._under_way: set[str] = set()
        self._once = threading.Lock()

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in ("torch", "mxops") or self._once.locked():
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.origin is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_switch_on(module: ModuleType) -> None:
            del loader.exec_module
            self._under_way.add(name)
            try:
                execute(module)
            finally:
                self._under_way.remove(name)
            if not self._under_way:
                self._switch_on()

        loader.exec_module = execute_and_switch_on
        return spec

    def _switch_on(self) -> None:
        try:
            import mxops
        except ImportError as error:  # the program may have started another environment's Python
            print(f"mxops run: {sys.executable} runs without mxops: {error}", file=sys.stderr)
            return
        # Another thread may have begun to import it meanwhile. That one will then do the rest.
        if not self._under_way and self._once.acquire(blocking=False):
            from mxops._loader import native

            mxops.accelerate(**json.loads(os.environ.get("MXOPS_RUN", "{}")))
            if _ledger is not None:
                native.open_ledger(_ledger)


def _print_report() -> None:
    if _ledger is not None and os.getpid() == _LEDGER["printer"]:
        print(_mxops_report.describe(_ledger[:]), file=sys.stderr)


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
