"""`mx.npx` is not implemented. Importing it works, and calling anything in it says so."""

from typing import Any

from mxops.gluon_compat.util import _numpy_name

__all__: list[str] = []


def __getattr__(name: str) -> Any:
    return _numpy_name("npx", name)
