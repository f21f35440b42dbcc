"""The beta distribution, from `loc` to `loc + scale`."""

from __future__ import annotations

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.special import betainc, betaln, xlog1py, xlogy
from fuselet.scipy.stats._standard import (
    at_score,
    density,
    log_density,
    log_probability,
    supported,
    valid,
)

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _logpdf(z: Array, a: Array, b: Array) -> Array:
    powers = supported((z < 0) | (z > 1), z, 0.5, lambda z: xlogy(a - 1, z) + xlog1py(b - 1, -z))
    return valid((a > 0) & (b > 0), powers - betaln(a, b))


def _cdf(z: Array, a: Array, b: Array) -> Array:
    return supported((z <= 0) | (z >= 1), z, 0.5, lambda z: betainc(a, b, z), z >= 1)


def _logcdf(z: Array, a: Array, b: Array) -> Array:
    return log_probability(_cdf(z, a, b), _cdf(1 - z, b, a))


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
    return at_score(_cdf, x, loc, scale, a, b)


@eager_jit
def logcdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of `cdf`."""
    return at_score(_logcdf, x, loc, scale, a, b)


@eager_jit
def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return at_score(lambda z, a, b: _cdf(1 - z, b, a), x, loc, scale, a, b)


@eager_jit
def logsf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of `sf`."""
    return at_score(
        lambda z, a, b: log_probability(_cdf(1 - z, b, a), _cdf(z, a, b)), x, loc, scale, a, b
    )


def __dir__() -> list[str]:
    return __all__
