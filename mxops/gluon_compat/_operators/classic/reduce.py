"""Sums, extremes and other summaries along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import always_1d, floating, wrap_axis
from mxops.gluon_compat._operators.table import operator

# From the data, at least one axis in rising order, and keepdims.
_Reducer = Callable[[Tensor, list[int], bool], Tensor]


def reduced_axes(axis: Shape | None, rank: int, exclude: bool = False) -> list[int]:
    """In rising order. No axes given means all of them, with `exclude` too."""
    if not axis:
        return list(range(rank))
    axes = sorted([wrap_axis(item, rank) for item in axis])
    if len(axes) > 1 and len(set(axes)) < len(axes):
        raise ValueError(f"expected each axis once, got {axis}")
    return [item for item in range(rank) if item not in axes] if exclude else axes


def _reduce(reducer: _Reducer, data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    if axes:
        return always_1d(reducer(data, axes, keepdims))
    return always_1d(reducer(data.unsqueeze(0), [0], False))  # torch would take no axes for all


def _reduction(name: str, *aliases: str) -> Callable[[_Reducer], _Reducer]:
    def enter(reducer: _Reducer) -> _Reducer:
        @operator(name, *aliases)
        def function(
            data: Tensor, *, axis: Shape | None = None, keepdims: bool = False, exclude: bool = False
        ) -> Tensor:
            """Reduces the given axes, or with `exclude` all the others."""
            return _reduce(reducer, data, reduced_axes(axis, data.dim(), exclude), keepdims)

        return reducer

    return enter


@_reduction("sum", "sum_axis", "_sparse_sum")
def _sum(data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    return data.sum(axes, keepdims, dtype=data.dtype)


@_reduction("mean", "_sparse_mean")
def _mean(data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    if data.is_floating_point():
        return data.mean(axes, keepdims)
    count = math.prod([data.shape[axis] for axis in axes])
    return data.sum(axes, keepdims).div(count, rounding_mode="trunc").to(data.dtype)


@_reduction("prod")
def _prod(data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    for axis in reversed(axes):
        data = data.prod(axis, keepdims, dtype=data.dtype)
    return data


@_reduction("nansum")
def _nansum(data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    return data.nansum(axes, keepdims) if data.is_floating_point() else _sum(data, axes, keepdims)


@_reduction("nanprod")
def _nanprod(data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    return _prod(data.masked_fill(data.isnan(), 1), axes, keepdims)


@_reduction("_square_sum")
def _square_sum(data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    return _sum(data.square(), axes, keepdims)


class _Extreme(torch.autograd.Function):
    """Every element that equals the result gets the whole gradient, where torch would share it."""

    @staticmethod
    def forward(ctx: Any, data: Tensor, kernel: _Reducer, axes: list[int]) -> Tensor:
        result = kernel(data, axes, True)
        ctx.save_for_backward(data, result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        data, result = ctx.saved_tensors
        return grad * (data == result), None, None


def _extreme(kernel: Callable[..., Tensor]) -> _Reducer:
    def reducer(data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
        if not data.requires_grad:
            return kernel(data, axes, keepdims)
        result = _Extreme.apply(data, kernel, axes)
        return result if keepdims else result.squeeze(axes)

    return reducer


_reduction("max", "max_axis")(_extreme(torch.amax))
_reduction("min", "min_axis")(_extreme(torch.amin))


def _absolute_sum(data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    return data.abs().sum(axes, keepdims)


def _length(data: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    # In float32 the squares can overflow, and torch's running sum of many drifts.
    return torch.linalg.vector_norm(data.double(), 2, axes, keepdims)


@operator("norm", "_sparse_norm")
def norm(
    data: Tensor,
    *,
    ord: int = 2,
    axis: Shape | None = None,
    out_dtype: torch.dtype | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The L1 or L2 norm of the elements along the axes, taken as one vector."""
    if ord not in (1, 2):
        raise ValueError(f"expected ord 1 or 2, got {ord}")
    dtype = out_dtype or data.dtype
    wide = data.to(torch.promote_types(data.dtype, dtype))
    reducer = _absolute_sum if ord == 1 else _length
    return _reduce(reducer, wide, reduced_axes(axis, data.dim()), keepdims).to(dtype)


@operator("moments", outputs=lambda attributes: 2)
def moments(data: Tensor, *, axes: Shape | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance."""
    floating(data)
    if not axes:
        raise ValueError("expected axes; for the moments of the whole array, list all of them")
    dims = reduced_axes(axes, data.dim())
    mean = data.mean(dims, True)
    variance = (data - mean).square().mean(dims, keepdims)
    return always_1d(mean.reshape(variance.shape)), always_1d(variance)


def _position(kernel: Callable[..., Tensor], data: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    dim = None if axis is None else wrap_axis(axis, data.dim())
    return always_1d(kernel(data, dim, keepdims).to(data.dtype))


@operator("argmax")
def argmax(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first maximum, in the dtype of `data`."""
    return _position(torch.argmax, data, axis, keepdims)


@operator("argmin")
def argmin(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first minimum, in the dtype of `data`."""
    return _position(torch.argmin, data, axis, keepdims)


@operator("argmax_channel")
def argmax_channel(data: Tensor) -> Tensor:
    """`argmax` along axis 1."""
    return argmax(data, axis=1)


@operator(
    "_np_cumsum",
    "cumsum",
    result_dtypes=lambda attributes, a: [attributes["dtype"] or (torch.int64 if a is torch.bool else a)],
)
def cumsum(a: Tensor, *, axis: int | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """Without an axis, of the flattened array."""
    dtype = dtype or (torch.int64 if a.dtype is torch.bool else a.dtype)
    if axis is None:
        return a.reshape(-1).cumsum(0, dtype=dtype)
    return a.cumsum(wrap_axis(axis, a.dim()), dtype=dtype)


def _all_finite(arrays: Sequence[Tensor], init_output: bool) -> Tensor:
    if not init_output:
        raise NotImplementedError("init_output=False works only through nd.NAME, with out=")
    return torch.stack([array.isfinite().all() for array in arrays]).all(0, keepdim=True).float()


@operator("all_finite", result_dtypes=torch.float32)
def all_finite(data: Tensor, *, init_output: bool = True) -> Tensor:
    """1 if no element is infinite or NaN, and otherwise 0."""
    return _all_finite([data], init_output)


@operator(
    "multi_all_finite",
    variadic_names=lambda attributes: [f"array_{index}" for index in range(attributes["num_arrays"])],
    result_dtypes=torch.float32,
)
def multi_all_finite(*data: Tensor, num_arrays: int = 1, init_output: bool = True) -> Tensor:
    """1 if no element of any input is infinite or NaN, and otherwise 0."""
    if len(data) != num_arrays:
        raise ValueError(f"expected num_arrays={num_arrays} arrays, got {len(data)}")
    return _all_finite(data, init_output)
