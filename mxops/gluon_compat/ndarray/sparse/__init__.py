"""Arrays in the csr and row_sparse storage types, and the operators that have a form for them."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from mxops.gluon_compat._arrays.array import SparseArrays as _SparseArrays
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.ndarray._array import NDArray, invoke
from mxops.gluon_compat.ndarray._functions import add as _add
from mxops.gluon_compat.ndarray._functions import divide as _divide
from mxops.gluon_compat.ndarray._functions import multiply as _multiply
from mxops.gluon_compat.ndarray._functions import subtract as _subtract
from mxops.gluon_compat.ndarray._namespace import fill
from mxops.gluon_compat.ndarray.sparse._arrays import BaseSparseNDArray, CSRNDArray, RowSparseNDArray
from mxops.gluon_compat.ndarray.sparse._arrays import from_parts as _from_parts
from mxops.gluon_compat.ndarray.sparse._conversion import cast_storage, dot
from mxops.gluon_compat.ndarray.sparse._creation import array, csr_matrix, empty, row_sparse_array, zeros
from mxops.gluon_compat.ndarray.sparse._dispatch import dispatch as _call

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "add",
    "array",
    "cast_storage",
    "csr_matrix",
    "divide",
    "dot",
    "empty",
    "multiply",
    "row_sparse_array",
    "subtract",
    "zeros",
]

for _module in pkgutil.iter_modules(__path__):  # each registers its sparse forms
    importlib.import_module(f"{__name__}.{_module.name}")

_SparseArrays.call, _SparseArrays.cast = _call, cast_storage
_SparseArrays.from_parts, _SparseArrays.zeros = _from_parts, zeros


def _arithmetic(elementwise: str, broadcasting: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        """Of arrays or numbers. Arrays of one shape give a sparse result where the operator has one."""
        if isinstance(lhs, NDArray) and isinstance(rhs, NDArray) and lhs.shape == rhs.shape:
            return invoke(OPERATORS[elementwise], (lhs, rhs), {})
        return broadcasting(lhs, rhs)

    function.__name__ = function.__qualname__ = broadcasting.__name__
    return function


add = _arithmetic("elemwise_add", _add)
subtract = _arithmetic("elemwise_sub", _subtract)
multiply = _arithmetic("elemwise_mul", _multiply)
divide = _arithmetic("elemwise_div", _divide)

__getattr__ = fill(globals(), "_sparse_")
_publish(__name__)
