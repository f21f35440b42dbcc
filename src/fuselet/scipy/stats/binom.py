"""The binomial distribution: the successes in `n` trials of probability `p`."""

from __future__ import annotations

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.special import gammaln, xlog1py, xlogy
from fuselet.scipy.stats._standard import log_mass, mass, supported

__all__ = ["logpmf", "pmf"]


def _logpmf(k: Array, n: Array, p: Array) -> Array:
    def inside(k: Array) -> Array:
        ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
        return ways + xlogy(k, p) + xlog1py(n - k, -p)

    return supported((k < 0) | (k > n), k, 0, inside)


@eager_jit
def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    return log_mass(_logpmf, k, loc, n, p)


@eager_jit
def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return mass(_logpmf, k, loc, n, p)


def __dir__() -> list[str]:
    return __all__
