"""Random numbers. Each parameter is an attribute or, where that is None, the next input.

A draw is a function of the parameters and of noise, so gradients reach the parameters.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Floats, Shape
from mxops.gluon_compat._operators.checks import BadValue, has_rank, has_values
from mxops.gluon_compat._operators.classic.creation import device_of
from mxops.gluon_compat._operators.table import operator

_Test = tuple[str, Callable[[Any], Any]]
_NOT_NEGATIVE: _Test = "0 or more", lambda value: value >= 0
_POSITIVE: _Test = "more than 0", lambda value: value > 0
_PROBABILITY: _Test = "between 0 and 1", lambda value: (value >= 0) & (value <= 1)


def _check(name: str, value: Tensor | float, test: _Test | None) -> None:
    if test is None or (isinstance(value, Tensor) and not has_values(value)):
        return
    if not (test[1](value).all() if isinstance(value, Tensor) else test[1](value)):
        raise BadValue(f"expected {name} to be {test[0]}")


def _blank(tensors: Sequence[Tensor], given: dict[str, Any], extends: bool = False) -> Tensor:
    """Of the result's shape, in a dtype that torch can draw in."""
    size, shape = given.get("size"), torch.broadcast_shapes(*(t.shape for t in tensors)) if tensors else ()
    if extends:
        size = (*(size or ()), *shape)
    elif size is not None and tensors and torch.broadcast_shapes(size, shape) != size:
        raise MXNetError(f"cannot broadcast parameters of the shape {tuple(shape)} to the size {size}")
    dtype = torch.float64 if given.get("dtype") is torch.float64 else torch.float32
    device = tensors[0].device if tensors else device_of(given.get("ctx"))
    return torch.empty(shape if size is None else size, dtype=dtype, device=device)


def _enter(name: str, draw: Callable[..., Tensor], extends: bool = False, **tests: _Test | None) -> None:
    """`draw(blank, *parameters)`. With `extends`, the size goes in front of the parameters' shape."""

    def function(*inputs: Tensor, **given: Any) -> Tensor:
        if len(inputs) != sum(given.get(key) is None for key in tests):
            raise MXNetError(f"expected a number or an array for each of {list(tests)}")
        blank = _blank(inputs, given, extends)
        arrays = (tensor.to(blank.dtype) for tensor in inputs)
        values = [next(arrays) if given.get(key) is None else given[key] for key in tests]
        for (key, test), value in zip(tests.items(), values, strict=True):
            _check(key, value, test)
        return draw(blank, *values).to(given.get("dtype") or torch.float32)

    kinds: dict[str, Any] = dict.fromkeys(tests, float | None)
    kinds |= {"size": Shape | None, "ctx": Context | None, "dtype": torch.dtype | None}
    make = inspect.Parameter
    attributes = [make(key, make.KEYWORD_ONLY, default=None, annotation=kind) for key, kind in kinds.items()]
    function.__signature__ = inspect.Signature([make("inputs", make.VAR_POSITIONAL), *attributes])  # type: ignore[attr-defined]
    operator(name, result_dtypes=lambda attributes, _: [attributes["dtype"] or torch.float32])(function)


def _exponential(blank: Tensor) -> Tensor:
    return blank.exponential_().clamp_min_(torch.finfo(blank.dtype).tiny)


def _uniform(blank: Tensor, low: Any, high: Any) -> Tensor:
    if type(low) is type(high) is float and low <= high:
        return blank.uniform_(low, high)
    return blank.uniform_() * (high - low) + low


def _normal(blank: Tensor, loc: Any, scale: Any) -> Tensor:
    return blank.normal_(loc, scale) if type(loc) is type(scale) is float else blank.normal_() * scale + loc


def _gamma(blank: Tensor, shape: Any, scale: Any) -> Tensor:
    if blank.is_meta:
        return blank
    return torch.distributions.Gamma(blank.zero_() + shape, 1.0, validate_args=False).rsample() * scale


for _suffix, _extends in ("", False), ("_n", True):
    _enter(
        f"_npi_uniform{_suffix}",
        _uniform,
        _extends,
        low=None,
        high=None,
    )
    _enter(
        f"_npi_normal{_suffix}",
        _normal,
        _extends,
        loc=None,
        scale=_NOT_NEGATIVE,
    )
