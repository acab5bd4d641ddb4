"""Makes a batch from a dataset and indices."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat._arrays.array import new_array
from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, from_numpy, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._core.nesting import as_lists
from mxops.gluon_compat._numpy.shaping import stack
from mxops.gluon_compat.gluon.data import dataset as datasets
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray._numpy_array import as_active, ndarray

SHARED = Context("cpu_shared")
DENSE = (NDArray, ndarray)
_NUMPY_DTYPES = frozenset(np.dtype(kind) for kind in NUMPY_TYPES.values() if isinstance(kind, type))


def map_arrays(function: Callable[[NDArray], Any], data: Any) -> Any:
    return as_lists(lambda item: function(item) if isinstance(item, NDArray) else item, data)


def _adopt(values: np.ndarray) -> NDArray:
    """Takes over the memory of a new numpy array."""
    is_usable = values.dtype in _NUMPY_DTYPES and values.flags.c_contiguous
    tensor = torch.from_numpy(values) if is_usable else from_numpy(values, torch_dtype(values.dtype))
    ctx = current_context()
    return as_active(wrap(tensor.to(ctx._device), ctx))


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stacks samples along a new first axis and keeps their dtype. Tuples give a list of batches."""
    if isinstance(data[0], NDArray):
        return as_active(stack(data) if data[0]._is_numpy else nd.stack(*data))
    if isinstance(data[0], tuple):
        return [default_batchify_fn(parts) for parts in zip(*data, strict=True)]
    try:
        return _adopt(np.array(data))
    except (ValueError, MXNetError) as error:
        raise type(error)(
            f"these {type(data[0]).__name__} samples need a batchify_fn, as they cannot be stacked: {error}"
        ) from None


def _as_shared(array: NDArray) -> NDArray:
    return new_array(array._kind, array._dense().cpu(), SHARED)


def default_mp_batchify_fn(data: Sequence[Any]) -> Any:
    """`default_batchify_fn` with the context that marks batches from workers."""
    return map_arrays(_as_shared, default_batchify_fn(data))


def _transform_whole(transform: Any, dataset: Any, indices: Sequence[Any]) -> Any:
    """For `transform_first` of stored images, if `transform` does to a batch what it does to each image."""
    is_known = type(transform) is datasets._TransformFirstClosure and hasattr(transform._fn, "_takes_batches")
    if not (is_known and transform._fn._takes_batches()):
        return None
    images: Any = (
        dataset._data if type(dataset).__getitem__ is datasets._DownloadedDataset.__getitem__ else None
    )
    if type(dataset) is datasets.ArrayDataset:
        images = dataset._data[0]
    if type(images) not in DENSE or images.ndim != 4 or getattr(dataset, "_transform", None) is not None:
        return None
    batch = _gather(dataset, indices)
    return [transform._fn(batch[0]), *batch[1:]] if isinstance(batch, list) else transform._fn(batch)


def _gather(source: Any, indices: Sequence[Any]) -> Any:
    """The default batch. Where no code of the program's is involved, it indexes each array just once."""
    getter = getattr(type(source), "__getitem__", None)
    if getter is datasets.ArrayDataset.__getitem__:
        parts = [_gather(array, indices) for array in source._data]
        return parts[0] if len(parts) == 1 else parts
    if getter is datasets.SimpleDataset.__getitem__:
        return _gather(source._data, indices)
    if getter is datasets._SampledDataset.__getitem__:
        return _gather(source._dataset, [source._indices[index] for index in indices])
    if getter is datasets._DownloadedDataset.__getitem__ and source._transform is None:
        return [_gather(source._data, indices), _gather(source._label, indices)]
    if getter is datasets._LazyTransformDataset.__getitem__:
        if (batch := _transform_whole(source._fn, source._data, indices)) is not None:
            return batch
    elif type(source) in (np.ndarray, np.memmap) and source.dtype in _NUMPY_DTYPES:
        if (rows := np.asarray(indices)).dtype.kind == "i":
            return _adopt(np.asarray(source)[rows])
    elif type(source) in DENSE and not source._origin:
        rows = np.asarray(indices)
        if rows.dtype == np.int64 and rows.ndim == 1 and rows.min() >= 0:
            picked = source._tensor.index_select(0, torch.tensor(rows, device=source._tensor.device))
            lacks_axis = picked.dim() == 1 and not (source._is_numpy or modes.numpy_shapes)
            return as_active(new_array(source._kind, picked[:, None] if lacks_axis else picked, source._ctx))
    return default_batchify_fn([source[index] for index in indices])


def read_batch(indices: Sequence[Any], batchify_fn: Callable[[list[Any]], Any], dataset: Any) -> Any:
    if batchify_fn is not default_batchify_fn and batchify_fn is not default_mp_batchify_fn:
        return batchify_fn([dataset[index] for index in indices])
    batch = _gather(dataset, list(indices))
    return batch if batchify_fn is default_batchify_fn else map_arrays(_as_shared, batch)
