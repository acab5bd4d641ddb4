"""Contexts: where an array lives."""

from typing import Any, ClassVar

import torch

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.paths import PACKAGE
from mxops.gluon_compat._core.scopes import Scopes, innermost

_HOST = torch.device("cpu")
_GPU_TYPE = "cuda"


class _HasDefault(type):
    default_ctx: Any = innermost("_default_ctx")


class Context(metaclass=_HasDefault):
    """A device type and a number. As a `with` block, it is the default for new arrays.

    All CPU contexts are torch's one CPU device. They only label arrays, as separate copies.
    """

    __module__ = f"{PACKAGE}.context"  # for pickles, whether or not that is loaded
    _default_ctx: ClassVar[Scopes]
    default_ctx = property(lambda self: current_context())
    devtype2str: ClassVar[dict[int, str]] = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type: ClassVar[dict[str, int]] = {name: number for number, name in devtype2str.items()}

    def __init__(self, device_type: "str | Context", device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id = device_type.device_id
            device_type = device_type.device_type
        self.device_typeid: int = self.devstr2type[device_type]
        self.device_id: int = device_id

    @property
    def device_type(self) -> str:
        return self.devtype2str[self.device_typeid]

    @property
    def _device(self) -> torch.device:
        if self.device_typeid != 2:
            return _HOST
        if not 0 <= self.device_id < num_gpus():
            raise MXNetError(f"{self} is not available: torch {torch.__version__} sees {num_gpus()} GPUs")
        return torch.device(_GPU_TYPE, self.device_id)

    def __hash__(self) -> int:
        return hash((self.device_typeid, self.device_id))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Context)
            and self.device_typeid == other.device_typeid
            and self.device_id == other.device_id
        )

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> "Context":
        _defaults.stack.append(self)
        return self

    def __exit__(self, *error: Any) -> None:
        _defaults.stack.pop()

    def empty_cache(self) -> None:
        """Hands cached GPU memory back to the driver."""
        if self.device_type == "gpu":
            with torch.cuda.device(self._device):
                torch.cuda.empty_cache()


_defaults = Context._default_ctx = Scopes(lambda: Context("cpu"))


def context_of(device: torch.device) -> Context:
    return gpu(device.index) if device.type == _GPU_TYPE else cpu()


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


def num_gpus() -> int:
    return torch.get_device_module(_GPU_TYPE).device_count()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """Free and total bytes."""
    return torch.cuda.mem_get_info(gpu(device_id)._device)


def current_context() -> Context:
    return _defaults.stack[-1]
