"""The normal distribution, with mean `loc` and standard deviation `scale`."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._formulas import rounded_once
from fuselet.scipy.special import log_ndtr, ndtr, ndtri
from fuselet.scipy.stats._standard import LOG_ROOT_TWO_PI, at_score, quantile

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _log_density(x: Array, loc: Array, scale: Array) -> Array:
    score = (x - loc) / scale  # Squaring the scale itself would overflow or underflow.
    return -0.5 * score * score - (xp.log(abs(scale)) + LOG_ROOT_TWO_PI)


@eager_jit
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return rounded_once(_log_density, x, loc, scale)


@eager_jit
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return rounded_once(lambda *operands: xp.exp(_log_density(*operands)), x, loc, scale)


@eager_jit
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return at_score(ndtr, x, loc, scale)


@eager_jit
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return at_score(log_ndtr, x, loc, scale)


@eager_jit
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return at_score(lambda z: ndtr(-z), x, loc, scale)


@eager_jit
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return at_score(lambda z: log_ndtr(-z), x, loc, scale)


@eager_jit
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return quantile(ndtri, q, loc, scale)


@eager_jit
def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return quantile(lambda q: -ndtri(q), q, loc, scale)


def __dir__() -> list[str]:
    return __all__
