"""Attributes for all the symbols made in a block."""

import threading
from collections.abc import Mapping
from typing import Any

from mxops.gluon_compat._current import Current

__all__ = ["AttrScope"]


class AttrScope:
    """Inside `with AttrScope(lr_mult="0.1")`, each new symbol gets that attribute. Scopes nest."""

    current = Current(lambda: _current())

    def __init__(self, **kwargs: str) -> None:
        if not all(isinstance(value, str) for value in kwargs.values()):
            raise ValueError(f"expected attributes that are strings, got {kwargs}")
        self._attr = kwargs

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """The scope's attributes, with `attr` taking precedence."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> "AttrScope":
        _scopes.stack.append(AttrScope(**_current().get(self._attr)))
        return self

    def __exit__(self, *error: Any) -> None:
        _scopes.stack.pop()


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack = [AttrScope()]


_scopes = _Scopes()


def _current() -> AttrScope:
    return _scopes.stack[-1]
