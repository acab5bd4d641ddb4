"""Operators that make an array from numbers, or from the shape of another."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import BadValue
from mxops.gluon_compat._operators.classic import creation as classic
from mxops.gluon_compat._operators.classic.creation import device_of, storable
from mxops.gluon_compat._operators.table import operator

operator("_npi_zeros")(classic.zeros)
operator("_npi_ones")(classic.ones)
operator("_npi_arange")(classic.arange)


@operator("_npi_full_like", keeps_shape=True)
def full_like(
    a: Tensor, *, fill_value: int | float, ctx: Context | None = None, dtype: torch.dtype | None = None
) -> Tensor:
    return torch.full_like(a, storable(fill_value, dtype or a.dtype), dtype=dtype)


@operator("_npi_eye")
def eye(
    *,
    N: int,
    M: int | None = None,
    k: int = 0,
    ctx: Context | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    result = torch.zeros((N, N if M is None else M), dtype=dtype, device=device_of(ctx))
    result.diagonal(k).fill_(1)
    return result


@operator("_npi_identity")
def identity(*, shape: Shape = (), ctx: Context | None = None, dtype: torch.dtype = torch.float32) -> Tensor:
    return eye(N=shape[0], ctx=ctx, dtype=dtype)


@operator("_npi_indices")
def indices(*, dimensions: Shape, dtype: torch.dtype = torch.int32, ctx: Context | None = None) -> Tensor:
    grid = torch.empty((len(dimensions), *dimensions), dtype=dtype, device=device_of(ctx))
    for axis, size in enumerate(dimensions):
        grid[axis].movedim(axis, -1).copy_(torch.arange(size, device=grid.device))
    return grid


@operator("_npi_logspace")
def logspace(
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    base: float = 10,
    ctx: Context | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    powers = classic.linspace(
        start=start, stop=stop, num=num, endpoint=endpoint, ctx=ctx, dtype=torch.float64
    )
    return (base**powers).to(dtype)


def _enter_window(name: str, shape: Callable[[Tensor], Tensor]) -> None:
    @operator(name)
    def window(*, M: int, ctx: Context | None = None, dtype: torch.dtype = torch.float32) -> Tensor:
        turns = torch.arange(max(M, 0), dtype=torch.float64, device=device_of(ctx)) / (M - 1)
        return (torch.ones_like(turns) if M == 1 else shape(2 * math.pi * turns)).to(dtype)


_enter_window("_npi_hanning", lambda angle: 0.5 - 0.5 * angle.cos())
_enter_window("_npi_hamming", lambda angle: 0.54 - 0.46 * angle.cos())
_enter_window("_npi_blackman", lambda angle: 0.42 - 0.5 * angle.cos() + 0.08 * (2 * angle).cos())


@operator("_npi_diag_indices_from", result_dtypes=torch.int64)
def diagonal_indices(data: Tensor) -> Tensor:
    if data.dim() < 2 or len(set(data.shape)) != 1:
        raise BadValue(f"expected at least two axes, all of one size, got the shape {tuple(data.shape)}")
    return torch.arange(len(data), device=data.device).expand(data.dim(), -1)
