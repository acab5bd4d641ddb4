"""The scopes that name new symbols and blocks, and give them attributes."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, ClassVar


class Scopes(threading.local):
    """Each thread's stack of one kind of scope. `value` is MXNet's name for the innermost."""

    def __init__(self, make_first: Callable[[], Any]) -> None:
        self.stack = [make_first()]

    @property
    def value(self) -> Any:
        return self.stack[-1]

    @value.setter
    def value(self, scope: Any) -> None:
        self.stack[-1] = scope


def innermost(scopes: str) -> property:
    """For a metaclass: an attribute that each thread reads and sets for itself."""
    return property(
        lambda cls: getattr(cls, scopes).stack[-1],
        lambda cls, scope: setattr(getattr(cls, scopes), "value", scope),
    )


class _HasCurrent(type):
    current: Any = innermost("_current")


class NameManager(metaclass=_HasCurrent):
    """Numbers the unnamed, by kind: dense0, dense1. As a `with` block, it counts afresh."""

    _current: ClassVar[Scopes]

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}

    def get(self, name: str | None, hint: str) -> str:
        if name:
            return name
        number = self._counter.get(hint, 0)
        self._counter[hint] = number + 1
        return f"{hint}{number}"

    def __enter__(self) -> "NameManager":
        self._current.stack.append(self)
        return self

    def __exit__(self, *error: Any) -> None:
        self._current.stack.pop()


class Prefix(NameManager):
    """Also puts `prefix` in front of every name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


NameManager._current = Scopes(NameManager)


class AttrScope(metaclass=_HasCurrent):
    """Inside `with AttrScope(lr_mult="0.1")`, each new symbol gets that attribute. Scopes nest."""

    _current: ClassVar[Scopes]

    def __init__(self, **kwargs: str) -> None:
        if not all(isinstance(value, str) for value in kwargs.values()):
            raise ValueError(f"expected attributes that are strings, got {kwargs}")
        self._attr = self._own = kwargs

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """The scope's attributes, with `attr` taking precedence."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> "AttrScope":
        self._attr = AttrScope.current.get(self._own)
        self._current.stack.append(self)
        return self

    def __exit__(self, *error: Any) -> None:
        self._current.stack.pop()


AttrScope._current = Scopes(AttrScope)
