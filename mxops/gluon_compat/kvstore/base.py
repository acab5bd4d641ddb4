"""The interface of a store, and `create`."""

import os
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

__all__ = ["KVStoreBase", "create"]

_Class = TypeVar("_Class", bound=type)


class KVStoreBase:
    """What a Trainer needs from a store. `register` lets `create` find a subclass by its name."""

    OPTIMIZER = "optimizer"
    kv_registry: ClassVar[dict[str, type]] = {}

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Enters rank 0's `value` under `key`, and copies it to `out`."""
        raise self._lacks("broadcast")

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Pushes `value`, and pulls into `out`, or else into `value`."""
        raise self._lacks("pushpull")

    def set_optimizer(self, optimizer: Any) -> None:
        raise self._lacks("set_optimizer")

    def is_capable(self, capability: str) -> bool:
        raise self._lacks("is_capable")

    def save_optimizer_states(self, fname: str | os.PathLike, dump_optimizer: bool = False) -> None:
        raise self._lacks("save_optimizer_states")

    def load_optimizer_states(self, fname: str | os.PathLike) -> None:
        raise self._lacks("load_optimizer_states")

    @staticmethod
    def register(klass: _Class) -> _Class:
        if not isinstance(klass, type):
            raise AssertionError(f"expected a class, got {klass!r}")
        name = klass.__name__.lower()
        if old := KVStoreBase.kv_registry.get(name):
            warnings.warn(f"{klass} replaces {old} as the store '{name}'", stacklevel=2)
        KVStoreBase.kv_registry[name] = klass
        return klass

    @property
    def type(self) -> str:
        raise self._lacks("type")

    @property
    def rank(self) -> int:
        raise self._lacks("rank")

    @property
    def num_workers(self) -> int:
        raise self._lacks("num_workers")


# The stores build on this module, so the package enters the function that makes them.
_BUILT_IN: list[Callable[[str], Any]] = []


def create(name: str = "local") -> Any:
    """A new store.

    'local' and 'device' sum over the contexts of this process, and 'nccl' does so for GPUs through NCCL.
    'dist_sync' and 'dist_device_sync' also sum over the processes that torchrun has started.
    """
    if not isinstance(name, str):
        raise TypeError(f"expected the type of a store as a string, got {name!r}")
    name = name.lower()
    if name in KVStoreBase.kv_registry:
        return KVStoreBase.kv_registry[name]()
    return _BUILT_IN[0](name)
