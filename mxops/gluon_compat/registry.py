"""Classes by name, for the `register` and `create` functions of optimizers, initializers and metrics."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]

_Class = TypeVar("_Class", bound=type)
_classes: defaultdict[type, dict[str, type]] = defaultdict(dict)


def get_registry(base_class: type) -> dict[str, type]:
    return dict(_classes[base_class])


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A decorator that enters a subclass under its lower-case name, or under the one given."""

    def register(klass: _Class, name: str | None = None) -> _Class:
        if not issubclass(klass, base_class):
            raise AssertionError(f"expected a subclass of {base_class.__name__}, got {klass.__name__}")
        key = (name or klass.__name__).lower()
        if (old := _classes[base_class].get(key)) not in (None, klass):
            warnings.warn(f"{klass} replaces {old} as the {nickname} '{key}'", stacklevel=2)
        _classes[base_class][key] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Callable[[_Class], _Class]]:
    """`alias("a", "b")` is a decorator that enters a subclass under those names."""
    register = get_register_func(base_class, nickname)

    def alias(*aliases: str) -> Callable[[_Class], _Class]:
        def enter(klass: _Class) -> _Class:
            for name in aliases:
                register(klass, name)
            return klass

        return enter

    return alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function that takes an object, a name with arguments, a dict of those, or their JSON."""

    def create(*args: Any, **kwargs: Any) -> Any:
        wanted, *rest = args or [kwargs.pop(nickname)]
        if isinstance(wanted, str) and wanted.startswith(("[", "{")):
            wanted = json.loads(wanted)
            if isinstance(wanted, list) and not rest and not kwargs:
                wanted, kwargs = wanted
        if isinstance(wanted, base_class | dict):
            if rest or kwargs:
                raise AssertionError(f"the {nickname} is already complete, so it takes no more arguments")
            return create(**wanted) if isinstance(wanted, dict) else wanted
        known = _classes[base_class]
        if not isinstance(wanted, str) or wanted.lower() not in known:
            raise AssertionError(f"expected one of the {nickname}s {sorted(known)}, got {wanted!r}")
        return known[wanted.lower()](*rest, **kwargs)

    return create
