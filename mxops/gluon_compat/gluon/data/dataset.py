"""Datasets: sequences of samples."""

import os
from collections.abc import Callable
from typing import Any

from mxops.gluon_compat.gluon.data.sampler import FilterSampler, Sampler, SequentialSampler
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.recordio import MXIndexedRecordIO

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]


class Dataset:
    """Subclasses define `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")

    def sample(self, sampler: Sampler) -> "Dataset":
        """The samples at the indices from one pass over `sampler`."""
        if not isinstance(sampler, Sampler):
            raise TypeError(f"expected a gluon.data.Sampler, got {type(sampler).__name__}")
        return _SampledDataset(self, sampler)

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        return self.sample(FilterSampler(fn, self))

    def take(self, count: int | None) -> "Dataset":
        """The first `count` samples, or all there are."""
        if count is not None and count < 0:
            raise ValueError(f"expected a count of at least 0, got {count}")
        return self.sample(SequentialSampler(len(self) if count is None else min(count, len(self))))

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """One of `num_shards` consecutive parts. The first parts take a sample each of the remainder."""
        if not 0 <= index < num_shards:
            raise AssertionError(f"there is no shard {index} among {num_shards}")
        size, remainder = divmod(len(self), num_shards)
        return self.sample(
            SequentialSampler(size + (index < remainder), index * size + min(index, remainder))
        )

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """Applies `fn` to each sample when it is read, or else now. A tuple gives several arguments."""
        transformed = _LazyTransformDataset(self, fn)
        return transformed if lazy else SimpleDataset([transformed[index] for index in range(len(self))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> "Dataset":
        """`transform` for only the first part of each sample, which leaves labels as they are."""
        return self.transform(_TransformFirstClosure(fn), lazy)


class SimpleDataset(Dataset):
    """A list or an array as a dataset."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class ArrayDataset(Dataset):
    """Sample `i` is `(args[0][i], args[1][i], ...)`, or just `args[0][i]` if there is one array."""

    def __init__(self, *args: Any) -> None:
        lengths = [len(array) for array in args]
        if len(set(lengths)) != 1:
            raise AssertionError(f"expected one or more arrays of the same length, got the lengths {lengths}")
        self._length = lengths[0]
        # An item of a 1-D NDArray would have the shape (1,), and a batch of labels (n, 1).
        self._data = [
            array.asnumpy() if isinstance(array, NDArray) and array.ndim == 1 else array for array in args
        ]

    def __getitem__(self, idx: Any) -> Any:
        parts = [array[idx] for array in self._data]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def __len__(self) -> int:
        return self._length


class RecordFileDataset(Dataset):
    """The records of a .rec file as bytes, in the order of the .idx file beside it."""

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self.idx_file, self.filename = os.path.splitext(filename)[0] + ".idx", filename
        self._record = MXIndexedRecordIO(self.idx_file, filename, "r")

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)


class _SampledDataset(Dataset):
    def __init__(self, dataset: Dataset, sampler: Sampler) -> None:
        self._dataset, self._indices = dataset, list(iter(sampler))

    def __getitem__(self, idx: Any) -> Any:
        return self._dataset[self._indices[idx]]

    def __len__(self) -> int:
        return len(self._indices)


class _LazyTransformDataset(Dataset):
    def __init__(self, data: Dataset, fn: Callable[..., Any]) -> None:
        self._data, self._fn = data, fn

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class _TransformFirstClosure:
    """A class, so that it can be pickled for spawned workers."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn

    def __call__(self, first: Any, *rest: Any) -> Any:
        return (self._fn(first), *rest) if rest else self._fn(first)


class _DownloadedDataset(Dataset):
    """Samples and labels that a subclass's `_get_data` reads from the folder `root`."""

    def __init__(self, root: str | os.PathLike, transform: Callable[[Any, Any], Any] | None) -> None:
        self._root, self._transform = os.path.expanduser(root), transform
        self._data: Any = None
        self._label: Any = None
        self._get_data()

    def _get_data(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define _get_data")

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx], self._label[idx]
        return sample if self._transform is None else self._transform(*sample)

    def __len__(self) -> int:
        return len(self._label)
