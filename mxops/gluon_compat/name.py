"""Automatic names for symbols and blocks."""

import threading
from typing import Any

from mxops.gluon_compat._current import Current

__all__ = ["NameManager", "Prefix"]


class NameManager:
    """Numbers the unnamed, by kind: dense0, dense1. As a `with` block, it counts afresh."""

    current = Current(lambda: _current())

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}

    def get(self, name: str | None, hint: str) -> str:
        if name:
            return name
        number = self._counter.get(hint, 0)
        self._counter[hint] = number + 1
        return f"{hint}{number}"

    def __enter__(self) -> "NameManager":
        _managers.stack.append(self)
        return self

    def __exit__(self, *error: Any) -> None:
        _managers.stack.pop()


class Prefix(NameManager):
    """Also puts `prefix` in front of every name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


class _Managers(threading.local):
    def __init__(self) -> None:
        self.stack = [NameManager()]


_managers = _Managers()


def _current() -> NameManager:
    return _managers.stack[-1]
