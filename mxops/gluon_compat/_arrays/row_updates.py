"""In-place updates of row-sparse arrays, and by row-sparse gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError

# torch copies single elements much faster than short rows, so a short row travels as one element.
_ELEMENT_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def all_rows(array: Any) -> Tensor:
    """The array's own memory. A row-sparse array stores every row from here on."""
    if array.stype == "default":
        return array._tensor
    if array.stype != "row_sparse":
        raise MXNetError(f"expected dense or row_sparse weights and states, got {array.stype}")
    data, rows = array._parts()
    if len(rows) != array.shape[0] or not data.is_contiguous():
        data = array._dense().contiguous()
        array._set_parts((data, torch.arange(len(data), device=data.device)))
    return data


def _packed(tensor: Tensor) -> Tensor:
    size = tensor.nbytes // max(len(tensor), 1)
    fits = size in _ELEMENT_OF_SIZE and tensor.data_ptr() % size == 0
    return tensor.view(-1).view(_ELEMENT_OF_SIZE[size]) if fits else tensor


def update_rows(step: Callable[..., None], weight: Tensor, grad: Any, states: Sequence[Tensor]) -> None:
    """Lets `step(weight, grad, *states)` change the rows that `grad` stores, in place."""
    targets, (data, rows) = [weight, *states], grad._parts()
    if grad.shape != weight.shape or any(len(state) != len(weight) for state in states):
        shapes = [tuple(target.shape) for target in targets]
        raise MXNetError(f"expected a weight and states like the gradient's {grad.shape}, got {shapes}")
    packed = list(map(_packed, targets))
    picked = [tensor.index_select(0, rows) for tensor in packed]
    pieces = [
        piece.view(target.dtype).view(len(rows), *target.shape[1:])
        for piece, target in zip(picked, targets, strict=True)
    ]
    step(pieces[0], data.contiguous(), *pieces[1:])
    for tensor, piece in zip(packed, picked, strict=True):
        (tensor.scatter_ if tensor.dim() == 1 else tensor.index_copy_)(0, rows, piece)
