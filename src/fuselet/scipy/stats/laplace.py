"""The Laplace distribution, which falls off exponentially on both sides of `loc`."""

from __future__ import annotations

import math

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.stats._standard import at_score, density, log_density

__all__ = ["cdf", "logpdf", "pdf"]


def _logpdf(z: Array) -> Array:
    return -abs(z) - math.log(2)


def _cdf(z: Array) -> Array:
    tail = xp.exp(xp.where(z > 0, -z, z)) / 2
    return xp.where(z > 0, 1 - tail, tail)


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


def __dir__() -> list[str]:
    return __all__
