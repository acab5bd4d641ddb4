"""Products of vectors, matrices and tensors."""

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, same_dtype
from mxops.gluon_compat._operators.classic import _product
from mxops.gluon_compat._operators.table import operator


def _check(a: Tensor, b: Tensor) -> None:
    floating(a)
    same_dtype(a, b)


@operator("_npi_matmul", needs_one_dtype=True)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    _check(a, b)
    if not a.dim() or not b.dim():
        raise MXNetError("expected arrays with at least one axis; multiply by a number with *")
    is_plain = a.dim() == b.dim() > 1 and a.shape[:-2] == b.shape[:-2] and a.dim() <= 3
    return _product.matmul(a, b) if is_plain else a.matmul(b)


@operator("_np_dot", needs_one_dtype=True)
def dot(a: Tensor, b: Tensor) -> Tensor:
    """Over the last axis of `a` and the last but one of `b`."""
    _check(a, b)
    if a.dim() == 2 == b.dim():
        return _product.matmul(a, b)
    if not a.dim() or not b.dim():
        return a * b
    return tensordot(a, b, a_axes_summed=(-1,), b_axes_summed=(max(b.dim() - 2, 0),))


@operator("_npi_tensordot", needs_one_dtype=True)
def tensordot(a: Tensor, b: Tensor, *, a_axes_summed: Shape, b_axes_summed: Shape) -> Tensor:
    _check(a, b)
    if not a.dim() or not b.dim():
        return a * b
    # torch would broadcast an axis of size 1.
    if [a.size(axis) for axis in a_axes_summed] != [b.size(axis) for axis in b_axes_summed]:
        raise MXNetError(
            f"expected one size along the axes {a_axes_summed} of {tuple(a.shape)} "
            f"and {b_axes_summed} of {tuple(b.shape)}"
        )
    return torch.tensordot(a, b, (list(a_axes_summed), list(b_axes_summed)))


@operator("_npi_tensordot_int_axes", needs_one_dtype=True)
def tensordot_by_count(a: Tensor, b: Tensor, *, axes: int) -> Tensor:
    return tensordot(a, b, a_axes_summed=tuple(range(-axes, 0)), b_axes_summed=tuple(range(axes)))


@operator("_npi_einsum", needs_one_dtype=True, count_attribute="num_args")
def einsum(*data: Tensor, subscripts: str = "", optimize: int = 0) -> Tensor:
    same_dtype(*data)
    if data[0].is_floating_point():
        return torch.einsum(subscripts, *data)
    exact = torch.einsum(subscripts, *(tensor.cpu().long() for tensor in data))  # a GPU has no such product
    return exact.to(data[0])
