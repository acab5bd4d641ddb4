"""The data iterators from before Gluon."""

from mxops.gluon_compat._lazy import submodules
from mxops.gluon_compat.io._file_iterator import MXDataIter
from mxops.gluon_compat.io._image_records import ImageRecordInt8Iter, ImageRecordIter, ImageRecordUInt8Iter
from mxops.gluon_compat.io._text import CSVIter, LibSVMIter, MNISTIter
from mxops.gluon_compat.io.io import DataBatch, DataDesc, DataIter, NDArrayIter, PrefetchingIter, ResizeIter

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter", "PrefetchingIter", "ResizeIter"]
__all__ += ["CSVIter", "LibSVMIter", "MNISTIter", "MXDataIter"]
__all__ += ["ImageRecordInt8Iter", "ImageRecordIter", "ImageRecordUInt8Iter"]
__getattr__ = submodules(globals())
