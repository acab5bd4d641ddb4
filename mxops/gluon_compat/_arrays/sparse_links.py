"""How sparse arrays take part in torch's graph.

A recorded sparse array is represented there by its link: a tensor of its shape that has no memory and only
routes gradients. A gradient is a dense tensor, or a sparse COO tensor of whole rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._arrays.sparse_layout import sum_repeats
from mxops.gluon_compat._core.unstable import stored_indices, stored_values
from mxops.gluon_compat._operators.attributes import Shape

# From the result's gradient, and whether each input needs one, to the inputs' gradients.
Derivative = Callable[[Tensor, Sequence[bool]], Sequence[Tensor | None]]


def new_link(like: Tensor, shape: Shape) -> Tensor:
    return like.new_zeros(()).expand(shape)


def rows_gradient(data: Tensor, rows: Tensor, shape: Shape, in_order: bool = True) -> Tensor:
    return torch.sparse_coo_tensor(rows[None], data, shape, is_coalesced=in_order, check_invariants=False)


def gradient_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The parts of a row_sparse array, with data of their own."""
    data, rows = stored_values(gradient), stored_indices(gradient)[0]
    if gradient.is_coalesced():
        return data.clone(memory_format=torch.contiguous_format), rows
    return sum_repeats(data, rows, len(gradient))


class Step(torch.autograd.Function):
    """Enters a result that is already computed. It comes in a list, so that torch takes it for no input."""

    @staticmethod
    def forward(node: Any, result: list[Tensor], derivative: Derivative, *inputs: Tensor) -> Tensor:
        node.derivative = derivative
        # The derivatives of most of torch's operators refuse rows.
        node.takes_rows = [x.is_leaf or hasattr(x.grad_fn, "takes_rows") for x in inputs]
        return result[0]

    @staticmethod
    def backward(node: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        results = node.derivative(gradient, node.needs_input_grad[2:])
        pairs = zip(results, node.takes_rows, strict=True)
        return None, None, *(g if g is None or takes_rows else g.to_dense() for g, takes_rows in pairs)


def unchanged(gradient: Tensor, needed: Sequence[bool]) -> Sequence[Tensor]:
    return (gradient,)
