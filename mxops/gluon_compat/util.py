"""The switch for numpy's rules on shapes, and small helpers."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from mxops.gluon_compat._core.context import gpu_memory_info, num_gpus
from mxops.gluon_compat._core.modes import modes

__all__ = [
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


def set_np_shape(active: bool) -> bool:
    """Returns the previous setting."""
    previous, modes.numpy_shapes = modes.numpy_shapes, bool(active)
    return previous


@contextlib.contextmanager
def np_shape(active: bool = True) -> Iterator[None]:
    previous = set_np_shape(active)
    try:
        yield
    finally:
        set_np_shape(previous)


def use_np_shape(func: Any) -> Any:
    """Runs a function, or each method of a class, inside `np_shape()`."""
    if inspect.isclass(func):
        for name, method in inspect.getmembers(func, inspect.isfunction):
            if not isinstance(inspect.getattr_static(func, name), staticmethod):
                setattr(func, name, use_np_shape(method))
        return func
    if not callable(func):
        raise TypeError(f"expected a function or a class, got {type(func).__name__}")
    return functools.wraps(func)(np_shape()(func))


def _no_numpy_interface(name: str) -> NoReturn:
    raise NotImplementedError(
        f"mxnet.{name}: mxops.gluon_compat has mx.nd, but not MXNet's numpy interface (mx.np and mx.npx)"
    )


class _NumpyName(type):
    """A name in `mx.np` or `mx.npx`. Libraries may mention one on import, but not call it."""

    def __getattr__(cls, name: str) -> "_NumpyName":
        return _numpy_name(cls.__name__, name)

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        _no_numpy_interface(cls.__name__)


def _numpy_name(parent: str, name: str) -> _NumpyName:
    if name.startswith("_"):
        raise AttributeError(name)
    return _NumpyName(f"{parent}.{name}", (), {})


def is_np_array() -> bool:
    return False


def np_array(active: bool = True) -> contextlib.nullcontext[None]:
    return _no_numpy_interface("np_array") if active else contextlib.nullcontext()


def set_np(shape: bool = True, array: bool = True) -> None:
    if array:
        _no_numpy_interface("util.set_np")
    set_np_shape(shape)


def reset_np() -> None:
    set_np_shape(False)


def use_np(func: Any) -> NoReturn:
    _no_numpy_interface("use_np")


def use_np_array(func: Any) -> NoReturn:
    _no_numpy_interface("use_np_array")
