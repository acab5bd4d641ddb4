"""Functions that make an array from numbers, or from the shape of another."""

from typing import Any

import numpy as np

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._graph.expression import Expression
from mxops.gluon_compat._numpy.calling import NUMBERS, Value, in_c_order, make, run, unsupported

_Context = Context | None


def zeros(kind: type, shape: Any, dtype: Any = None, order: str = "C", ctx: _Context = None) -> Value:
    in_c_order("zeros", order)
    return make(kind, "_npi_zeros", shape=shape, dtype=dtype, ctx=ctx)


def ones(kind: type, shape: Any, dtype: Any = None, order: str = "C", ctx: _Context = None) -> Value:
    in_c_order("ones", order)
    return make(kind, "_npi_ones", shape=shape, dtype=dtype, ctx=ctx)


empty = zeros


def full(
    kind: type,
    shape: Any,
    fill_value: Value,
    dtype: Any = None,
    order: str = "C",
    ctx: _Context = None,
    out: Value = None,
) -> Value:
    in_c_order("full", order)
    if isinstance(fill_value, Expression):
        source = fill_value if dtype is None else run("Cast", fill_value, dtype=dtype)
        return run("_npi_broadcast_to", source, shape=shape, out=out)
    dtype = bool if dtype is None and isinstance(fill_value, bool) else dtype
    return make(kind, "_full", shape=shape, value=fill_value, dtype=dtype, ctx=ctx, out=out)


def broadcast_to(kind: type, array: Value, shape: Any) -> Value:
    if isinstance(array, NUMBERS):
        return full(kind, shape, array)
    return run("_npi_broadcast_to", array, shape=shape)


def full_like(
    a: Value, fill_value: float, dtype: Any = None, order: str = "C", ctx: _Context = None, out: Value = None
) -> Value:
    in_c_order("full_like", order)
    result = make(None, "_npi_full_like", a, fill_value=fill_value, dtype=dtype, out=out)
    return result.as_in_ctx(ctx) if ctx and out is None and hasattr(result, "ctx") else result


def zeros_like(
    a: Value, dtype: Any = None, order: str = "C", ctx: _Context = None, out: Value = None
) -> Value:
    return full_like(a, 0, dtype, order, ctx, out)


def ones_like(
    a: Value, dtype: Any = None, order: str = "C", ctx: _Context = None, out: Value = None
) -> Value:
    return full_like(a, 1, dtype, order, ctx, out)


def empty_like(
    prototype: Value, dtype: Any = None, order: str = "C", subok: bool = False, shape: Any = None
) -> Value:
    unsupported("empty_like", subok=subok or None, shape=shape)
    return zeros_like(prototype, dtype, order)


def arange(
    kind: type,
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    ctx: _Context = None,
) -> Value:
    if step == 0:
        raise ZeroDivisionError("arange: the step cannot be 0")
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    return make(kind, "_npi_arange", start=start, stop=stop, step=step, dtype=dtype, ctx=ctx)


def _check_ends(function: str, start: Any, stop: Any, axis: int) -> None:
    if not (isinstance(start, NUMBERS) and isinstance(stop, NUMBERS)):
        raise NotImplementedError(f"mxnet.np.{function}: as in MXNet, start and stop have to be numbers")
    unsupported(function, axis=axis or None)


def linspace(
    kind: type,
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    ctx: _Context = None,
) -> Value:
    _check_ends("linspace", start, stop, axis)
    values = make(kind, "_linspace", start=start, stop=stop, num=num, endpoint=endpoint, dtype=dtype, ctx=ctx)
    return (values, (stop - start) / (num - endpoint) if num > endpoint else np.nan) if retstep else values


def logspace(
    kind: type,
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    ctx: _Context = None,
) -> Value:
    _check_ends("logspace", start, stop, axis)
    options = {"num": num, "endpoint": endpoint, "base": base, "dtype": dtype, "ctx": ctx}
    return make(kind, "_npi_logspace", start=start, stop=stop, **options)


def eye(
    kind: type, N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: _Context = None
) -> Value:
    return make(kind, "_npi_eye", N=N, M=M, k=k, dtype=dtype, ctx=ctx)


def identity(kind: type, n: int, dtype: Any = None, ctx: _Context = None) -> Value:
    if not isinstance(n, int | np.integer):
        raise TypeError(f"identity: expected an integer, got {n!r}")
    if n < 0:
        raise ValueError(f"identity: expected a size of 0 or more, got {n}")
    return make(kind, "_npi_identity", shape=(n, n), dtype=dtype, ctx=ctx)


def indices(kind: type, dimensions: Any, dtype: Any = np.int32, ctx: _Context = None) -> Value:
    if not isinstance(dimensions, tuple | list):
        raise ValueError(f"indices: expected a tuple of sizes, got {dimensions!r}")
    return make(kind, "_npi_indices", dimensions=dimensions, dtype=dtype, ctx=ctx)


def hanning(kind: type, M: int, dtype: Any = None, ctx: _Context = None) -> Value:
    return make(kind, "_npi_hanning", M=M, dtype=dtype, ctx=ctx)


def hamming(kind: type, M: int, dtype: Any = None, ctx: _Context = None) -> Value:
    return make(kind, "_npi_hamming", M=M, dtype=dtype, ctx=ctx)


def blackman(kind: type, M: int, dtype: Any = None, ctx: _Context = None) -> Value:
    return make(kind, "_npi_blackman", M=M, dtype=dtype, ctx=ctx)
