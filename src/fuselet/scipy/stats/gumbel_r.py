"""The Gumbel distribution of maxima, whose long tail is on the right."""

from __future__ import annotations

import math

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.stats._standard import (
    at_score,
    density,
    log_complement,
    log_density,
    quantile,
    supported,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def _logpdf(z: Array) -> Array:
    return supported(z == -math.inf, z, 0, lambda z: -z - xp.exp(-z))


def _logsf(z: Array) -> Array:
    """Far to the right it is `-z`, and there `exp(-z)` would underflow."""
    return supported(z > 40, z, 0, lambda z: log_complement(-xp.exp(-z)), -z)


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
    return at_score(lambda z: xp.exp(-xp.exp(-z)), x, loc, scale)


@eager_jit
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return at_score(lambda z: -xp.exp(-z), x, loc, scale)


@eager_jit
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return at_score(lambda z: -xp.expm1(-xp.exp(-z)), x, loc, scale)


@eager_jit
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return at_score(_logsf, x, loc, scale)


@eager_jit
def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return quantile(lambda p: -xp.log(-xp.log(p)), p, loc, scale)


def __dir__() -> list[str]:
    return __all__
