"""The two things outside MXNet that its programs rely on, and that have changed since.

MXNet 1.9.1 imports only beside NumPy 1.23 or older, so its programs use names that NumPy has since removed.
And `import gluoncv` refuses to go on if torch 2 is installed, although its MXNet models never use torch.
"""

import contextlib
import importlib
import importlib.abc
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import numpy as np

_REMOVED_FROM_NUMPY = {
    "bool": bool,
    "complex": complex,
    "float": float,
    "int": int,
    "long": int,
    "object": object,
    "str": str,
    "unicode": str,
    "bool8": np.bool_,
    "complex_": np.complex128,
    "float_": np.float64,
    "cfloat": np.complex128,
    "longfloat": np.longdouble,
    "uint0": np.uintp,
    "int0": np.intp,
    "string_": np.bytes_,
    "unicode_": np.str_,
    "Inf": np.inf,
    "Infinity": np.inf,
    "infty": np.inf,
    "NINF": -np.inf,
    "PINF": np.inf,
    "NZERO": -0.0,
    "PZERO": 0.0,
    "NAN": np.nan,
    "NaN": np.nan,
    "alltrue": np.all,
    "asscalar": lambda a: a.item(),
    "asfarray": lambda a, dtype=float: np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float),
    "cumproduct": np.cumprod,
    "in1d": lambda ar1, *args, **kwargs: np.isin(np.ravel(ar1), *args, **kwargs),
    "product": np.prod,
    "round_": np.round,
    "row_stack": np.vstack,
    "sometrue": np.any,
    "mat": np.asmatrix,
    "msort": lambda a: np.sort(a, axis=0),
    "trapz": lambda *args, **kwargs: np.trapezoid(*args, **kwargs),
}


_parse_text = np.fromstring


def _fromstring(
    string: Any, dtype: Any = float, count: int = -1, sep: str = "", **options: Any
) -> np.ndarray:
    """Without `sep`, the bytes are the array's memory."""
    if sep:
        return _parse_text(string, dtype, count, sep=sep, **options)
    return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count).copy()


def restore_numpy_names() -> None:
    """Only what is absent or raises, so no code that works without this behaves differently."""
    vars(np)["fromstring"] = _fromstring
    for name, value in _REMOVED_FROM_NUMPY.items():
        vars(np).setdefault(name, value)


def _no_torch_models(*versions: str) -> None:
    raise ImportError("GluonCV runs its MXNet models here")


class _GluonCVLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with contextlib.suppress(ModuleNotFoundError):  # early releases have no such checks
            vars(importlib.import_module("gluoncv.check")).update(
                _require_pytorch_version=_no_torch_models,
                _require_mxnet_version=lambda *versions: None,  # 1.9.1 passes, but asking takes distutils
            )
        try:
            super().exec_module(module)
        except ImportError:
            # GluonCV blames a missing MXNet for whatever its parts fail to import. This raises the cause.
            for part in ("data", "model_zoo", "nn", "utils", "loss"):
                importlib.import_module(f"gluoncv.{part}")
            raise


class GluonCVFinder(importlib.abc.MetaPathFinder):
    """Has GluonCV behave as it does where only MXNet is installed. Nothing about torch itself changes."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "gluoncv" else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _GluonCVLoader(name, spec.loader.path)
        return spec
