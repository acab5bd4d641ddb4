"""Image datasets and transforms."""

from mxops.gluon_compat._core.paths import submodules
from mxops.gluon_compat.gluon.data.vision import transforms
from mxops.gluon_compat.gluon.data.vision.datasets import (
    CIFAR10,
    CIFAR100,
    MNIST,
    FashionMNIST,
    ImageFolderDataset,
    ImageRecordDataset,
)

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
    "transforms",
]
__getattr__ = submodules(globals())
