"""The uniform distribution from `loc` to `loc + scale`."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._formulas import rounded_once
from fuselet.scipy.stats._standard import at_score, quantile, supported

__all__ = ["cdf", "logpdf", "pdf", "ppf"]


def _log_density(x: Array, loc: Array, scale: Array) -> Array:
    outside = (x < loc) | (x > loc + scale)  # A rounded score could put an end outside.
    return supported(outside, scale, 1, lambda width: -xp.log(width))


@eager_jit
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return rounded_once(_log_density, x, loc, scale)


@eager_jit
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return xp.exp(logpdf(x, loc, scale))


@eager_jit
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value up to `x`."""
    return at_score(lambda z: xp.clip(z, 0, 1), x, loc, scale)


@eager_jit
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return quantile(lambda q: q, q, loc, scale)


def __dir__() -> list[str]:
    return __all__
