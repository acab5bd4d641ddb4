"""Optimizer states, which MXNet pickles.

A pickle can run any code, so the reader builds only arrays, optimizers, schedulers and plain data. The writer
names classes by MXNet's modules, so that MXNet can read its files.
"""

import collections
import importlib
import io
import os
import pickle
import sys
from typing import Any

import numpy as np

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._formats.atomic import replacing
from mxops.gluon_compat.lr_scheduler import LRScheduler
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.optimizer._base import Optimizer

__all__ = ["dumps", "loads", "read", "write"]

_PACKAGE = "mxops.gluon_compat"
# Below `mxnet`, and below this package.
_HOMES = ("ndarray.ndarray", "optimizer.optimizer", "optimizer.contrib", "lr_scheduler", "ndarray.sparse")
# Attributes that older versions of MXNet did not save.
_LATER_ATTRIBUTES = frozenset(["allow_np_array", "lazy_update", "multi_precision", "sym_info"])
_UNUSED_INSTRUCTIONS = pickle.INST + pickle.OBJ + pickle.NEWOBJ_EX + pickle.EXT1 + pickle.EXT2 + pickle.EXT4

# Those written in Python: the ones in C do not let a subclass see what is named, called or changed.
_Pickler: Any = pickle._Pickler
_Unpickler: Any = pickle._Unpickler


def _numeric_dtype(code: str, *_: Any) -> np.dtype:
    dtype = np.dtype(code)
    if dtype.kind not in "biuf":
        raise pickle.UnpicklingError(f"it holds numpy values of dtype {dtype}")
    return dtype


def _numpy_scalar(dtype: np.dtype, content: bytes) -> Any:
    return np.frombuffer(content, dtype, 1)[0]


def _numpy_array(*_: Any) -> np.ndarray:
    return np.empty(0, np.int8)


def _latin1(text: str, *_: Any) -> bytes:
    return text.encode("latin1")


def _bytearray(content: bytes | str = b"", *_: Any) -> bytearray:
    return bytearray(_latin1(content) if isinstance(content, str) else memoryview(content))


