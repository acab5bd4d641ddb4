"""The path under which MXNet defines `Symbol` and the functions that make one."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.symbol import _creation
from mxops.gluon_compat.symbol._creation import *  # noqa: F403
from mxops.gluon_compat.symbol._symbol import Symbol

__all__ = ["Symbol"]
__all__ += _creation.__all__
_publish(__name__)
