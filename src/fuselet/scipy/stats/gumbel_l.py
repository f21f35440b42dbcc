"""The Gumbel distribution of minima: the mirror image of `gumbel_r` about `loc`."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.stats import gumbel_r
from fuselet.scipy.stats._standard import quantile

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


@eager_jit
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return gumbel_r.logpdf(loc, x, scale)


@eager_jit
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return gumbel_r.pdf(loc, x, scale)


@eager_jit
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return gumbel_r.sf(loc, x, scale)


@eager_jit
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return gumbel_r.logsf(loc, x, scale)


@eager_jit
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return gumbel_r.cdf(loc, x, scale)


@eager_jit
def logsf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    return gumbel_r.logcdf(loc, x, scale)


@eager_jit
def ppf(p: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return quantile(lambda p: xp.log(-xp.log1p(-p)), p, loc, scale)


def __dir__() -> list[str]:
    return __all__
