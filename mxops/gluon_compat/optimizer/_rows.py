"""Applies an update rule to arrays of which some are row-sparse."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat.base import MXNetError
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.operators._update_rules import Rule, run

# torch copies single elements much faster than short rows, so a short row travels as one element.
_ELEMENT_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def all_rows(array: NDArray) -> Tensor:
    """The array's own memory. A row-sparse array stores every row from here on."""
    if array.stype == "default":
        return array._tensor
    if array.stype != "row_sparse":
        raise MXNetError(f"expected dense or row_sparse weights and states, got {array.stype}")
    data, rows = array._parts()
    if len(rows) != array.shape[0]:
        data = array._tensor
        array._set_parts((data, torch.arange(len(data), device=data.device)))
    return data


def _packed(tensor: Tensor, element: torch.dtype | None) -> Tensor:
    return tensor if element is None else tensor.view(-1).view(element)


def _element_for(tensor: Tensor) -> torch.dtype | None:
    size = tensor.nbytes // len(tensor)
    return _ELEMENT_OF_SIZE.get(size) if size and tensor.data_ptr() % size == 0 else None


def update_rows(rule: Rule, targets: Sequence[Tensor], grad: NDArray, settings: dict[str, Any]) -> None:
    """Updates the rows that `grad` stores. `targets` are the weight and then its states."""
    data, rows = grad._parts()
    if grad.shape != targets[0].shape or any(len(target) != grad.shape[0] for target in targets):
        shapes = [tuple(target.shape) for target in targets]
        raise MXNetError(f"expected a weight and states like the gradient's {grad.shape}, got {shapes}")
    if not len(rows):
        return
    elements = [_element_for(target) for target in targets]
    pieces = [
        _packed(target, element).index_select(0, rows).view(target.dtype).view(len(rows), *target.shape[1:])
        for target, element in zip(targets, elements, strict=True)
    ]
    run(rule, [pieces[:1], [data.contiguous()], *([piece] for piece in pieces[1:])], settings)
    for target, piece, element in zip(targets, pieces, elements, strict=True):
        _packed(target, element).index_copy_(0, rows, _packed(piece, element))
