"""Other forms of the operators that exporters cannot follow: with no branch on a value or on a free size."""

from mxops.gluon_compat._export.portable import detection, others, regions, windows  # noqa: F401
from mxops.gluon_compat._export.portable.table import REFUSED, made_portable

__all__ = ["REFUSED", "made_portable"]
