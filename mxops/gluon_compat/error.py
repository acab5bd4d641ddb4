"""The path under which MXNet keeps its error types."""

from mxops.gluon_compat._core.errors import MXNetError

__all__ = ["InternalError", "MXNetError"]


class InternalError(MXNetError):
    """A fault of the library rather than of its caller."""
