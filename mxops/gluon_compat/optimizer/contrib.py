"""Optimizers that MXNet kept apart as experimental."""

from mxops.gluon_compat.optimizer._adaptive import GroupAdaGrad

__all__ = ["GroupAdaGrad"]
