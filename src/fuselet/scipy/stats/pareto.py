"""The Pareto distribution, with exponent `b`, from `loc + scale` on."""

from __future__ import annotations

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


def _logpdf(z: Array, b: Array) -> Array:
    return supported(z < 1, z, 1, lambda z: xp.log(b) - (b + 1) * xp.log(z))


def _logsf(z: Array, b: Array) -> Array:
    return supported(z < 1, z, 1, lambda z: -b * xp.log(z), 0)


@eager_jit
def logpdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return log_density(_logpdf, x, loc, scale, b)


@eager_jit
def pdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return density(_logpdf, x, loc, scale, b)


@eager_jit
def cdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return at_score(lambda z, b: 0 - xp.expm1(_logsf(z, b)), x, loc, scale, b)


@eager_jit
def logcdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return at_score(
        lambda z, b: supported(z <= 1, _logsf(z, b), -1, log_complement), x, loc, scale, b
    )


@eager_jit
def sf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return at_score(lambda z, b: xp.exp(_logsf(z, b)), x, loc, scale, b)


@eager_jit
def logsf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return at_score(_logsf, x, loc, scale, b)


@eager_jit
def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return quantile(lambda q, b: xp.exp(-xp.log1p(-q) / b), q, loc, scale, b)


def __dir__() -> list[str]:
    return __all__
