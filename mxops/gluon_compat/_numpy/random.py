"""`np.random`. A parameter of a distribution is a number or an array."""

from typing import Any

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._graph.expression import Expression
from mxops.gluon_compat._numpy import elementwise
from mxops.gluon_compat._numpy.calling import Value, make, run

_Context = Context | None


def _draw(kind: type, name: str, parameters: dict[str, Value], size: Any, **options: Any) -> Value:
    arrays = [value for value in parameters.values() if isinstance(value, Expression)]
    numbers = {key: None if isinstance(value, Expression) else value for key, value in parameters.items()}
    return make(kind, f"_npi_{name}", *arrays, size=None if size == () else size, **numbers, **options)


def uniform(
    kind: type,
    low: Value = 0.0,
    high: Value = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: _Context = None,
    out: Value = None,
) -> Value:
    return _draw(kind, "uniform", {"low": low, "high": high}, size, dtype=dtype, ctx=ctx, out=out)


def normal(
    kind: type,
    loc: Value = 0.0,
    scale: Value = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: _Context = None,
    out: Value = None,
) -> Value:
    return _draw(kind, "normal", {"loc": loc, "scale": scale}, size, dtype=dtype, ctx=ctx, out=out)


def rand(kind: type, *size: int, **kwargs: Any) -> Value:
    return uniform(kind, size=size, **kwargs)


def randn(kind: type, *size: int, **kwargs: Any) -> Value:
    return normal(kind, size=size, **kwargs)


def lognormal(
    kind: type,
    mean: Value = 0.0,
    sigma: Value = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: _Context = None,
    out: Value = None,
) -> Value:
    return vars(elementwise)["exp"](normal(kind, mean, sigma, size, dtype, ctx), out)


def gamma(
    kind: type,
    shape: Value,
    scale: Value = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: _Context = None,
    out: Value = None,
) -> Value:
    return _draw(kind, "gamma", {"shape": shape, "scale": scale}, size, dtype=dtype, ctx=ctx, out=out)


def beta(kind: type, a: Value, b: Value, size: Any = None, dtype: Any = None, ctx: _Context = None) -> Value:
    # Each draw needs the shape of both parameters, and small ones underflow in float32.
    first, second = (
        gamma(kind, own + other * 0, 1.0, size, "float64", ctx) for own, other in ((a, b), (b, a))
    )
    return (first / (first + second)).astype(dtype)


def chisquare(kind: type, df: Value, size: Any = None, dtype: Any = None, ctx: _Context = None) -> Value:
    return gamma(kind, df / 2, 2.0, size, dtype, ctx)


def gumbel(
    kind: type,
    loc: Value = 0.0,
    scale: Value = 1.0,
    size: Any = None,
    ctx: _Context = None,
    out: Value = None,
) -> Value:
    return _draw(kind, "gumbel", {"loc": loc, "scale": scale}, size, ctx=ctx, out=out)


def logistic(
    kind: type,
    loc: Value = 0.0,
    scale: Value = 1.0,
    size: Any = None,
    ctx: _Context = None,
    out: Value = None,
) -> Value:
    return _draw(kind, "logistic", {"loc": loc, "scale": scale}, size, ctx=ctx, out=out)


def exponential(
    kind: type, scale: Value = 1.0, size: Any = None, ctx: _Context = None, out: Value = None
) -> Value:
    return _draw(kind, "exponential", {"scale": scale}, size, ctx=ctx, out=out)


def rayleigh(
    kind: type, scale: Value = 1.0, size: Any = None, ctx: _Context = None, out: Value = None
) -> Value:
    return _draw(kind, "rayleigh", {"scale": scale}, size, ctx=ctx, out=out)


def weibull(kind: type, a: Value, size: Any = None, ctx: _Context = None, out: Value = None) -> Value:
    return _draw(kind, "weibull", {"a": a}, size, ctx=ctx, out=out)


def pareto(kind: type, a: Value, size: Any = None, ctx: _Context = None, out: Value = None) -> Value:
    return _draw(kind, "pareto", {"a": a}, size, ctx=ctx, out=out)


def power(kind: type, a: Value, size: Any = None) -> Value:
    return _draw(kind, "powerd", {"a": a}, size)


def randint(
    kind: type,
    low: int,
    high: int | None = None,
    size: Any = None,
    dtype: Any = None,
    ctx: _Context = None,
    out: Value = None,
) -> Value:
    low, high = (0, low) if high is None else (low, high)
    dtype = "int64" if dtype is None else dtype
    return make(
        kind,
        "_random_randint",
        low=low,
        high=high,
        shape=() if size is None else size,
        dtype=dtype,
        ctx=ctx,
        out=out,
    )


def choice(
    kind: type,
    a: Value,
    size: Any = None,
    replace: bool = True,
    p: Value = None,
    ctx: _Context = None,
    out: Value = None,
) -> Value:
    options = {"size": size, "replace": replace, "weighted": p is not None, "ctx": ctx}
    chances = [] if p is None else [p]
    if isinstance(a, Expression):
        return run("take", a, make(kind, "_npi_choice", a, *chances, a=None, **options), out=out)
    return make(kind, "_npi_choice", *chances, a=a, out=out, **options)


def multinomial(kind: type, n: int, pvals: Value, size: Any = None, ctx: _Context = None) -> Value:
    if isinstance(pvals, Expression):
        return run("_npi_multinomial", pvals, n=n, pvals=None, size=size)
    if not isinstance(pvals, list | tuple) or any(isinstance(chance, list | tuple) for chance in pvals):
        raise ValueError(f"multinomial: expected an mx.np array or a flat list as pvals, got {pvals!r}")
    return make(kind, "_npi_multinomial", n=n, pvals=pvals, size=size, ctx=ctx)


def multivariate_normal(
    mean: Value, cov: Value, size: Any = None, check_valid: Any = None, tol: Any = None
) -> Value:
    if check_valid is not None or tol is not None:
        raise NotImplementedError("multivariate_normal: as in MXNet, check_valid and tol are not supported")
    factor, centre = run("_npi_cholesky", cov), run("expand_dims", mean, axis=-1)
    zeros = run("_npi_full_like", centre + factor.sum(-1, keepdims=True), fill_value=0)
    noise = _draw(
        mean._kind, "normal_n", {"loc": zeros, "scale": 1.0}, size, dtype=getattr(mean, "dtype", None)
    )
    return (centre + run("_npi_matmul", factor, noise)).squeeze(-1)


def shuffle(x: Value) -> None:
    """In place, along the first axis."""
    run("_shuffle", x, out=x)
