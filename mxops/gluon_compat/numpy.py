"""`mx.np` is not implemented. Importing it works, and using it says so."""

from typing import Any

from mxops.gluon_compat.util import _no_numpy_interface

__all__: list[str] = []


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    _no_numpy_interface(f"np.{name}")
