"""`python -m mxops scan`: the MXNet names that some code uses and this package lacks. The code is not run."""

import argparse
import ast
import functools
import importlib
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import mxops.gluon_compat
from mxops.gluon_compat._core.paths import SHORT_NAMES
from mxops.gluon_compat._tools.old_numpy import find_old_numpy
from mxops.gluon_compat._tools.uses import Dotted, find_uses

_MISSING = object()
_MAX_DEPTH = 16  # beyond that of any name in MXNet
_UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError, MemoryError)
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun", "%%tab")
_MAGIC = re.compile(
    r"^([ \t]*)(?:%time(?:it)? +(?!-)(.*)|(?:\w+ *= *)?[%!].*|\?.*|[\w.]+\?\??)$", re.MULTILINE
)


@functools.cache
def _look_up(path: Dotted) -> Any:
    if len(path) == 1:
        return mxops.gluon_compat
    owner = _look_up(path[:-1])
    if owner is _MISSING:
        return _MISSING
    try:
        if hasattr(owner, path[-1]) or not isinstance(owner, ModuleType):
            return getattr(owner, path[-1])
        return importlib.import_module(f"{owner.__name__}.{path[-1]}")
    except (AttributeError, ImportError, NotImplementedError):
        return _MISSING


def _is_supported(path: Dotted) -> bool:
    if path[0] == "F":
        return any(_is_supported(("mxnet", space, *path[1:])) for space in ("nd", "sym"))
    found = _look_up(path[:_MAX_DEPTH])
    # Some functions are there only to say that they are not implemented.
    return found is not _MISSING and getattr(found, "__annotations__", {}).get("return") is not NoReturn


def _exports(path: Dotted) -> list[str]:
    module = _look_up(path[:_MAX_DEPTH])
    if not isinstance(module, ModuleType):
        return []
    names = [*getattr(module, "__all__", dir(module))]
    if len(path) == 1:  # its submodules load on first use
        names += [*SHORT_NAMES, *(item.stem for item in Path(module.__path__[0]).iterdir())]
    return [name for name in names if not name.startswith("_")]


def _parse(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of invalid escapes
        return ast.parse(source)


def _parse_cell(source: str) -> ast.Module:
    try:
        return _parse(source)
    except SyntaxError:
        if source.lstrip().startswith("%%") and not source.lstrip().startswith(_PYTHON_CELL_MAGICS):
            return _parse("")
        return _parse(_MAGIC.sub(lambda match: match[1] + (match[2] or "pass"), source))


def _code_cells(content: bytes) -> dict[int, str]:
    """By their number among all cells, from 1."""
    notebook = json.loads(content)
    try:
        cells = [cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]]
        return {
            number: "".join(cell.get("source", cell.get("input", "")))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        }
    except (AttributeError, KeyError, TypeError):
        raise ValueError("it is JSON, but not a notebook") from None


def _fault(place: str, error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"{place}:{error.lineno or 1}: not scanned: {error.msg}"
    return (
        f"{place}: not scanned: {getattr(error, 'strerror', None) or str(error) or 'it is nested too deeply'}"
    )


def _scan_file(path: Path) -> tuple[list[tuple[str, str]], list[str]]:
    """The place and name of each unsupported use, and a line for each part that cannot be read."""
    trees, faults = {}, []
    try:
        if path.suffix == ".ipynb":
            for number, source in _code_cells(path.read_bytes()).items():
                place = f"{path}:cell {number}"
                try:
                    trees[place] = _parse_cell(source)
                except _UNREADABLE as error:
                    faults.append(_fault(place, error))
        else:
            trees[str(path)] = _parse(path.read_bytes())
        uses = find_uses(list(trees.values()), _exports, _is_supported)
    except _UNREADABLE as error:
        return [], [_fault(str(path), error)]
    places = list(trees)
    found = {(tree, line, ".".join(name)) for tree, line, name in uses if not _is_supported(name)}
    found |= {(index, *use) for index, tree in enumerate(trees.values()) for use in find_old_numpy(tree)}
    return [(f"{places[tree]}:{line}", name) for tree, line, name in sorted(found)], faults


def _files(root: Path, faults: list[str]) -> Iterator[Path]:
    if not root.is_dir():
        yield root
        return
    for folder, folders, names in os.walk(root, onerror=lambda e: faults.append(_fault(e.filename, e))):
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and not os.path.exists(Path(folder, name, "pyvenv.cfg"))
        )
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".ipynb")))


def _existing(text: str) -> Path:
    if not os.path.exists(text):
        raise argparse.ArgumentTypeError(f"there is no file or folder {text}")
    return Path(text)


def _show(line: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It checks names, not arguments, and of methods only those that NumPy has removed. "
        " Hidden folders and virtual environments "
        "are left out. The exit status is 1 if a name is not supported or a file cannot be read."
    )
    parser.add_argument(
        "paths", nargs="+", type=_existing, metavar="PATH", help="a .py or .ipynb file, or a folder of them"
    )


def run(arguments: argparse.Namespace) -> int:
    faults: list[str] = []
    files = list(dict.fromkeys(path for root in arguments.paths for path in _files(root, faults)))
    if not files and not faults:
        print(f"no .py or .ipynb files in {', '.join(map(str, arguments.paths))}", file=sys.stderr)
        return 2
    names = []
    for path in files:
        found, unread = _scan_file(path)
        faults += unread
        for place, name in found:
            names.append(name)
            _show(f"{place}: {name}")
    for fault in faults:
        _show(fault)
    print(
        f"files: {len(files)}, unsupported names: {len(set(names))}, uses of them: {len(names)}, "
        f"not scanned: {len(faults)}",
        file=sys.stderr,
    )
    return 1 if names or faults else 0
