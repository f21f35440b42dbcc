"""The chi-squared distribution, which is a gamma distribution."""

from __future__ import annotations

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import promote_inexact
from fuselet.scipy.stats import gamma

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _as_gamma(*operands: ArrayLike) -> tuple[Array, ...]:
    x, df, loc, scale = promote_inexact(*operands)
    return x, df / 2, loc, 2 * scale


@eager_jit
def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return gamma.logpdf(*_as_gamma(x, df, loc, scale))


@eager_jit
def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return gamma.pdf(*_as_gamma(x, df, loc, scale))


@eager_jit
def cdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return gamma.cdf(*_as_gamma(x, df, loc, scale))


@eager_jit
def logcdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return gamma.logcdf(*_as_gamma(x, df, loc, scale))


@eager_jit
def sf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return gamma.sf(*_as_gamma(x, df, loc, scale))


@eager_jit
def logsf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return gamma.logsf(*_as_gamma(x, df, loc, scale))


def __dir__() -> list[str]:
    return __all__
