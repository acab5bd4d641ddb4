"""The data iterators from before Gluon."""

from mxops.gluon_compat._lazy import submodules
from mxops.gluon_compat.io.io import DataBatch, DataDesc, DataIter, NDArrayIter, PrefetchingIter, ResizeIter

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter", "PrefetchingIter", "ResizeIter"]
__getattr__ = submodules(globals())
