"""The normal distribution, cut to the scores from `a` to `b`."""

from __future__ import annotations

import math

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._integrals import in_float64
from fuselet.scipy.special import log_ndtr
from fuselet.scipy.stats._standard import (
    LOG_ROOT_TWO_PI,
    at_score,
    density,
    log_complement,
    log_density,
    supported,
    valid,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _log_below(z: Array) -> Array:
    """`log_ndtr`, with a slope of zero at both infinities."""
    return supported(xp.isinf(z), z, 0, lambda z: log_ndtr(z, 8), xp.minimum(z, 0))


def _log_between(a: Array, b: Array) -> Array:
    """The logarithm of the normal probability from `a` to `b`, from the nearer tail."""
    low, high = _log_below(xp.where(a > 0, -b, a)), _log_below(xp.where(a > 0, -a, b))
    return high + log_complement(low - high)


def _logpdf(z: Array, a: Array, b: Array) -> Array:
    total = in_float64(_log_between, a, b) + LOG_ROOT_TWO_PI
    return valid(a < b, supported((z < a) | (z > b), z, 0, lambda z: -0.5 * z * z - total))


def _logcdf(z: Array, a: Array, b: Array) -> Array:
    def formula(z: Array, a: Array, b: Array) -> Array:
        outside = (z <= a) | (z >= b)
        total = _log_between(a, b)
        share = supported(outside, z, b, lambda z: _log_between(a, z) - total, 0)
        return valid(a < b, xp.where(z <= a, -math.inf, share))

    return in_float64(formula, z, a, b)


@eager_jit
def logpdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of the density."""
    return log_density(_logpdf, x, loc, scale, a, b)


@eager_jit
def pdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The density."""
    return density(_logpdf, x, loc, scale, a, b)


@eager_jit
def cdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The probability of a value up to `x`."""
    return at_score(lambda *operands: xp.exp(_logcdf(*operands)), x, loc, scale, a, b)


@eager_jit
def logcdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of `cdf`."""
    return at_score(_logcdf, x, loc, scale, a, b)


@eager_jit
def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return at_score(lambda z, a, b: xp.exp(_logcdf(-z, -b, -a)), x, loc, scale, a, b)


@eager_jit
def logsf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of `sf`."""
    return at_score(lambda z, a, b: _logcdf(-z, -b, -a), x, loc, scale, a, b)


def __dir__() -> list[str]:
    return __all__
