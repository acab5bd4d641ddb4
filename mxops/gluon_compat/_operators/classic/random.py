"""Random numbers, from torch's global generator.

Each distribution has three operators: `_random_NAME` with numbers as parameters, `_random_NAME_like`
for the shape and dtype of an array, and `_sample_NAME` with arrays of parameters.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.dtypes import dtype_name
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import at_least_1d, floating, same_dtype, same_shape
from mxops.gluon_compat._operators.table import operator

_drawing = partial(operator, result_dtypes=lambda attributes, _: [attributes["dtype"] or torch.float32])


def _require(holds: bool, wanted: str, *got: float) -> None:
    if not holds:
        raise MXNetError(f"expected {wanted}, got {' and '.join(map(str, got))}")


def _float_dtype(dtype: torch.dtype | None) -> torch.dtype:
    if dtype is not None and not dtype.is_floating_point:
        raise MXNetError(f"expected a floating-point dtype, got {dtype_name(dtype)}")
    return dtype or torch.float32


def _empty(shape: Shape | None, ctx: Context | None, dtype: torch.dtype) -> Tensor:
    if shape is None or not (modes.numpy_shapes or (shape and all(shape))):
        raise MXNetError(f"expected a shape with every size known, got {shape}")
    return torch.empty(shape, dtype=dtype, device=(ctx or current_context())._device)


def _blank(shape: Shape | None, ctx: Context | None, dtype: torch.dtype | None) -> Tensor:
    return _empty(shape, ctx, _float_dtype(dtype))


def _wide(tensor: Tensor) -> torch.dtype:
    """torch draws half types from too few bits, or not at all."""
    return torch.float64 if tensor.dtype is torch.float64 else torch.float32


def _full(data: Tensor, value: float) -> Tensor:
    floating(data)
    return data.new_full(data.shape, value, dtype=_wide(data))


def _fresh(data: Tensor) -> Tensor:
    floating(data)
    return data.new_empty(data.shape, dtype=_wide(data))


# One draw for each element of the parameters.


def _uniform(low: Tensor, high: Tensor) -> Tensor:
    return torch.addcmul(low, torch.rand_like(low), high - low)


def _normal(mu: Tensor, sigma: Tensor) -> Tensor:
    return torch.addcmul(mu, torch.randn_like(mu), sigma)


def _exponential(lam: Tensor) -> Tensor:
    return torch.empty_like(lam).exponential_() / lam


def _gamma(alpha: Tensor, beta: Tensor | float) -> Tensor:
    if alpha.is_meta:
        return torch.empty_like(alpha)
    return torch.distributions.Gamma(alpha, 1.0, validate_args=False).sample() * beta


def _negative_binomial(k: Tensor, p: Tensor) -> Tensor:
    return torch.poisson(_gamma(k, (1 - p) / p))


def _generalized_negative_binomial(mu: Tensor, alpha: Tensor) -> Tensor:
    is_poisson = alpha == 0
    alpha = alpha.masked_fill(is_poisson, 1)
    return torch.poisson(torch.where(is_poisson, mu, _gamma(1 / alpha, mu * alpha)))


@operator("_random_uniform_like")
def uniform_like(data: Tensor, *, low: float = 0, high: float = 1) -> Tensor:
    _require(low <= high, "low <= high", low, high)
    return _fresh(data).uniform_(low, high).to(data.dtype)


@operator("_random_normal_like")
def normal_like(data: Tensor, *, loc: float = 0, scale: float = 1) -> Tensor:
    _require(scale > 0, "scale > 0", scale)
    return _fresh(data).normal_(loc, scale).to(data.dtype)


@operator("_random_exponential_like")
def exponential_like(data: Tensor, *, lam: float = 1) -> Tensor:
    _require(lam > 0, "lam > 0", lam)
    return _fresh(data).exponential_(lam).to(data.dtype)


@operator("_random_gamma_like")
def gamma_like(data: Tensor, *, alpha: float = 1, beta: float = 1) -> Tensor:
    _require(alpha > 0 and beta > 0, "alpha > 0 and beta > 0", alpha, beta)
    return _gamma(_full(data, alpha), beta).to(data.dtype)


@operator("_random_poisson_like")
def poisson_like(data: Tensor, *, lam: float = 1) -> Tensor:
    _require(lam >= 0, "lam >= 0", lam)
    return torch.poisson(_full(data, lam)).to(data.dtype)


@operator("_random_negative_binomial_like")
def negative_binomial_like(data: Tensor, *, k: int = 1, p: float = 1) -> Tensor:
    _require(k >= 0 and 0 < p <= 1, "k >= 0 and 0 < p <= 1", k, p)
    return _negative_binomial(_full(data, k), _full(data, p)).to(data.dtype)


@operator("_random_generalized_negative_binomial_like")
def generalized_negative_binomial_like(data: Tensor, *, mu: float = 1, alpha: float = 1) -> Tensor:
    _require(mu >= 0 and alpha >= 0, "mu >= 0 and alpha >= 0", mu, alpha)
    return _generalized_negative_binomial(_full(data, mu), _full(data, alpha)).to(data.dtype)


@_drawing("_random_uniform", "random_uniform", "uniform")
def uniform(
    *,
    low: float = 0,
    high: float = 1,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    return uniform_like(_blank(shape, ctx, dtype), low=low, high=high)


@_drawing("_random_normal", "random_normal", "normal")
def normal(
    *,
    loc: float = 0,
    scale: float = 1,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    return normal_like(_blank(shape, ctx, dtype), loc=loc, scale=scale)


@_drawing("_random_exponential", "random_exponential")
def exponential(
    *,
    lam: float = 1,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`lam` is the rate."""
    return exponential_like(_blank(shape, ctx, dtype), lam=lam)


