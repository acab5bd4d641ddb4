"""`mx.npx` is not implemented. It has the contexts, and calling anything else in it says so."""

from typing import Any

from mxops.gluon_compat.context import cpu, current_context, gpu, num_gpus
from mxops.gluon_compat.util import _numpy_name

__all__ = ["cpu", "current_context", "gpu", "num_gpus"]


def __getattr__(name: str) -> Any:
    return _numpy_name("npx", name)
