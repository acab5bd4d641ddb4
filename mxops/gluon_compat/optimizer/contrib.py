"""Optimizers that MXNet kept apart as experimental."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.optimizer._adaptive import GroupAdaGrad

__all__ = ["GroupAdaGrad"]
_publish(__name__)
