"""Attributes for all the symbols made in a block."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat._core.scopes import AttrScope

__all__ = ["AttrScope"]
_publish(__name__)
