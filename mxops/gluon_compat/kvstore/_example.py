"""The least that a store can be, under the name that MXNet gave its own example."""

from typing import Any

from mxops.gluon_compat.kvstore.base import KVStoreBase


def _listed(arrays: Any) -> list[Any]:
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


class TestStore(KVStoreBase):
    """Sums over the contexts of one process, and keeps nothing."""

    type, rank, num_workers = "teststore", 0, 1

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        for target in _listed(out):
            target[:] = value

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        first, *others = _listed(value)
        total = sum((other.as_in_context(first.context) for other in others), first)
        self.broadcast(key, total, value if out is None else out)

    @staticmethod
    def is_capable(capability: str) -> bool:
        if capability.lower() != KVStoreBase.OPTIMIZER:
            raise ValueError(f"expected the capability '{KVStoreBase.OPTIMIZER}', got {capability!r}")
        return False
