"""Probability densities. The parameters describe the leading axes of `sample`.

As in MXNet, each formula is also applied to samples that lie outside of the distribution's support.
"""

import math

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import at_least_1d, floating, same_dtype, same_shape
from mxops.gluon_compat._operators.table import operator


def _aligned(sample: Tensor, *parameters: Tensor, event_axes: int = 0) -> list[Tensor]:
    floating(sample)
    same_dtype(sample, *parameters)
    same_shape(*parameters)
    shape = parameters[0].shape
    split, extra = len(shape) - event_axes, sample.dim() - len(shape)
    if sample.shape[:split] + sample.shape[split + extra :] != shape or extra < 0:
        raise MXNetError(
            f"samples of shape {tuple(sample.shape)} do not fit parameters of shape {tuple(shape)}"
        )
    return [parameter.reshape(shape[:split] + (1,) * extra + shape[split:]) for parameter in parameters]


def _density(logarithm: Tensor, is_log: bool) -> Tensor:
    return logarithm if is_log else logarithm.exp()


def _log_negative_binomial(sample: Tensor, k: Tensor, p: Tensor) -> Tensor:
    sample = sample.detach()  # counts have no gradient
    ways = (sample + k).lgamma() - (sample + 1).lgamma() - k.lgamma()
    return ways + k * p.log() + sample * torch.log1p(-p)


@operator("_random_pdf_uniform", "random_pdf_uniform")
def pdf_uniform(sample: Tensor, low: Tensor, high: Tensor, *, is_log: bool = False) -> Tensor:
    low, high = _aligned(sample, low, high)
    return _density(-(high - low).log(), is_log).expand(sample.shape)


@operator("_random_pdf_normal", "random_pdf_normal")
def pdf_normal(sample: Tensor, mu: Tensor, sigma: Tensor, *, is_log: bool = False) -> Tensor:
    mu, sigma = _aligned(sample, mu, sigma)
    return _density(-0.5 * ((sample - mu) / sigma).square() - (sigma * math.sqrt(math.tau)).log(), is_log)


@operator("_random_pdf_exponential", "random_pdf_exponential")
def pdf_exponential(sample: Tensor, lam: Tensor, *, is_log: bool = False) -> Tensor:
    (lam,) = _aligned(sample, lam)
    return _density(lam.log() - lam * sample, is_log)


@operator("_random_pdf_gamma", "random_pdf_gamma")
def pdf_gamma(sample: Tensor, alpha: Tensor, beta: Tensor, *, is_log: bool = False) -> Tensor:
    """`beta` is the rate here, although it is the scale for drawing."""
    alpha, beta = _aligned(sample, alpha, beta)
    return _density(
        alpha * beta.log() + torch.xlogy(alpha - 1, sample) - beta * sample - alpha.lgamma(), is_log
    )


@operator("_random_pdf_poisson", "random_pdf_poisson")
def pdf_poisson(sample: Tensor, lam: Tensor, *, is_log: bool = False) -> Tensor:
    (lam,), sample = _aligned(sample, lam), sample.detach()
    return _density(sample * lam.log() - (sample + 1).lgamma() - lam, is_log)


@operator("_random_pdf_negative_binomial", "random_pdf_negative_binomial")
def pdf_negative_binomial(sample: Tensor, k: Tensor, p: Tensor, *, is_log: bool = False) -> Tensor:
    return _density(_log_negative_binomial(sample, *_aligned(sample, k, p)), is_log)


@operator("_random_pdf_generalized_negative_binomial", "random_pdf_generalized_negative_binomial")
def pdf_generalized_negative_binomial(
    sample: Tensor, mu: Tensor, alpha: Tensor, *, is_log: bool = False
) -> Tensor:
    mu, alpha = _aligned(sample, mu, alpha)
    return _density(_log_negative_binomial(sample, 1 / alpha, 1 / (mu * alpha + 1)), is_log)


@operator("_random_pdf_dirichlet", "random_pdf_dirichlet")
def pdf_dirichlet(sample: Tensor, alpha: Tensor, *, is_log: bool = False) -> Tensor:
    (alpha,) = _aligned(sample, alpha, event_axes=1)
    normaliser = alpha.sum(-1).lgamma() - alpha.lgamma().sum(-1)
    return at_least_1d(_density(((alpha - 1) * sample.log()).sum(-1) + normaliser, is_log))
