"""Changes of storage type, for arrays of any."""

from collections.abc import Callable, Sequence
from typing import Any

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._graph.expression import describe
from mxops.gluon_compat._operators.table import OPERATORS, Attributes, Operator
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray.sparse._arrays import convert
from mxops.gluon_compat.ndarray.sparse._dispatch import dispatch, sparse_form


@sparse_form("cast_storage")
def _cast(op: Operator, inputs: Sequence[NDArray], attributes: Attributes) -> NDArray:
    (data,), stype = inputs, attributes["stype"]
    if {data.stype, stype} == {"csr", "row_sparse"}:
        raise MXNetError(f"a {data.stype} array cannot become {stype} directly")
    return convert(data, stype, data._ctx)


def _for_any_storage(name: str) -> Callable[..., Any]:
    """An operator whose attributes can ask for a sparse result from dense inputs."""
    op = OPERATORS[name]

    def function(*args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        inputs, given = op.split_arguments(args, kwargs, NDArray)
        return dispatch(op, [array for array in inputs if array is not None], op.parse(given), out)

    describe(function, name, op, ["out", "name"])
    return function


cast_storage = _for_any_storage("cast_storage")
dot = _for_any_storage("dot")
