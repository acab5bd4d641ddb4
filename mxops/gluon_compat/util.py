"""The switches for numpy's shapes and arrays, and small helpers."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from mxops.gluon_compat._core.context import Context, gpu_memory_info, num_gpus
from mxops.gluon_compat._core.modes import modes, switched

__all__ = [
    "get_cuda_compute_capability",
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "makedirs",
    "np_array",
    "np_shape",
    "reset_np",
    "set_module",
    "set_np",
    "set_np_shape",
    "setenv",
    "use_np",
    "use_np_array",
    "use_np_shape",
]

get_gpu_count = num_gpus


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    return gpu_memory_info(gpu_dev_id)


def getenv(name: str) -> str | None:
    return os.getenv(name)


def setenv(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def makedirs(d: str) -> None:
    os.makedirs(d, exist_ok=True)


def set_module(module: str | None) -> Callable[[Any], Any]:
    def move(thing: Any) -> Any:
        thing.__module__ = module or thing.__module__
        return thing

    return move


def is_np_shape() -> bool:
    """Whether ranks and sizes of 0 are real. Otherwise they stand for "unknown"."""
    return modes.numpy_shapes


def is_np_array() -> bool:
    """Whether Gluon makes the arrays of mx.np."""
    return modes.numpy_arrays


def _check_shapes_may_be(active: bool | int) -> None:
    if modes.numpy_arrays and not active:
        raise ValueError("mx.np's arrays need numpy's shapes; npx.reset_np() turns both off")


def set_np_shape(active: bool | int) -> bool:
    """Returns the previous setting. 2 is for all threads, until one sets 0."""
    _check_shapes_may_be(active)
    previous, modes.numpy_shapes = modes.numpy_shapes, bool(active)
    if active == 2 or not active:
        type(modes).numpy_shapes = bool(active)
    return previous


def set_np(shape: bool = True, array: bool = True) -> None:
    """For this thread."""
    if array and not shape:
        raise ValueError("mx.np's arrays need numpy's shapes")
    modes.numpy_shapes, modes.numpy_arrays = bool(shape), bool(array)


def reset_np() -> None:
    set_np(False, False)


@contextlib.contextmanager
def np_shape(active: bool = True) -> Iterator[None]:
    _check_shapes_may_be(active)
    with switched(numpy_shapes=bool(active)):
        yield


def np_array(active: bool = True) -> contextlib.AbstractContextManager[None]:
    return switched(numpy_arrays=bool(active))


def _inside(func: Any, **settings: bool) -> Any:
    if inspect.isclass(func):
        for name in dir(func):
            member = inspect.getattr_static(func, name)
            if isinstance(member, property) and member.fget and name in vars(func):
                setattr(func, name, member.getter(_inside(member.fget, **settings)))
            elif inspect.isfunction(member):
                setattr(func, name, _inside(member, **settings))
        return func
    if not callable(func):
        raise TypeError(f"expected a function or a class, got {type(func).__name__}")
    return switched(**settings)(func)


def use_np_shape(func: Any) -> Any:
    """Runs a function, or each method of a class, inside `np_shape()`."""
    return _inside(func, numpy_shapes=True)


def use_np_array(func: Any) -> Any:
    """Runs a function, or each method of a class, inside `np_array()`."""
    return _inside(func, numpy_arrays=True)


def use_np(func: Any) -> Any:
    """`use_np_shape` and `use_np_array` together."""
    return _inside(func, numpy_shapes=True, numpy_arrays=True)


def get_cuda_compute_capability(ctx: Context) -> int:
    """Such as 90 for 9.0."""
    if ctx.device_type != "gpu":
        raise ValueError(f"expected a GPU, got {ctx}")
    major, minor = torch.cuda.get_device_capability(ctx._device)
    return 10 * major + minor
