"""The logistic distribution, whose `cdf` is the sigmoid."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.special import expit, logit
from fuselet.scipy.stats._standard import at_score, density, log_density, quantile

__all__ = ["cdf", "isf", "logpdf", "pdf", "ppf", "sf"]


def _logpdf(z: Array) -> Array:
    return -2 * xp.logaddexp(z / 2, -z / 2)


@eager_jit
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return log_density(_logpdf, x, loc, scale)


@eager_jit
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return density(_logpdf, x, loc, scale)


@eager_jit
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return at_score(expit, x, loc, scale)


@eager_jit
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return at_score(lambda z: expit(-z), x, loc, scale)


@eager_jit
def ppf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return quantile(logit, x, loc, scale)


@eager_jit
def isf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return quantile(lambda q: -logit(q), x, loc, scale)


def __dir__() -> list[str]:
    return __all__
