"""`npx.random`."""

from typing import Any

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._numpy.calling import Value
from mxops.gluon_compat._numpy.random import _draw


def bernoulli(
    kind: type,
    prob: Value = None,
    logit: Value = None,
    size: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Value = None,
) -> Value:
    if (prob is None) == (logit is None):
        raise ValueError("bernoulli: expected either prob or logit")
    chances = {"prob": prob, "logit": logit}
    return _draw(kind, "bernoulli", chances, size, is_logit=prob is None, dtype=dtype, ctx=ctx, out=out)


def uniform_n(
    kind: type,
    low: Value = 0.0,
    high: Value = 1.0,
    batch_shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
) -> Value:
    """`batch_shape` goes in front of the parameters' shape."""
    return _draw(kind, "uniform_n", {"low": low, "high": high}, batch_shape, dtype=dtype, ctx=ctx)


def normal_n(
    kind: type,
    loc: Value = 0.0,
    scale: Value = 1.0,
    batch_shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
) -> Value:
    """`batch_shape` goes in front of the parameters' shape."""
    return _draw(kind, "normal_n", {"loc": loc, "scale": scale}, batch_shape, dtype=dtype, ctx=ctx)
