"""The binomial distribution whose probability has a beta distribution."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.special import betaln
from fuselet.scipy.stats._standard import log_mass, mass, supported, valid

__all__ = ["logpmf", "pmf"]


def _logpmf(k: Array, n: Array, a: Array, b: Array) -> Array:
    def inside(k: Array) -> Array:
        ways = -xp.log1p(n) - betaln(n - k + 1, k + 1)
        return ways + betaln(k + a, n - k + b) - betaln(a, b)

    outside = (k < 0) | (k > n) | (k % 1 != 0)
    return valid((n >= 0) & (a > 0) & (b > 0), supported(outside, k, 0, inside))


@eager_jit
def logpmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    return log_mass(_logpmf, k, loc, n, a, b)


@eager_jit
def pmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return mass(_logpmf, k, loc, n, a, b)


def __dir__() -> list[str]:
    return __all__
