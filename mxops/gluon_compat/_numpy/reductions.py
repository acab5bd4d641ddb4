"""Sums, statistics, sorting and counting."""

from typing import Any

from mxops.gluon_compat._graph.expression import Expression
from mxops.gluon_compat._numpy.calling import NUMBERS, Axes, Value, as_list, run, unsupported


def sum(
    a: Value,
    axis: Axes = None,
    dtype: Any = None,
    keepdims: bool = False,
    initial: float | None = None,
    out: Value = None,
) -> Value:
    if axis is dtype is initial is None and not keepdims:
        return run("_np_sum", a, out=out)
    return run("_np_sum", a, axis=axis, dtype=dtype, keepdims=keepdims, initial=initial, out=out)


def prod(a: Value, axis: Axes = None, dtype: Any = None, out: Value = None, keepdims: bool = False) -> Value:
    return run("_np_prod", a, axis=axis, dtype=dtype, keepdims=keepdims, out=out)


def mean(a: Value, axis: Axes = None, dtype: Any = None, out: Value = None, keepdims: bool = False) -> Value:
    if axis is dtype is None and not keepdims:
        return run("_npi_mean", a, out=out)
    return run("_npi_mean", a, axis=axis, dtype=dtype, keepdims=keepdims, out=out)


def std(
    a: Value, axis: Axes = None, dtype: Any = None, out: Value = None, ddof: int = 0, keepdims: bool = False
) -> Value:
    return run("_npi_std", a, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims, out=out)


def var(
    a: Value, axis: Axes = None, dtype: Any = None, out: Value = None, ddof: int = 0, keepdims: bool = False
) -> Value:
    return run("_npi_var", a, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims, out=out)


def max(a: Value, axis: Axes = None, keepdims: bool = False, out: Value = None) -> Value:
    return run("_np_max", a, axis=axis, keepdims=keepdims, out=out)


def min(a: Value, axis: Axes = None, keepdims: bool = False, out: Value = None) -> Value:
    return run("_np_min", a, axis=axis, keepdims=keepdims, out=out)


def all(a: Value, axis: Axes = None, keepdims: bool = False, out: Value = None) -> Value:
    return run("_np_all", a, axis=axis, keepdims=keepdims, out=out)


def any(a: Value, axis: Axes = None, keepdims: bool = False, out: Value = None) -> Value:
    return run("_np_any", a, axis=axis, keepdims=keepdims, out=out)


amax, amin, product, sometrue = max, min, prod, any


def argmax(a: Value, axis: int | None = None, out: Value = None) -> Value:
    return run("_npi_argmax", a, axis=axis, out=out)


def argmin(a: Value, axis: int | None = None, out: Value = None) -> Value:
    return run("_npi_argmin", a, axis=axis, out=out)


def cumsum(a: Value, axis: int | None = None, dtype: Any = None, out: Value = None) -> Value:
    return run("_np_cumsum", a, axis=axis, dtype=dtype, out=out)


def trace(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Value = None) -> Value:
    return run("_np_trace", a, offset=offset, axis1=axis1, axis2=axis2, out=out)


def average(
    a: Value, axis: Axes = None, weights: Value = None, returned: bool = False, out: Value = None
) -> Value:
    inputs = [a] if weights is None else [a, weights]
    return run("_npi_average", *inputs, axis=axis, returned=returned, weighted=len(inputs) == 2, out=out)


def percentile(
    a: Value,
    q: Value,
    axis: Axes = None,
    out: Value = None,
    overwrite_input: Any = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Value:
    unsupported("percentile", overwrite_input=overwrite_input)
    inputs, number = ([a], q) if isinstance(q, NUMBERS) else ([a, q], None)
    options = {"axis": axis, "interpolation": interpolation, "keepdims": keepdims}
    return run("_npi_percentile", *inputs, q_scalar=number, out=out, **options)


def quantile(
    a: Value,
    q: Value,
    axis: Axes = None,
    out: Value = None,
    overwrite_input: Any = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Value:
    return percentile(a, q * 100, axis, out, overwrite_input, interpolation, keepdims)


def sort(a: Value, axis: int | None = -1, kind: str | None = None, order: Any = None) -> Value:
    unsupported("sort", order=order)
    return run("sort", a.reshape(-1) if axis is None else a, axis=axis or 0)


def argsort(a: Value, axis: int | None = -1, kind: str | None = None, order: Any = None) -> Value:
    unsupported("argsort", order=order)
    return run("argsort", a.reshape(-1) if axis is None else a, axis=axis or 0, dtype="int64")


def unique(
    ar: Value,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Value:
    wanted = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    results = as_list(run("_npi_unique", ar, axis=axis, **wanted))
    return tuple(results) if len(results) > 1 else results[0]


def bincount(x: Value, weights: Value = None, minlength: int = 0) -> Value:
    if minlength < 0:
        raise ValueError(f"bincount: expected a minlength of 0 or more, got {minlength}")
    inputs = [x] if weights is None else [x, weights]
    return run("_npi_bincount", *inputs, minlength=minlength, has_weights=len(inputs) == 2)


def histogram(
    a: Value,
    bins: Value = 10,
    range: tuple[float, float] | None = None,
    normed: Any = None,
    weights: Any = None,
    density: Any = None,
) -> Value:
    """`bins` is an array of edges, or a number of them in `range`."""
    unsupported("histogram", normed=normed or None, weights=weights, density=density or None)
    if isinstance(bins, Expression):
        return run("_histogram", a, bins)
    if range is None or not isinstance(bins, NUMBERS):
        unsupported("histogram", bins=bins)
    return run("_histogram", a, bin_cnt=bins, range=range)