@_drawing("_random_gamma", "random_gamma")
def gamma(
    *,
    alpha: float = 1,
    beta: float = 1,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`beta` is the scale."""
    return gamma_like(_blank(shape, ctx, dtype), alpha=alpha, beta=beta)


@_drawing("_random_poisson", "random_poisson")
def poisson(
    *,
    lam: float = 1,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    return poisson_like(_blank(shape, ctx, dtype), lam=lam)


@_drawing("_random_negative_binomial", "random_negative_binomial")
def negative_binomial(
    *,
    k: int = 1,
    p: float = 1,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    return negative_binomial_like(_blank(shape, ctx, dtype), k=k, p=p)


@_drawing("_random_generalized_negative_binomial", "random_generalized_negative_binomial")
def generalized_negative_binomial(
    *,
    mu: float = 1,
    alpha: float = 1,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    return generalized_negative_binomial_like(_blank(shape, ctx, dtype), mu=mu, alpha=alpha)


@operator(
    "_random_randint",
    "random_randint",
    result_dtypes=lambda attributes, _: [attributes["dtype"] or torch.int32],
)
def randint(
    *,
    low: int,
    high: int,
    shape: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    _require(low < high, "low < high", low, high)
    if dtype is not None and dtype not in (torch.int32, torch.int64):
        raise MXNetError(f"expected the dtype int32 or int64, got {dtype_name(dtype)}")
    return _empty(shape, ctx, dtype or torch.int32).random_(low, high)


def _sample(
    draw: Callable[..., Tensor], shape: Shape, dtype: torch.dtype | None, *parameters: Tensor
) -> Tensor:
    """`shape` draws for each element of the parameters."""
    same_shape(*parameters)
    same_dtype(*parameters)
    dtype, size = _float_dtype(dtype), parameters[0].shape
    wide = torch.promote_types(dtype, _wide(parameters[0]))
    spread = [p.detach().to(wide).reshape(size + (1,) * len(shape)).expand(size + shape) for p in parameters]
    return draw(*spread).to(dtype)


@_drawing("_sample_uniform", "sample_uniform")
def sample_uniform(
    low: Tensor, high: Tensor, *, shape: Shape = (), dtype: torch.dtype | None = None
) -> Tensor:
    return _sample(_uniform, shape, dtype, low, high)


@_drawing("_sample_normal", "sample_normal")
def sample_normal(
    mu: Tensor, sigma: Tensor, *, shape: Shape = (), dtype: torch.dtype | None = None
) -> Tensor:
    return _sample(_normal, shape, dtype, mu, sigma)


@_drawing("_sample_exponential", "sample_exponential")
def sample_exponential(lam: Tensor, *, shape: Shape = (), dtype: torch.dtype | None = None) -> Tensor:
    return _sample(_exponential, shape, dtype, lam)


@_drawing("_sample_gamma", "sample_gamma")
def sample_gamma(
    alpha: Tensor, beta: Tensor, *, shape: Shape = (), dtype: torch.dtype | None = None
) -> Tensor:
    return _sample(_gamma, shape, dtype, alpha, beta)


@_drawing("_sample_poisson", "sample_poisson")
def sample_poisson(lam: Tensor, *, shape: Shape = (), dtype: torch.dtype | None = None) -> Tensor:
    return _sample(torch.poisson, shape, dtype, lam)


@_drawing("_sample_negative_binomial", "sample_negative_binomial")
def sample_negative_binomial(
    k: Tensor, p: Tensor, *, shape: Shape = (), dtype: torch.dtype | None = None
) -> Tensor:
    return _sample(_negative_binomial, shape, dtype, k, p)


@_drawing("_sample_generalized_negative_binomial", "sample_generalized_negative_binomial")
def sample_generalized_negative_binomial(
    mu: Tensor, alpha: Tensor, *, shape: Shape = (), dtype: torch.dtype | None = None
) -> Tensor:
    return _sample(_generalized_negative_binomial, shape, dtype, mu, alpha)


@operator(
    "_sample_multinomial",
    "sample_multinomial",
    outputs=lambda attributes: 2 if attributes["get_prob"] else ["output"],
    result_dtypes=lambda attributes, data: [attributes["dtype"], data][: 1 + attributes["get_prob"]],
)
def sample_multinomial(
    data: Tensor, *, shape: Shape = (), get_prob: bool = False, dtype: torch.dtype = torch.int32
) -> Tensor | tuple[Tensor, Tensor]:
    """Classes drawn with the probabilities along the last axis, and with `get_prob` their logarithms."""
    floating(data)
    if dtype in (torch.int8, torch.int64, torch.bool):
        raise MXNetError(f"expected a floating-point dtype, int32 or uint8, got {dtype_name(dtype)}")
    classes = data.shape[-1]
    highest = int(2 / torch.finfo(dtype).eps) if dtype.is_floating_point else torch.iinfo(dtype).max
    if classes - 1 > highest:
        raise MXNetError(f"{dtype_name(dtype)} cannot tell {classes} classes apart")
    rows = data.reshape(-1, classes)
    bounds = rows.detach().cumsum(1, dtype=torch.float64).contiguous()
    points = bounds.new_empty(rows.shape[0], math.prod(shape)).uniform_() * bounds[:, -1:]
    drawn = torch.searchsorted(bounds, points, right=True).clamp_(max=classes - 1)
    size = data.shape[:-1] + shape
    result = at_least_1d(drawn.to(dtype).reshape(size))
    return (result, at_least_1d(rows.gather(1, drawn).log().reshape(size))) if get_prob else result


@operator("_shuffle", "shuffle")
def shuffle(data: Tensor) -> Tensor:
    """Along the first axis."""
    return data.index_select(0, torch.randperm(data.shape[0], device=data.device))


def _distinct_zipfian(range_max: int, count: int) -> tuple[Tensor, int]:
    """The first `count` distinct values in a stream of draws, and how many draws that took."""
    stream = torch.empty(0, dtype=torch.int64)
    while True:
        points = torch.rand(max(2 * count, len(stream)), dtype=torch.float64)
        stream = torch.cat([stream, (range_max**points).round().long() - 1])
        values, groups = stream.unique(return_inverse=True)
        if len(values) >= count:
            firsts = values.scatter_reduce(0, groups, torch.arange(len(stream)), "amin", include_self=False)
            firsts = firsts.sort().values[:count]
            return stream[firsts], int(firsts[-1]) + 1


def _zipfian_results(*, range_max: int, shape: Shape | None = None) -> tuple[Tensor, Tensor]:
    if shape is None or len(shape) != 2 or not 0 < shape[1] <= range_max:
        raise MXNetError(f"expected a shape (rows, count) with 0 < count <= range_max, got {shape}")
    samples = torch.empty(shape, dtype=torch.int64, device="meta")
    return samples, samples.new_empty(shape[0])


@operator(
    "_sample_unique_zipfian", outputs=["output0", "output1"], meta=_zipfian_results, result_dtypes=torch.int64
)
def sample_unique_zipfian(*, range_max: int, shape: Shape | None = None) -> tuple[Tensor, Tensor]:
    """Rows of distinct log-uniform classes below `range_max`, and the number of tries for each row."""
    rows, count = _zipfian_results(range_max=range_max, shape=shape)[0].shape
    samples, tries = zip(*(_distinct_zipfian(range_max, count) for _ in range(rows)), strict=True)
    return torch.stack(samples), torch.tensor(tries)
