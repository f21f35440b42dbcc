"""The Bernoulli distribution: 1 with probability `p`, and otherwise 0."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._formulas import rounded_once
from fuselet.scipy.special import xlog1py, xlogy
from fuselet.scipy.stats._standard import log_mass, mass, quantile, supported, valid

__all__ = ["cdf", "logpmf", "pmf", "ppf"]


def _logpmf(k: Array, p: Array) -> Array:
    return supported((k < 0) | (k > 1), k, 0, lambda k: xlogy(k, p) + xlog1py(1 - k, -p))


def _cdf(k: Array, p: Array) -> Array:
    return valid((p >= 0) & (p <= 1) & (k == k), xp.where(k < 0, 0, xp.where(k < 1, 1 - p, 1)))


def _ppf(q: Array, p: Array) -> Array:
    return valid((p >= 0) & (p <= 1), xp.where(q <= 1 - p, 0, xp.ones_like(q)))


@eager_jit
def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    return log_mass(_logpmf, k, loc, p)


@eager_jit
def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return mass(_logpmf, k, loc, p)


@eager_jit
def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    """The probability of a value up to `k`."""
    return rounded_once(_cdf, k, p)


@eager_jit
def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    """The least value whose `cdf` reaches `q`."""
    return quantile(_ppf, q, 0, 1, p)


def __dir__() -> list[str]:
    return __all__
