"""Image datasets, read from local files. A sample is a uint8 image and its label."""

import gzip
import os
import tarfile
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mxops.gluon_compat import image, recordio
from mxops.gluon_compat import ndarray as nd
from mxops.gluon_compat._formats.idx import read_idx
from mxops.gluon_compat.gluon.data.dataset import Dataset, RecordFileDataset, _DownloadedDataset
from mxops.gluon_compat.image._pixels import decode_from
from mxops.gluon_compat.ndarray._numpy_array import as_active

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset"]

_Transform = Callable[[Any, Any], Any] | None
_Folder = str | os.PathLike
_HOME = os.path.join(os.environ.get("MXNET_HOME", os.path.join("~", ".mxnet")), "datasets")


def _missing(root: str, names: Sequence[str]) -> FileNotFoundError:
    return FileNotFoundError(
        f"{', '.join(names)} not found in {root}; put them there, as nothing is downloaded"
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error, tarfile.TarError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


class MNIST(_DownloadedDataset):
    """Handwritten digits of shape (28, 28, 1), from the IDX files in `root`, gzipped or not."""

    def __init__(
        self, root: _Folder = f"{_HOME}/mnist", train: bool = True, transform: _Transform = None
    ) -> None:
        self._train = train
        super().__init__(root, transform)

    def _get_data(self) -> None:
        part = "train" if self._train else "t10k"
        plain = [Path(self._root, f"{part}-{kind}-ubyte") for kind in ("images-idx3", "labels-idx1")]
        paths = [path if path.is_file() else path.with_suffix(".gz") for path in plain]
        if absent := [path.name for path in paths if not path.is_file()]:
            raise _missing(self._root, absent)
        images, labels = read_idx(paths[0], 3), read_idx(paths[1], 1)
        if len(images) != len(labels):
            raise ValueError(f"{paths[0]} has {len(images)} images, but {paths[1]} has {len(labels)} labels")
        self._data, self._label = (
            as_active(nd.array(images[..., None], dtype=np.uint8)),
            labels.astype(np.int32),
        )


class FashionMNIST(MNIST):
    """Clothes, in the format of MNIST."""

    def __init__(
        self,
        root: _Folder = f"{_HOME}/fashion-mnist",
        train: bool = True,
        transform: _Transform = None,
    ) -> None:
        super().__init__(root, train, transform)


class CIFAR10(_DownloadedDataset):
    """Photographs of shape (32, 32, 3), from the binary version's .bin files or its archive in `root`."""

    _archive, _folder = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"
    _train_files: Sequence[str] = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
    _test_files: Sequence[str] = ("test_batch.bin",)
    _label_bytes, _label_column = 1, 0

    def __init__(
        self, root: _Folder = f"{_HOME}/cifar10", train: bool = True, transform: _Transform = None
    ) -> None:
        self._train = train
        super().__init__(root, transform)

    def _read_files(self, names: Sequence[str]) -> dict[Path, bytes]:
        for folder in (Path(self._root), Path(self._root, self._folder)):
            if all((folder / name).is_file() for name in names):
                return {folder / name: (folder / name).read_bytes() for name in names}
        path = Path(self._root, self._archive)
        if not path.is_file():
            raise _missing(self._root, [name for name in names if not Path(self._root, name).is_file()])
        found = {}
        with _reading(path), tarfile.open(path) as archive:
            for member in archive:
                if (name := Path(member.name).name) in names and (file := archive.extractfile(member)):
                    found[name] = file.read()
            if absent := [name for name in names if name not in found]:
                raise ValueError(f"it lacks {', '.join(absent)}")
        return {path / name: found[name] for name in names}

    def _get_data(self) -> None:
        files = self._read_files(self._train_files if self._train else self._test_files)
        size = self._label_bytes + 3 * 32 * 32
        for path, content in files.items():
            if not content or len(content) % size:
                raise ValueError(f"{path} is damaged: {len(content)} bytes are not whole records of {size}")
        records = np.frombuffer(b"".join(files.values()), np.uint8).reshape(-1, size)
        images = records[:, self._label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        self._data, self._label = (
            as_active(nd.array(images, dtype=np.uint8)),
            records[:, self._label_column].astype(np.int32),
        )


class CIFAR100(CIFAR10):
    """Like CIFAR10, with 20 classes, or 100 with `fine_label`."""

    _archive, _folder = "cifar-100-binary.tar.gz", "cifar-100-binary"
    _train_files, _test_files = ("train.bin",), ("test.bin",)
    _label_bytes = 2

    def __init__(
        self,
        root: _Folder = f"{_HOME}/cifar100",
        fine_label: bool = False,
        train: bool = True,
        transform: _Transform = None,
    ) -> None:
        self._label_column = int(bool(fine_label))
        super().__init__(root, train, transform)


class ImageRecordDataset(RecordFileDataset):
    """The images and labels of a .rec file. `flag` is 1 for RGB and 0 for grey."""

    def __init__(self, filename: _Folder, flag: int = 1, transform: _Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        source = f"record {idx} of {self.filename}"
        header, content = recordio._unpack_from(source, super().__getitem__(idx))
        sample = decode_from(source, content, self._flag), header.label
        return sample if self._transform is None else self._transform(*sample)


class ImageFolderDataset(Dataset):
    """The images in `root`, which has a folder for each class. `synsets` has the folders' names by label."""

    def __init__(self, root: _Folder, flag: int = 1, transform: _Transform = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._exts = [".jpg", ".jpeg", ".png"]
        self._list_images(self._root)

    def _list_images(self, root: str) -> None:
        names = sorted(os.listdir(root))
        self.synsets = [name for name in names if os.path.isdir(os.path.join(root, name))]
        self.items: list[tuple[str, int]] = []
        skipped = [os.path.join(root, name) for name in sorted(set(names) - set(self.synsets))]
        for label, synset in enumerate(self.synsets):
            for name in sorted(os.listdir(os.path.join(root, synset))):
                path = os.path.join(root, synset, name)
                if os.path.splitext(name)[1].lower() in self._exts:
                    self.items.append((path, label))
                else:
                    skipped.append(path)
        for path in skipped:
            warnings.warn(
                f"skipping {path}: not a {'/'.join(self._exts)} file in a class's folder", stacklevel=3
            )

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        sample = image.imread(path, self._flag), label
        return sample if self._transform is None else self._transform(*sample)

    def __len__(self) -> int:
        return len(self.items)