_PLAIN_DATA: dict[str, Any] = {
    "__builtin__.bytearray": _bytearray,
    "_codecs.encode": _latin1,
    "builtins.bytearray": _bytearray,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    **{f"builtins.{kind.__name__}": kind for kind in (dict, float, int, list)},  # a defaultdict's factory
    "numpy.dtype": _numeric_dtype,
    "numpy.ndarray": None,  # only an argument of _reconstruct
    **{f"numpy.{core}.multiarray.scalar": _numpy_scalar for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray._reconstruct": _numpy_array for core in ("core", "_core")},
}


def _own_classes(home: str) -> dict[str, Any]:
    return vars(importlib.import_module(f"{_PACKAGE}.{home}"))


class _Writer(_Pickler):
    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        plain = obj.item() if isinstance(obj, np.number | np.bool_) else obj
        super().save(plain, save_persistent_id)

    def save_global(self, obj: Any, name: str | None = None) -> None:
        module = getattr(obj, "__module__", None) or ""
        if module.startswith(_PACKAGE):
            homes = (home for home in _HOMES if _own_classes(home).get(obj.__name__) is obj)
            module = next((f"mxnet.{home}" for home in homes), module)
        module = module.replace("numpy._core", "numpy.core")  # MXNet needs numpy 1
        if module.startswith(("mxnet.", "numpy.core")):
            self.write(pickle.GLOBAL + f"{module}\n{obj.__name__}\n".encode())
            self.memoize(obj)
        else:
            super().save_global(obj, name)


class _Reader(_Unpickler):
    stack: list[Any]

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self.unfinished: dict[int, NDArray] = {}

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in _PLAIN_DATA:
            return _PLAIN_DATA[f"{module}.{name}"]
        home = module.removeprefix("mxnet.")
        home = f"{home}.{home}" if home in ("ndarray", "optimizer") else home  # as they were before 1.4
        if module.startswith("mxnet.") and home in _HOMES:
            found = _own_classes(home).get(name)
        else:
            found = sys.modules.get(module)
            for part in name.split("."):
                found = getattr(found, "__dict__", {}).get(part)
        if not (isinstance(found, type) and issubclass(found, NDArray | Optimizer | LRScheduler)):
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, which is not an array, nor an imported optimizer or scheduler"
            )
        return found

    def _call(self) -> None:
        function, arguments = self.stack[-2:]
        if isinstance(function, type) and issubclass(function, Optimizer | LRScheduler):
            raise pickle.UnpicklingError(f"it calls {function.__name__}")
        self.stack[-2:] = [made := function(*arguments)]
        self._watch(made)

    def _create(self) -> None:
        _Unpickler.dispatch[pickle.NEWOBJ[0]](self)
        self._watch(self.stack[-1])

    def _watch(self, made: Any) -> None:
        if isinstance(made, NDArray):
            self.unfinished[id(made)] = made

    def _set_state(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, np.dtype):  # its state could turn it into a dtype of pointers
            if state[1] not in ("<", "|"):
                raise pickle.UnpicklingError("it holds big-endian numpy values")
            self.stack.pop()
        elif isinstance(target, NDArray | Optimizer | LRScheduler | np.ndarray):
            self.unfinished.pop(id(target), None)
            _Unpickler.dispatch[pickle.BUILD[0]](self)
        else:
            raise pickle.UnpicklingError(f"it changes a {type(target).__name__}")

    def _refuse(self) -> None:
        raise pickle.UnpicklingError("it uses an instruction that MXNet's files do not")

    def _read_bytearray(self) -> None:
        """pickle's own allocates whatever a damaged length says."""
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch = (
        _Unpickler.dispatch
        | {pickle.REDUCE[0]: _call, pickle.NEWOBJ[0]: _create, pickle.BUILD[0]: _set_state}
        | {pickle.BYTEARRAY8[0]: _read_bytearray}
        | dict.fromkeys(_UNUSED_INSTRUCTIONS, _refuse)
    )


def _complete(optimizer: Optimizer) -> None:
    built_in = type(optimizer).__module__.startswith(_PACKAGE)
    defaults = vars(type(optimizer)() if built_in else Optimizer())
    missing = defaults.keys() - vars(optimizer).keys()
    if lost := missing - _LATER_ATTRIBUTES:
        raise pickle.UnpicklingError(f"its optimizer lacks {', '.join(sorted(lost))}")
    vars(optimizer).update({name: defaults[name] for name in missing})


def dumps(value: Any) -> bytes:
    stream = io.BytesIO()
    _Writer(stream, protocol=4).dump(value)
    return stream.getvalue()


def loads(content: bytes, source: str) -> tuple[dict[Any, Any], Optimizer | None]:
    """The states by index, and the optimizer if it was saved with them. `source` is for messages."""
    reader = _Reader(content)
    try:
        value = reader.load()
        states, optimizer = value if isinstance(value, tuple) and len(value) == 2 else (value, None)
        if not isinstance(states, dict) or not isinstance(optimizer, Optimizer | None):
            raise pickle.UnpicklingError("it holds something other than optimizer states")
        if reader.unfinished:
            raise pickle.UnpicklingError("one of its arrays has no values")
        if optimizer is not None:
            _complete(optimizer)
    except Exception as error:  # a damaged pickle can raise nearly anything
        reason = "it ends too soon" if isinstance(error, EOFError) else error
        if not isinstance(error, pickle.UnpicklingError | MXNetError | EOFError):
            reason = f"it is damaged ({type(error).__name__}: {error})"
        raise MXNetError(f"cannot load {source}: {reason}") from error
    return states, optimizer


def read(path: str | os.PathLike) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: str | os.PathLike, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
