"""Changes of storage type, for arrays of any."""

from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat.base import MXNetError
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray.sparse._arrays import convert
from mxops.gluon_compat.ndarray.sparse._dispatch import dispatch, sparse_form
from mxops.gluon_compat.operators._table import OPERATORS, Attributes, Operator


@sparse_form("cast_storage")
def _cast(op: Operator, inputs: Sequence[NDArray], attributes: Attributes) -> NDArray:
    (data,), stype = inputs, attributes["stype"]
    if {data.stype, stype} == {"csr", "row_sparse"}:
        raise MXNetError(f"a {data.stype} array cannot become {stype} directly")
    return convert(data, stype, data._ctx)


def cast_storage(data: NDArray, stype: str | None = None, out: Any = None, name: str | None = None) -> Any:
    """A copy with the storage type 'default', 'csr' or 'row_sparse'."""
    if not isinstance(data, NDArray):
        raise AssertionError(f"cast_storage: expected an NDArray, got {type(data).__name__}")
    op = OPERATORS["cast_storage"]
    return dispatch(op, (data,), op.parse({"stype": stype}), out)
