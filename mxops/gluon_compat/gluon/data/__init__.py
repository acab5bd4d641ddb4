"""Datasets, samplers and the loader that makes batches of them."""

from mxops.gluon_compat._core.paths import submodules
from mxops.gluon_compat.gluon.data.dataloader import DataLoader
from mxops.gluon_compat.gluon.data.dataset import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from mxops.gluon_compat.gluon.data.sampler import (
    BatchSampler,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
]
__getattr__ = submodules(globals())
