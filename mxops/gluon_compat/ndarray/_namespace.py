"""Fills a module with functions from the operator table."""

from collections.abc import Callable
from typing import Any

from mxops.gluon_compat._graph.expression import fill_namespace
from mxops.gluon_compat.ndarray._array import make_function


def fill(module: dict[str, Any], prefix: str) -> Callable[[str], Any]:
    """Call it last, with `globals()`. The result is the module's `__getattr__`."""
    return fill_namespace(module, prefix, make_function)
