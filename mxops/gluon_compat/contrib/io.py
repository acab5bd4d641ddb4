"""A Gluon loader as an iterator of `mx.io`."""

from typing import Any

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat.io import DataDesc, DataIter
from mxops.gluon_compat.ndarray import NDArray

__all__ = ["DataLoaderIter"]


class DataLoaderIter(DataIter):
    """For a loader of (data, label) pairs. Both become `dtype`, and zeros fill up a short batch."""

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        data, label = next(iter(loader))
        super().__init__(data.shape[0])
        self._loader, self.dtype = loader, dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self._current_batch: Any = None
        self.reset()

    def reset(self) -> None:
        self._iter = iter(self._loader)

    def iter_next(self) -> bool:
        self._current_batch = next(self._iter, None)
        return self._current_batch is not None

    def _padded(self, array: NDArray) -> NDArray:
        array = array.astype(self.dtype)
        if not (pad := self.getpad()):
            return array
        return nd.concat(array, nd.zeros((pad, *array.shape[1:]), array.context, self.dtype), dim=0)

    def getdata(self) -> list[NDArray]:
        return [self._padded(self._current_batch[0])]

    def getlabel(self) -> list[NDArray]:
        return [self._padded(self._current_batch[1])]

    def getpad(self) -> int:
        return self.batch_size - self._current_batch[0].shape[0]
