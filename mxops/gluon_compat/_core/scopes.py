"""The scopes that name new symbols and blocks, and give them attributes."""

import threading
from collections.abc import Callable, Mapping
from typing import Any


class Current:
    """A class attribute that is looked up anew each time, since it depends on the thread and its scopes."""

    def __init__(self, look_up: Callable[[], Any]) -> None:
        self._look_up = look_up

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self._look_up()


class NameManager:
    """Numbers the unnamed, by kind: dense0, dense1. As a `with` block, it counts afresh."""

    current = Current(lambda: current_names())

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


def current_names() -> NameManager:
    return _managers.stack[-1]


class AttrScope:
    """Inside `with AttrScope(lr_mult="0.1")`, each new symbol gets that attribute. Scopes nest."""

    current = Current(lambda: current_attributes())

    def __init__(self, **kwargs: str) -> None:
        if not all(isinstance(value, str) for value in kwargs.values()):
            raise ValueError(f"expected attributes that are strings, got {kwargs}")
        self._attr = kwargs

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """The scope's attributes, with `attr` taking precedence."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> "AttrScope":
        _scopes.stack.append(AttrScope(**current_attributes().get(self._attr)))
        return self

    def __exit__(self, *error: Any) -> None:
        _scopes.stack.pop()


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack = [AttrScope()]


_scopes = _Scopes()


def current_attributes() -> AttrScope:
    return _scopes.stack[-1]
