"""The gamma distribution, with shape `a`."""

from __future__ import annotations

import math

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.special import gammainc, gammaincc, gammaln, xlogy
from fuselet.scipy.stats._standard import at_score, density, log_density, log_probability, supported

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _logpdf(z: Array, a: Array) -> Array:
    return supported((z < 0) | (z == math.inf), z, 1, lambda z: xlogy(a - 1, z) - z - gammaln(a))


def _cdf(z: Array, a: Array) -> Array:
    return supported(z <= 0, z, 1, lambda z: gammainc(a, z), 0)


def _sf(z: Array, a: Array) -> Array:
    return supported(z <= 0, z, 1, lambda z: gammaincc(a, z), 1)


@eager_jit
def logpdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return log_density(_logpdf, x, loc, scale, a)


@eager_jit
def pdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return density(_logpdf, x, loc, scale, a)


@eager_jit
def cdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return at_score(_cdf, x, loc, scale, a)


@eager_jit
def logcdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return at_score(lambda z, a: log_probability(_cdf(z, a), _sf(z, a)), x, loc, scale, a)


@eager_jit
def sf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return at_score(_sf, x, loc, scale, a)


@eager_jit
def logsf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return at_score(lambda z, a: log_probability(_sf(z, a), _cdf(z, a)), x, loc, scale, a)


def __dir__() -> list[str]:
    return __all__
