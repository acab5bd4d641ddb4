"""A quick way past the guards on a module and on globals.

Once the weights have flushed the caches, those guards take half as long as a small block's arithmetic. So
when they have passed, every object that they read is noted, and they do not run again until one changes.
"""

import ast
import enum
import threading
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from mxops._loader import native

_Step = tuple[Any, ...]  # the step before it, a kind and a key; or ("L",) for the module, or ("G",)
_IDENTITY = {
    "TYPE",
    "ID",
    "CLOSURE",
    "FUNCTION",
    "MODULE",
    "CLASS",
    "BUILTIN",
    "NONE",
    "BOOL",
    "TENSOR",
    "DICT_KEYS",
}
_SHALLOW = {f"{each}_MATCH" for each in _IDENTITY} | {
    "DUPLICATE_INPUT",
    "SEQUENCE_LENGTH",
    "DICT_CONTAINS",
    "DICT_NOT_CONTAINS",
    "NOT_PRESENT_IN_GENERIC_DICT",
    "EMPTY_NN_MODULE_HOOKS_DICT",
}
_CONSTANTS = (int, float, str, bytes, type(None), enum.Enum, torch.dtype, torch.device)
_FIELDS = {
    types.FunctionType: (
        "__code__",
        "__name__",
        "__defaults__",
        "__kwdefaults__",
        "__closure__",
        "__globals__",
    ),
    types.CellType: ("cell_contents",),
    type: ("__mro__", "__name__"),
    property: ("fget",),
}
_NO_MORE: dict[str, Any] = {}  # stands for a class's members, which are watched with it


class _Unwatchable(Exception):
    pass


_DEAD_ENDS = (_Unwatchable, SyntaxError, LookupError, AttributeError, TypeError, ValueError)


class Witness(NamedTuple):
    sees_no_change: Callable[[], bool]
    kept: list[Any]  # what is compared by its address, which must not be used again


class Trails:
    """The ways from a module, or from the globals, to what some guards read."""

    def __init__(self, module: Any, scope: dict[str, Any]) -> None:
        self._scope, self._ends = scope, set[_Step]()
        self._first_walk = _Walk(module, scope)

    def add(self, kind: str, names: Iterable[str]) -> bool:
        """Returns whether a witness can stand in for this guard."""
        try:
            ends = [_parsed(ast.parse(name, mode="eval").body) for name in names]
            values = [self._first_walk.to(end) for end in ends]
        except _DEAD_ENDS:
            return False
        if kind in ("EQUALS_MATCH", "CONSTANT_MATCH", "HASATTR"):
            is_watched = all(map(_is_constant, values))
        elif kind in ("SEQUENCE_LENGTH", "DICT_KEYS_MATCH", "DICT_CONTAINS", "DICT_NOT_CONTAINS"):
            is_watched = all(isinstance(value, dict | list | tuple) for value in values)
        else:
            is_watched = kind in _SHALLOW
        self._ends.update(ends if is_watched else ())
        return is_watched

    def close(self) -> None:
        del self._first_walk

    def witness(self, module: Any) -> Witness | None:
        """It may be asked only while the module lives."""
        walk = _Walk(module, self._scope)
        try:
            for end in self._ends:
                walk.to(end)
        except _DEAD_ENDS:
            return None
        sees_no_change = native.new_witness(list(walk.objects.values()))
        return sees_no_change and Witness(sees_no_change, walk.kept)


def _is_constant(value: Any) -> bool:
    return isinstance(value, _CONSTANTS) or (isinstance(value, tuple) and all(map(_is_constant, value)))


