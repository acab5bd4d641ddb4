"""Sums, extremes and statistics. An axis of None means all, and one of () none."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import BadValue, has_values, same_dtype, wrap_axis
from mxops.gluon_compat._operators.classic._numbers import not_boolean
from mxops.gluon_compat._operators.numpy.elementwise import real_dtypes
from mxops.gluon_compat._operators.table import OPERATORS, Attributes, operator


def _axes(data: Tensor, axis: Shape | None) -> list[int]:
    rank = data.dim()
    if axis is None or (not rank and axis in ((0,), (-1,))):
        return list(range(rank))
    axes = sorted({wrap_axis(index, rank) for index in axis})
    if len(axes) != len(axis):
        raise MXNetError(f"expected each axis once, got {axis}")
    return axes


def _as_rows(data: Tensor, axis: Shape | None, keepdims: bool) -> Tensor:
    """The shape of the result, and then one axis with all that goes into each element."""
    axes = _axes(data, axis)
    kept = [index for index in range(data.dim()) if index not in axes]
    shape = [1 if at in axes else size for at, size in enumerate(data.shape) if keepdims or at in kept]
    return data.permute(kept + axes).reshape(*shape, math.prod(data.shape[index] for index in axes))


def _reduced(kernel: Callable[..., Tensor], data: Tensor, axis: Shape | None, keepdims: bool) -> Tensor:
    if axis == ():  # which to torch means all
        return kernel(data.unsqueeze(-1), -1)
    return kernel(data, axis or (), keepdims)


def _total_dtype(chosen: torch.dtype | None, dtype: torch.dtype | None) -> torch.dtype | None:
    return chosen or (torch.int64 if dtype is torch.bool else dtype)


def _total_dtypes(attributes: Attributes, dtype: torch.dtype | None) -> list[torch.dtype | None]:
    return [_total_dtype(attributes["dtype"], dtype)]


def _accumulated(kernel: Callable[[Tensor], Tensor], data: Tensor, dtype: torch.dtype | None) -> Tensor:
    """It rounds only the result to `dtype`."""
    dtype = _total_dtype(dtype, data.dtype)
    assert dtype
    if dtype is not data.dtype and dtype.is_floating_point:
        data = data.to(torch.promote_types(dtype, data.dtype) if data.is_floating_point() else torch.float64)
    return kernel(data).to(dtype)


def _no_initial(initial: float | None) -> None:
    if initial is not None:
        raise MXNetError("expected no initial value, which MXNet does not support either")


@operator("_np_sum", result_dtypes=_total_dtypes)
def total(
    a: Tensor,
    *,
    axis: Shape | None = None,
    dtype: torch.dtype | None = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Tensor:
    _no_initial(initial)
    if dtype is None and a.is_floating_point():
        return _reduced(torch.sum, a, axis, keepdims)
    return _accumulated(lambda data: _reduced(torch.sum, data, axis, keepdims), a, dtype)


@operator("_np_prod", result_dtypes=_total_dtypes)
def product(
    a: Tensor,
    *,
    axis: Shape | None = None,
    dtype: torch.dtype | None = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Tensor:
    _no_initial(initial)
    return _accumulated(lambda data: _as_rows(data, axis, keepdims).prod(-1), a, dtype)


def _mean_dtypes(attributes: Attributes, dtype: torch.dtype | None) -> list[torch.dtype | None]:
    return [attributes["dtype"]] if attributes["dtype"] else real_dtypes(attributes, dtype)


@operator("_npi_mean", result_dtypes=_mean_dtypes)
def mean(
    a: Tensor,
    *,
    axis: Shape | None = None,
    dtype: torch.dtype | None = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Tensor:
    _no_initial(initial)
    if dtype is None and a.is_floating_point():
        return _reduced(torch.mean, a, axis, keepdims)
    return _reduced(torch.mean, a.double(), axis, keepdims).to(dtype or torch.float32)


def _enter_spread(name: str, kernel: Callable[..., Tensor]) -> None:
    @operator(name)
    def function(
        a: Tensor,
        *,
        axis: Shape | None = None,
        dtype: torch.dtype | None = None,
        ddof: int = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """As in MXNet, no gradient flows through it."""
        not_boolean(a)
        a = a.detach()
        rows = _as_rows(a if a.is_floating_point() and dtype is None else a.double(), axis, keepdims)
        if (freedom := rows.shape[-1] - ddof) > 0 and rows.numel():
            return kernel(rows, -1, correction=ddof).to(dtype or a.dtype)
        squares = (rows - rows.mean(-1, keepdim=True)).square().sum(-1)  # torch's would print a warning
        return (squares / max(freedom, 0)).to(dtype or a.dtype)


_enter_spread("_npi_var", torch.var)
_enter_spread("_npi_std", torch.std)


def _enter_extreme(name: str, kernel: Callable[..., Tensor]) -> None:
    classic, find = OPERATORS[name].function, getattr(torch, f"arg{name}")

    @operator(f"_np_{name}")
    def value(
        a: Tensor, *, axis: Shape | None = None, keepdims: bool = False, initial: float | None = None
    ) -> Tensor:
        """Every element that ties gets the whole gradient."""
        _no_initial(initial)
        if a.numel() and not a.requires_grad:
            return _reduced(kernel, a, axis, keepdims)
        rows = _filled(_as_rows(a, axis, keepdims))
        return classic(rows[None], axis=(-1,))[0] if rows.numel() else rows[..., 0]

    @operator(f"_npi_arg{name}", result_dtypes=torch.int64)
    def position(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        not_boolean(data)
        if not data.numel():
            _filled(_as_rows(data, None if axis is None else (axis,), keepdims))
        return find(data, axis, keepdims)


def _filled(rows: Tensor) -> Tensor:
    if not rows.shape[-1]:
        raise MXNetError("expected at least one element along the axis")
    return rows


_enter_extreme("max", torch.amax)
_enter_extreme("min", torch.amin)


@operator("_np_all", result_dtypes=torch.bool)
def all_true(data: Tensor, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
    return _as_rows(data.bool(), axis, keepdims).all(-1)


@operator("_np_any", result_dtypes=torch.bool)
def any_true(data: Tensor, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
    return _as_rows(data.bool(), axis, keepdims).any(-1)


@operator(
    "_npi_average",
    optional={"weights": lambda attributes: attributes["weighted"]},
    outputs=lambda attributes: 2 if attributes["returned"] else ["output"],
)
def average(
    a: Tensor,
    weights: Tensor | None = None,
    *,
    axis: Shape | None = None,
    returned: bool = False,
    weighted: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    """With `returned`, also the sum of the weights."""
    not_boolean(a)
    same_dtype(a, weights)
    if weights is None:
        rows = _as_rows(a, axis, False)
        sums, weight = total(rows, axis=(-1,)), a.new_full((), rows.shape[-1])
    elif weights.shape == a.shape:
        sums, weight = total(a * weights, axis=axis), total(weights, axis=axis)
    elif axis and len(axis) == 1 and weights.shape == (a.shape[wrap_axis(axis[0], a.dim())],):
        sums, weight = total(a.movedim(axis[0], -1) * weights, axis=(-1,)), total(weights)
    else:
        raise MXNetError(
            f"expected weights of the shape {tuple(a.shape)}, or one for each place along one axis; "
            f"got the shape {tuple(weights.shape)} and the axis {axis}"
        )
    result = (sums / weight).to(a.dtype)
    return (result, weight) if returned else result


def _percentile_dtype(dtype: torch.dtype | None) -> torch.dtype | None:
    return dtype if dtype in (None, torch.float64) else torch.float32


@operator(
    "_npi_percentile",
    optional={"q": lambda attributes: attributes["q_scalar"] is None},
    free_inputs=["q"],
    result_dtypes=lambda attributes, dtype: [_percentile_dtype(dtype)],
)
def percentile(
    a: Tensor,
    q: Tensor | None = None,
    *,
    axis: Shape | None = None,
    interpolation: Literal["higher", "linear", "lower", "midpoint", "nearest"] = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Tensor:
    """The axes of `q` come first in the result."""
    percents = a.new_full((), q_scalar or 0, dtype=torch.float64) if q is None else q.detach().double()
    if has_values(percents) and not ((percents >= 0) & (percents <= 100)).all():
        raise BadValue(f"expected percentiles in [0, 100], got {percents.tolist()}")
    rows = _filled(_as_rows(a.detach(), axis, keepdims)).sort().values.movedim(-1, 0).double()
    places = percents * (len(rows) - 1) / 100
    below, above = (rows.index_select(0, at.long().reshape(-1)) for at in (places.floor(), places.ceil()))
    share = places.frac().reshape(-1, *[1] * (rows.dim() - 1))
    if interpolation == "linear" or interpolation == "midpoint":
        result = torch.where(
            below == above, below, below.lerp(above, share if interpolation == "linear" else 0.5)
        )
    else:
        result = torch.where(share >= {"higher": 0, "nearest": 0.5, "lower": 1}[interpolation], above, below)
    return result.reshape(places.shape + rows.shape[1:]).to(_percentile_dtype(a.dtype))


@operator("_np_trace")
def trace(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return total(data.diagonal(offset, axis1, axis2), axis=(-1,))
