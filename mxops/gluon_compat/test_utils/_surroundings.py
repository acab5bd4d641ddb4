"""The context, the environment and the data that a test runs with."""

import contextlib
import functools
import os
import platform
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat import io
from mxops.gluon_compat._core import context
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat.gluon import utils
from mxops.gluon_compat.gluon.data import vision
from mxops.gluon_compat.util import setenv

__all__ = [
    "default_context",
    "default_dtype",
    "discard_stderr",
    "download",
    "environment",
    "get_cifar10",
    "get_mnist",
    "get_mnist_iterator",
    "get_mnist_ubyte",
    "get_zip_data",
    "has_tvm_ops",
    "is_aarch64_run",
    "is_cd_run",
    "is_op_runnable",
    "list_gpus",
    "retry",
    "set_default_context",
]


def default_context() -> Context:
    return context.current_context()


def set_default_context(ctx: Context) -> None:
    context._defaults.stack[-1] = ctx


def default_dtype() -> type:
    return np.float32


def list_gpus() -> range:
    return range(context.num_gpus())


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Sets environment variables, given as a name and a value or as a dict. None unsets one."""
    settings = args[0] if len(args) == 1 else dict([args])
    before = {name: os.environ.get(name) for name in settings}
    try:
        for name, value in settings.items():
            setenv(name, value)
        yield
    finally:
        for name, value in before.items():
            setenv(name, value)


def download(
    url: str, fname: str | None = None, dirname: str | None = None, overwrite: bool = False, retries: int = 5
) -> str:
    """Returns the file's path. A file that is already there is kept, unless `overwrite` is set."""
    path = os.path.join(dirname or "", fname or url.rpartition("/")[2])
    utils.download(url, path, overwrite, retries=retries)
    return path


def get_mnist() -> dict[str, np.ndarray]:
    """From MNIST's four files, which have to be in the working folder. Pixels are scaled to [0, 1]."""
    arrays = {}
    for part in ("train", "test"):
        images, labels = vision.MNIST(".", train=part == "train")[:]
        arrays[f"{part}_data"] = images.asnumpy().transpose(0, 3, 1, 2).astype(np.float32) / 255
        arrays[f"{part}_label"] = labels.astype(np.int8)
    return arrays


def _require_files(*paths: str) -> None:
    if missing := [path for path in paths if not os.path.exists(path)]:
        raise FileNotFoundError(
            f"MXNet's server for this data is gone; put {', '.join(missing)} there yourself"
        )


def get_mnist_ubyte() -> None:
    """Checks that MNIST's four unpacked files are in the folder `data`."""
    kinds = "images-idx3", "labels-idx1"
    _require_files(*(f"data/{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in kinds))


def get_cifar10() -> None:
    """Checks that CIFAR-10's records and lists are in the folder `data/cifar`."""
    _require_files(*(f"data/cifar/{part}.{kind}" for part in ("train", "test") for kind in ("rec", "lst")))


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    """Downloads and unpacks an archive, unless it is there already."""
    if not os.path.exists(path := os.path.join(data_dir, data_origin_name)):
        with zipfile.ZipFile(download(url, data_origin_name, data_dir)) as archive:
            archive.extractall(os.path.dirname(path))


def get_mnist_iterator(
    batch_size: int, input_shape: Sequence[int], num_parts: int = 1, part_index: int = 0
) -> Any:
    """For training and for validation, from the unpacked files in the folder `data`."""
    options = {"input_shape": input_shape, "batch_size": batch_size, "flat": len(input_shape) != 3}
    options |= {"num_parts": num_parts, "part_index": part_index}
    return tuple(
        io.MNISTIter(
            image=f"data/{part}-images-idx3-ubyte", label=f"data/{part}-labels-idx1-ubyte", **options
        )
        for part in ("train", "t10k")
    )


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Gives a test `n` tries to get past its assertions."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def run(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return run

    return decorate


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    with open(os.devnull, "w") as sink, contextlib.redirect_stderr(sink):
        yield


def is_cd_run() -> bool:
    return os.environ.get("CD_JOB") == "1"


def is_aarch64_run() -> bool:
    return platform.machine() == "aarch64"


def has_tvm_ops() -> bool:
    return False


def is_op_runnable() -> bool:
    """MXNet had operators that needed a recent GPU. None here does."""
    return True
