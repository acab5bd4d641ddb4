"""Chooses between an operator's sparse form and the dense one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._arrays.sparse_links import Derivative
from mxops.gluon_compat._arrays.tape import Losses
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.table import INPUT_ERRORS, Attributes, Operator, failure
from mxops.gluon_compat.ndarray._array import NDArray, invoke_dense
from mxops.gluon_compat.ndarray.sparse._arrays import record

# It takes the operator, the inputs and all attributes. It returns a new array, or None for the dense form.
Form = Callable[[Operator, Sequence[Any], Attributes], NDArray | None]
# It also takes `out`, and does the writing itself.
WritingForm = Callable[[Operator, Sequence[Any], Attributes, Any], Any]

_FORMS: dict[str, Form] = {}
_WRITING_FORMS: dict[str, WritingForm] = {}


def sparse_form(*names: str) -> Callable[[Form], Form]:
    """What operators do with sparse inputs. A result that is not recorded gets the dense derivative."""

    def enter(form: Form) -> Form:
        _FORMS.update(dict.fromkeys(names, form))
        return form

    return enter


def writing_form(*names: str) -> Callable[[WritingForm], WritingForm]:
    """For operators that update arrays in place. The form returns what the call does."""

    def enter(form: WritingForm) -> WritingForm:
        _WRITING_FORMS.update(dict.fromkeys(names, form))
        return form

    return enter


def differentiate(
    op: Operator, attributes: Attributes, tensors: Sequence[Tensor], gradient: Tensor, needed: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of the dense form at these tensors."""
    higher_order = torch.is_grad_enabled()
    with torch.enable_grad():
        tensors = [
            (x.view_as(x) if x.requires_grad else x.detach().requires_grad_()) if need else x
            for x, need in zip(tensors, needed, strict=True)
        ]
        result = op.function(*op.arrange(tensors, attributes), **attributes)
    if not result.requires_grad:
        return [None] * len(needed)
    wanted = [x for x, need in zip(tensors, needed, strict=True) if need]
    found = iter(torch.autograd.grad(result, wanted, gradient, create_graph=higher_order, allow_unused=True))
    return [next(found) if need else None for need in needed]


def dense_derivative(op: Operator, inputs: Sequence[NDArray], attributes: Attributes) -> Derivative:
    def derivative(gradient: Tensor, needed: Sequence[bool]) -> Sequence[Tensor | None]:
        higher_order = torch.is_grad_enabled()
        tensors = [array._node if higher_order and array._origin else array._dense() for array in inputs]
        return differentiate(op, attributes, tensors, gradient.to_dense(), needed)

    return derivative


def dispatch(op: Operator, inputs: Sequence[NDArray], attributes: Attributes, out: Any) -> Any:
    form, writer = _FORMS.get(op.name), _WRITING_FORMS.get(op.name)
    if form is None and writer is None:
        return invoke_dense(op, inputs, attributes, out)
    complete = op.defaults | attributes
    op.arrange(inputs, complete)  # checks their number
    if isinstance(out, list | tuple) and len(out) != 1:
        raise MXNetError(f"{op.name}: expected one array as out, got {len(out)}")
    target = out[0] if isinstance(out, list | tuple) else out
    if target is not None:
        target._check_writable()
        if modes.recording and form:  # backward needs the values that are about to be overwritten
            inputs = [array.copy() if array is target else array for array in inputs]
    try:
        if writer:
            return writer(op, inputs, complete, out)
        result = _FORMS[op.name](op, inputs, complete)
    except INPUT_ERRORS as error:
        raise failure(op.name, error) from error
    if result is None:
        return invoke_dense(op, inputs, attributes, out)
    if modes.recording and not result._origin:
        result = record(result, inputs, dense_derivative(op, inputs, attributes))
    if op.is_loss and isinstance(result._origin, list):
        result._origin.append(Losses([result._node]))
    if target is None:
        return result
    target._assign(result)
    return out
