"""The Poisson distribution, with mean `mu`."""

from __future__ import annotations

import math

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._integrals import in_float64
from fuselet.scipy.special import gammaincc, gammaln, xlogy
from fuselet.scipy.stats._standard import at_score, log_mass, mass, supported, valid

__all__ = ["cdf", "entropy", "logpmf", "pmf"]

_SUMMED = 120  # Below a third of this, the entropy is a sum of so many terms.
_ASYMPTOTE = 1 / 12, 1 / 24, 19 / 360, 9 / 80, 863 / 2520, 1375 / 1008, 33953 / 5040


def _logpmf(k: Array, mu: Array) -> Array:
    return supported((k < 0) | (k % 1 != 0), k, 0, lambda k: xlogy(k, mu) - gammaln(k + 1) - mu)


def _cdf(k: Array, mu: Array) -> Array:
    return supported(k < 0, k, 0, lambda k: gammaincc(xp.floor(k) + 1, mu), 0)


def _entropy(mu: Array, loc: Array) -> Array:
    is_large = mu > _SUMMED / 3
    small, large = xp.where(is_large, 1, mu), xp.where(is_large, mu, 1)
    terms = _logpmf(xp.arange(_SUMMED, dtype=mu.dtype), small[..., None])
    rest = sum(factor / large**power for power, factor in enumerate(_ASYMPTOTE, 1))
    far = xp.log(2 * math.pi * math.e * large) / 2 - rest
    return valid(mu > 0, xp.where(is_large, far, -(xp.exp(terms) * terms).sum(-1)))


@eager_jit
def logpmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    return log_mass(_logpmf, k, loc, mu)


@eager_jit
def pmf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return mass(_logpmf, k, loc, mu)


@eager_jit
def cdf(k: ArrayLike, mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of a value up to `k`."""
    return at_score(_cdf, k, loc, 1, mu)


@eager_jit
def entropy(mu: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The entropy, in nats."""
    return in_float64(_entropy, mu, loc)


def __dir__() -> list[str]:
    return __all__
