"""Small operators from MXNet's contrib namespace."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import has_rank, has_shape, same_dtype, same_shape, wrap_axis
from mxops.gluon_compat._operators.classic.unary import _round_half_away
from mxops.gluon_compat._operators.table import operator


@operator("_contrib_arange_like")
def arange_like(
    data: Tensor,
    *,
    start: float = 0.0,
    step: float = 1.0,
    repeat: int = 1,
    ctx: Context | None = None,
    axis: int | None = None,
) -> Tensor:
    """Evenly spaced values in the shape of `data`, or of one of its axes."""
    if repeat < 1:
        raise MXNetError(f"expected a positive repeat, got {repeat}")
    shape = data.shape if axis is None else (data.shape[wrap_axis(axis, data.dim())],)
    counts = torch.arange(math.prod(shape), device=data.device) // repeat
    if data.is_floating_point():
        return (counts.double() * step + start).to(data.dtype).reshape(shape)
    return (counts * int(step) + int(start)).to(data.dtype).reshape(shape)


# Its inferred shape has the most rows that it can give.
@operator("_contrib_boolean_mask", free_inputs=["index"], meta=lambda data, index, **attributes: data)
def boolean_mask(data: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    """The rows whose `index` is not 0."""
    if axis != 0:
        raise MXNetError(f"expected the axis 0, got {axis}")
    has_shape("index", index, data.shape[:1])
    return data[index != 0]


@operator("_contrib_index_array", result_dtypes=torch.int64)
def index_array(data: Tensor, *, axes: Shape | None = None) -> Tensor:
    """The coordinates of each element, on a new last axis."""
    grids = torch.meshgrid([torch.arange(size, device=data.device) for size in data.shape], indexing="ij")
    return torch.stack(grids if axes is None else [grids[wrap_axis(axis, data.dim())] for axis in axes], -1)


@operator("_contrib_index_copy")
def index_copy(old_tensor: Tensor, index_vector: Tensor, new_tensor: Tensor) -> Tensor:
    """`old_tensor`, with the rows of `new_tensor` in place of those at `index_vector`."""
    same_dtype(old_tensor, new_tensor)
    has_rank("index_vector", index_vector, 1)
    has_shape("new_tensor", new_tensor, index_vector.shape + old_tensor.shape[1:])
    return old_tensor.index_copy(0, index_vector.long(), new_tensor)


@operator("_contrib_allclose", result_dtypes=torch.uint8)
def allclose(
    a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Tensor:
    """1 or 0, with no axes."""
    same_shape(a, b)
    same_dtype(a, b)
    return torch.isclose(a, b, rtol, atol, equal_nan).all().byte()


@operator("_contrib_div_sqrt_dim")
def div_sqrt_dim(data: Tensor) -> Tensor:
    """Divides by the square root of the size of the last axis."""
    root = math.sqrt(data.shape[-1])
    return data / root if data.is_floating_point() else data.div(int(root), rounding_mode="trunc")


@operator("_contrib_quadratic")
def quadratic(data: Tensor, *, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Tensor:
    return (data * (data * a + b) + c).to(data.dtype)


class _StraightThrough(torch.autograd.Function):
    """The value of `function`, with the gradient of a line of this slope."""

    @staticmethod
    def forward(ctx: Any, data: Tensor, function: Callable[[Tensor], Tensor], slope: float) -> Tensor:
        ctx.slope = slope
        return function(data)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad if ctx.slope == 1 else grad * ctx.slope, None, None


@operator("_contrib_gradientmultiplier")
def gradient_multiplier(data: Tensor, *, scalar: float = 1.0, is_int: bool = True) -> Tensor:
    """The identity, with its gradient times `scalar`. `is_int` only records how `scalar` was written."""
    return _StraightThrough.apply(data, torch.clone, scalar)


@operator("_contrib_round_ste", "_sparse__contrib_round_ste")
def round_ste(data: Tensor) -> Tensor:
    """Rounds, and passes the gradient on unchanged."""
    return _StraightThrough.apply(data, _round_half_away, 1) if data.is_floating_point() else data


@operator("_contrib_sign_ste", "_sparse__contrib_sign_ste")
def sign_ste(data: Tensor) -> Tensor:
    """The sign, which passes the gradient on unchanged."""
    return _StraightThrough.apply(data, torch.sign, 1)
