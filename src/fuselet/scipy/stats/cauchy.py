"""The Cauchy distribution, with median `loc` and half width `scale`."""

from __future__ import annotations

import math

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.stats._standard import at_score, density, log_density, quantile, supported

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _logpdf(z: Array) -> Array:
    return -2 * xp.log(xp.hypot(z, 1)) - math.log(math.pi)


def _cdf(z: Array) -> Array:
    return xp.arctan2(1, -z) / math.pi


def _logcdf(z: Array) -> Array:
    return supported(
        z > 0, z, 0, lambda z: xp.log(_cdf(z)), xp.log1p(-_cdf(-xp.where(z > 0, z, 0)))
    )


def _ppf(q: Array) -> Array:
    """A tangent as a quotient of sines, whose arguments are exact where they are small."""
    return xp.sin(math.pi * (q - 0.5)) / xp.sin(math.pi * xp.minimum(q, 1 - q))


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
    return at_score(_cdf, x, loc, scale)


@eager_jit
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return at_score(_logcdf, x, loc, scale)


@eager_jit
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return at_score(lambda z: _cdf(-z), x, loc, scale)


@eager_jit
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return at_score(lambda z: _logcdf(-z), x, loc, scale)


@eager_jit
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return quantile(_ppf, q, loc, scale)


@eager_jit
def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return quantile(lambda q: -_ppf(q), q, loc, scale)


def __dir__() -> list[str]:
    return __all__
