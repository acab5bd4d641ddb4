"""Automatic names for symbols and blocks."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat._core.scopes import NameManager, Prefix

__all__ = ["NameManager", "Prefix"]
_publish(__name__)
