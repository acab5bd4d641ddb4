"""The update operators on row-sparse arrays. A lazy update costs only the rows that the gradient stores."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from mxops.gluon_compat._arrays.row_updates import all_rows, update_rows
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.table import OPERATORS, Attributes, Operator
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray.sparse._dispatch import writing_form

# Whether rows that the gradient does not store are left alone, from the weight and the attributes.
_IS_LAZY: dict[str, Callable[[NDArray, Attributes], bool]] = {
    **dict.fromkeys(["sgd_update", "sgd_mom_update", "adam_update"], lambda _, given: given["lazy_update"]),
    **dict.fromkeys(["_sparse_adagrad_update", "_contrib_group_adagrad_update"], lambda *_: True),
    "ftrl_update": lambda weight, _: weight.stype == "row_sparse",
}
# The others are here so that a row-sparse state is changed, and not a dense copy of it.
_FOR_ONE_WEIGHT = {op.name for op in OPERATORS.values() if op.inputs[:2] == ["weight", "grad"]}


@writing_form(*_FOR_ONE_WEIGHT)
def _update(op: Operator, inputs: Sequence[NDArray], attributes: Attributes, out: Any) -> Any:
    def step(weight: Tensor, grad: Tensor, *states: Tensor) -> None:
        weight.copy_(op.function(weight, grad, *states, **attributes))

    weight, grad, *states = inputs
    if grad.dtype != weight.dtype:
        raise MXNetError("expected a weight and a gradient of one dtype")
    target = out[0] if isinstance(out, list | tuple) else out
    tensors = [all_rows(state) for state in states]
    if op.name in _IS_LAZY and grad.stype == "row_sparse" and _IS_LAZY[op.name](weight, attributes):
        result = weight if target is weight else weight.copyto(weight.context)
        update_rows(step, all_rows(result), grad, tensors)
    else:
        values = op.function(weight._dense(), grad._dense(), *tensors, **attributes)
        result = wrap(values.clone(), weight.context)  # it may be an input
    if target is not None and target is not result:
        target._assign(result)
    return result if out is None else out
