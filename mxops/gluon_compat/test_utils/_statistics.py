"""Checks of random generators. A generator takes a count, and gives that many draws."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat.test_utils._comparing import _values

__all__ = ["chi_square_check", "gen_buckets_probs_with_ppf", "mean_check", "var_check", "verify_generator"]

_Generator = Callable[[int], Any]


def gen_buckets_probs_with_ppf(ppf: Callable[[float], float], nbuckets: int) -> tuple[list[Any], list[float]]:
    """Ranges that are equally likely, from the inverse of a distribution function."""
    edges = [ppf(at / nbuckets) for at in range(nbuckets + 1)]
    return list(itertools.pairwise(edges)), [1 / nbuckets] * nbuckets


def mean_check(generator: _Generator, mu: float, sigma: float, nsamples: int = 1000000) -> bool:
    """Within three standard errors."""
    return bool(abs(_values(generator(nsamples)).mean() - mu) < 3 * sigma / math.sqrt(nsamples))


def var_check(generator: _Generator, sigma: float, nsamples: int = 1000000) -> bool:
    error = sigma**2 * math.sqrt(2 / (nsamples - 1))
    return bool(abs(_values(generator(nsamples)).var(ddof=1) - sigma**2) < 3 * error)


def chi_square_check(
    generator: _Generator, buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1000000
) -> tuple[float, np.ndarray, np.ndarray]:
    """The p-value, and the observed and the expected counts. A bucket is a value or a half-open range."""
    from scipy.stats import chi2  # slow to load

    draws = _values(generator(nsamples)).ravel().astype(np.float64)
    inside = ((draws >= b[0]) & (draws < b[1]) if np.ndim(b) else draws == b for b in buckets)
    observed, expected = np.array([hits.sum() for hits in inside]), nsamples * np.array(probs)
    return chi2.sf(((observed - expected) ** 2 / expected).sum(), len(buckets) - 1), observed, expected


def verify_generator(
    generator: _Generator,
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """At least the share `success_rate` of the p-values, which it returns, has to exceed `alpha`."""
    values = [chi_square_check(generator, buckets, probs, nsamples)[0] for _ in range(nrepeat)]
    if sum(value > alpha for value in values) < nrepeat * success_rate:
        raise AssertionError(f"the draws do not fit the distribution: the p-values are {values}")
    return values