_enter("_npi_gamma", _gamma, shape=_POSITIVE, scale=_POSITIVE)
_enter(
    "_npi_gumbel",
    lambda blank, loc, scale: loc - _exponential(blank).log() * scale,
    loc=None,
    scale=_NOT_NEGATIVE,
)
_enter(
    "_npi_logistic",
    lambda blank, loc, scale: loc + _exponential(blank).expm1().log() * scale,
    loc=None,
    scale=_NOT_NEGATIVE,
)
_enter("_npi_exponential", lambda blank, scale: _exponential(blank) * scale, scale=_NOT_NEGATIVE)
_enter("_npi_rayleigh", lambda blank, scale: (2 * _exponential(blank)).sqrt() * scale, scale=_NOT_NEGATIVE)
_enter("_npi_weibull", lambda blank, a: _exponential(blank) ** (1 / a), a=_POSITIVE)
_enter("_npi_pareto", lambda blank, a: (_exponential(blank) / a).expm1(), a=_POSITIVE)
_enter("_npi_powerd", lambda blank, a: (-_exponential(blank) / a).exp(), a=_POSITIVE)


@operator("_npi_bernoulli", result_dtypes=lambda attributes, _: [attributes["dtype"]])
def bernoulli(
    *inputs: Tensor,
    prob: float | None = None,
    logit: float | None = None,
    size: Shape | None = None,
    ctx: Context | None = None,
    dtype: torch.dtype = torch.float32,
    is_logit: bool,
) -> Tensor:
    blank = _blank(inputs, {"size": size, "ctx": ctx})
    chance = inputs[0].detach().float() if inputs else blank.new_full((), (logit if is_logit else prob) or 0)
    _check("prob", chance, None if is_logit else _PROBABILITY)
    return (blank.uniform_() < (chance.sigmoid() if is_logit else chance)).to(dtype)


@operator("_npi_choice", result_dtypes=torch.int64)
def choice(
    *inputs: Tensor,
    a: int | None = None,
    size: Shape | None = None,
    ctx: Context | None = None,
    replace: bool = True,
    weighted: bool = False,
) -> Tensor:
    """Indices below `a`, or into the first input. With `weighted`, the last input has their chances."""
    count, device = len(inputs[0]) if a is None else a, inputs[0].device if inputs else device_of(ctx)
    result = torch.empty(size or (), dtype=torch.int64, device=device)
    if result.is_meta or not result.numel():
        return result
    if count < (1 if replace else result.numel()):
        raise MXNetError(
            f"cannot choose {result.numel()} of {count}{'' if replace else ' without replacing'}"
        )
    if weighted:
        if inputs[-1].shape != (count,):
            raise MXNetError(f"expected {count} probabilities, got the shape {tuple(inputs[-1].shape)}")
        return inputs[-1].detach().double().multinomial(result.numel(), replace).view_as(result)
    if replace:
        return torch.randint_like(result, count)
    return torch.randperm(count, device=device)[: result.numel()].view_as(result)


@operator("_npi_multinomial", result_dtypes=torch.int64)
def multinomial(
    *inputs: Tensor,
    n: int,
    pvals: Floats | None = None,
    size: Shape | None = None,
    ctx: Context | None = None,
) -> Tensor:
    """How often each outcome comes up in `n` trials. The last has the chance that the others leave."""
    chances = inputs[0].detach().double() if inputs else torch.tensor(pvals, dtype=torch.float64)
    has_rank("pvals", chances, 1)
    chances = chances if inputs else chances.to(device_of(ctx))
    if has_values(chances) and (chances[:-1].sum() > 1 + 1e-6 or (chances < 0).any()):
        raise BadValue("expected pvals of 0 or more that sum to at most 1")
    counts = chances.new_zeros((*(size or ()), len(chances)))
    trials, rest = chances.new_full(size or (), n), chances.new_ones(())
    for outcome, chance in enumerate(() if chances.is_meta else chances[:-1]):
        counts[..., outcome] = torch.binomial(
            trials, (chance / rest).nan_to_num().clamp(0, 1).expand_as(trials)
        )
        trials, rest = trials - counts[..., outcome], rest - chance
    counts[..., -1:] = trials[..., None]
    return counts.long()
