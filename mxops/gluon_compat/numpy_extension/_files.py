"""`npx.save` and `npx.load`."""

from typing import Any

from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat.ndarray import _files
from mxops.gluon_compat.ndarray._numpy_array import ndarray


def _check_mode(function: str) -> None:
    if not (modes.numpy_shapes and modes.numpy_arrays):
        raise ValueError(f"npx.{function} needs numpy's shapes and arrays; call npx.set_np() first")


def save(file: _files.Path, arr: Any) -> None:
    """Writes an array, a list or a dict. If that fails, an earlier file stays as it was."""
    _check_mode("save")
    _files.write(ndarray, file, arr)


def load(file: _files.Path) -> Any:
    """A dict of arrays if the file names them, and otherwise a list."""
    _check_mode("load")
    return _files.read(ndarray, file)
