"""Contexts: where an array lives."""

from mxops.gluon_compat._core.context import (
    Context,
    cpu,
    cpu_pinned,
    current_context,
    gpu,
    gpu_memory_info,
    num_gpus,
)
from mxops.gluon_compat._core.paths import publish as _publish

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]
_publish(__name__)