def _parsed(node: ast.expr) -> _Step:
    match node:
        case ast.Subscript(ast.Name("L"), ast.Constant("module")):
            return ("L",)
        case ast.Name("G"):
            return ("G",)
        case ast.Subscript(
            ast.Call(ast.Name("list"), [ast.Call(ast.Attribute(ast.Name("dict"), "keys"), [base])]),
            ast.Constant(place),
        ):
            return _parsed(base), "key", place
        case ast.Subscript(ast.Call(ast.Name("dict"), [ast.Attribute(base, "__dict__")]), ast.Constant(name)):
            return _parsed(base), "stored", name
        case ast.Call(ast.Name("dict"), [ast.Attribute(base, "__dict__")]):
            return _parsed(base), "members", None
        case ast.Subscript(base, ast.Constant(key)):
            return _parsed(base), "item", key
        case ast.Subscript(base, ast.Subscript() as key) if _parsed(key)[:2] == (_parsed(base), "key"):
            return _parsed(base), "value", _parsed(key)[2]
        case ast.Call(ast.Name("type"), [base]) | ast.Attribute(base, "__class__"):
            return _parsed(base), "type", None
        case ast.Call(ast.Attribute(ast.Name("object"), "__getattribute__"), [base, ast.Constant(name)]):
            return _parsed(base), "stored", name
        case ast.Attribute(base, name) | ast.Call(ast.Name("getattr"), [base, ast.Constant(name)]):
            return _parsed(base), "attribute", name
    raise _Unwatchable


class _Walk:
    """Lists each object after one that holds it."""

    def __init__(self, module: Any, scope: dict[str, Any]) -> None:
        self.objects: dict[int, Any] = {}
        self.kept: list[Any] = []
        self._reached: dict[_Step, Any] = {("L",): self._note(module), ("G",): self._note(scope)}

    def to(self, step: _Step) -> Any:
        if step not in self._reached:
            before, kind, key = step
            self._reached[step] = self._note(_followed(self.to(before), kind, key))
        return self._reached[step]

    def _note(self, value: Any) -> Any:
        if id(value) in self.objects or isinstance(value, (*_CONSTANTS, tuple, types.CodeType)):
            return value
        if isinstance(value, torch.Tensor) and type(value) not in (torch.Tensor, torch.nn.Parameter):
            raise _Unwatchable
        members = None if isinstance(value, type) else _members_of(value)
        self.objects[id(value)] = value
        if isinstance(value, type):
            self.kept += [value, value.__mro__]
            self.objects.update((id(each), each) for each in value.__mro__)
        elif isinstance(value, list | types.CellType | types.FunctionType):
            self.kept += _held_by(value)
        elif not isinstance(value, dict | torch.Tensor):
            self._note(type(value))
            self._note(members)
        return value


def _members_of(value: Any) -> dict[str, Any] | None:
    """The dict that the object itself holds."""
    slot = next((vars(each)["__dict__"] for each in type(value).__mro__ if "__dict__" in vars(each)), None)
    if isinstance(value, threading.local) or not isinstance(
        slot, types.GetSetDescriptorType | types.MemberDescriptorType | None
    ):
        raise _Unwatchable
    return slot and slot.__get__(value)


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return (
        [value.cell_contents]
        if isinstance(value, types.CellType)
        else [value.__code__, value.__name__, value.__defaults__, value.__kwdefaults__]
    )


def _followed(holder: Any, kind: str, key: Any) -> Any:
    """Only by ways on which the witness would see a change."""
    if kind == "members" and isinstance(holder, type):
        return _NO_MORE
    if kind == "type":
        return type(holder)
    if kind == "item" and type(holder) in (list, tuple):
        return holder[key]
    if kind in ("item", "key", "value"):
        # An OrderedDict can change its order unseen.
        if type(holder) is not dict and (kind, type(holder)) != ("item", OrderedDict):
            raise _Unwatchable
        return holder[key] if kind == "item" else list(holder.items())[key][kind == "value"]
    if any(isinstance(holder, kind) and key in fields for kind, fields in _FIELDS.items()):
        return getattr(holder, key)
    if isinstance(holder, (types.FunctionType, torch.Tensor, dict, list, tuple, *_CONSTANTS)):
        raise _Unwatchable
    if key == "__dict__" and not isinstance(holder, type):
        return _members_of(holder)
    classes = holder.__mro__ if isinstance(holder, type) else type(holder).__mro__
    inherited = [vars(each)[key] for each in classes if key in vars(each)][:1]
    members = {} if isinstance(holder, type) else _members_of(holder) or {}
    own = [members[key]] if key in members else []
    is_computed = (
        kind == "attribute"
        and any(hasattr(type(each), "__get__") for each in inherited)
        and not (isinstance(holder, type) and isinstance(inherited[0], types.FunctionType))
    )
    stored = own or inherited
    if is_computed or not stored or (kind == "attribute" and getattr(holder, key) is not stored[0]):
        raise _Unwatchable
    return stored[0]
