"""How blocks share one capture although each has its own place in a cache, as in `cache.layers[self.index]`.

Dynamo would fix that index. So the index is left free, and the capture sees each list or dict that could be
indexed by it as a view with one entry, which is passed in. Any other use of a view gives the capture up.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Path = tuple[str, ...]


class Places(NamedTuple):
    to_index: Path  # from the block, through its children
    containers: tuple[Path, ...]  # each from an argument

    def look_up(
        self, module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[int, list[Any]]:
        held = [getattr(holder_of(path, args, kwargs), path[-1]) for path in self.containers]
        return index_of(module, self.to_index), held


def find_indices(blocks: dict[str, nn.Module]) -> list[Path]:
    """The attributes that, in each of these like blocks, hold a number that is in the block's name."""

    def candidates(name: str, block: nn.Module) -> dict[Path, int]:
        return {
            (*filter(None, inner.split(".")), attribute): value
            for inner, child in block.named_modules()
            for attribute, value in vars(child).items()
            if type(value) is int and str(value) in name.split(".")
        }

    each = [candidates(*item) for item in blocks.items()]
    return [
        path for path in each[0] if all(path in own for own in each) and len({own[path] for own in each}) > 1
    ]


def find_containers(args: Sequence[Any], kwargs: dict[str, Any], length: int) -> tuple[Path, ...]:
    """The lists of at least `length`, and the dicts by number, that the arguments' objects hold."""
    found: dict[int, Path] = {}
    for key, argument in [*enumerate(args), *kwargs.items()]:
        for path, held in _held_by(argument, (str(key),)):
            is_long = type(held) is list and len(held) >= length
            if is_long or (type(held) is dict and all(type(each) is int for each in held)):
                found.setdefault(id(held), path)
    return tuple(found.values())


def _held_by(holder: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if len(path) <= 2 and not isinstance(holder, Tensor | nn.Module | Mapping) and not callable(holder):
        for name, held in getattr(holder, "__dict__", {}).items():
            yield (*path, name), held
            yield from _held_by(held, (*path, name))


def index_of(block: Any, path: Path) -> Any:
    for child in path[:-1]:
        block = block._modules[child]
    return getattr(block, path[-1])


def holder_of(path: Path, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    holder = args[int(path[0])] if path[0].isdigit() else kwargs[path[0]]
    return getattr(holder, path[1]) if len(path) == 3 else holder


def entry_of(container: Any, index: int) -> tuple[Any, ...]:
    """Empty if there is none."""
    return () if type(container) is dict and index not in container else (container[index],)


class _View:
    def __init__(self, length: int, index: int, entry: tuple[Any, ...]) -> None:
        self.length, self.index, self.entry, self.is_written = length, index, entry, False

    def _own(self, index: Any) -> tuple[Any, ...]:
        if not isinstance(index, int) or index != self.index:
            _give_up()
        return self.entry

    def __getitem__(self, index: Any) -> Any:
        return (self._own(index) or _give_up())[0]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._own(index)
        self.entry, self.is_written = (value,), True


class _ListView(_View, list):  # type: ignore[misc]
    def __len__(self) -> int:
        return self.length


class _DictView(_View, dict):
    def __contains__(self, index: Any) -> bool:
        return bool(self._own(index))

    def get(self, index: Any, default: Any = None) -> Any:
        return (*self._own(index), default)[0]


def _give_up(*_: Any, **__: Any) -> Any:
    torch._dynamo.graph_break()


for _view, _base in ((_ListView, list), (_DictView, dict)):
    for _name in vars(_base).keys() - {
        "__new__",
        "__getattribute__",
        "__doc__",
        "__hash__",
        "__class_getitem__",
    }:
        if _name not in vars(_view) and _name not in vars(_View):
            setattr(_view, _name, _give_up)


def call(module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    # Dynamo has a short way through the usual __call__. A class's own has run already.
    is_usual = type(module).__call__ is nn.Module.__call__
    return module(*args, **kwargs) if is_usual else module._call_impl(*args, **kwargs)


def call_with_views(
    module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any], places: Places, entries: Sequence[Any]
) -> tuple[Any, list[tuple[int, Any]]]:
    """Only Dynamo runs this. With the result come the entries that were assigned, by container."""
    index, views = index_of(module, places.to_index), []
    for path, entry in zip(places.containers, entries, strict=True):
        holder = holder_of(path, args, kwargs)
        real = getattr(holder, path[-1])
        kind = _ListView if type(real) is list else _DictView if type(real) is dict else _give_up
        view = kind(len(real) if kind is _ListView else 0, index, entry)
        setattr(holder, path[-1], view)
        views.append((holder, path[-1], real, view))
    result = call(module, args, kwargs)
    for holder, name, real, view in views:
        setattr(holder, name, real if getattr(holder, name) is view else _give_up())
    return result, [(number, view.entry[0]) for number, (*_, view) in enumerate(views) if view.is_written]
