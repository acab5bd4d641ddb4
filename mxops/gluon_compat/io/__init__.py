"""The data iterators from before Gluon."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat._core.paths import submodules
from mxops.gluon_compat._formats.libsvm import SparseRows
from mxops.gluon_compat.io import io
from mxops.gluon_compat.io._file_iterator import MXDataIter
from mxops.gluon_compat.io._image_records import (
    ImageDetRecordIter,
    ImageRecordInt8Iter,
    ImageRecordIter,
    ImageRecordUInt8Iter,
)
from mxops.gluon_compat.io._text import CSVIter, LibSVMIter, MNISTIter, _Dense, _Pixels, _Sparse
from mxops.gluon_compat.io.io import DataBatch, DataDesc, DataIter, NDArrayIter, PrefetchingIter, ResizeIter

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter", "PrefetchingIter", "ResizeIter"]
__all__ += ["CSVIter", "LibSVMIter", "MNISTIter", "MXDataIter"]
__all__ += ["ImageDetRecordIter", "ImageRecordInt8Iter", "ImageRecordIter", "ImageRecordUInt8Iter"]
vars(io).update({name: globals()[name] for name in __all__})  # MXNet has them all there too
__getattr__ = submodules(globals())
_publish(__name__, _Dense, _Pixels, _Sparse, SparseRows)
