"""The geometric distribution: the trials up to the first success."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.special import xlog1py
from fuselet.scipy.stats._standard import log_mass, mass, supported

__all__ = ["logpmf", "pmf"]


def _logpmf(k: Array, p: Array) -> Array:
    return supported(k <= 0, k, 1, lambda k: xlog1py(k - 1, -p) + xp.log(p))


@eager_jit
def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    return log_mass(_logpmf, k, loc, p)


@eager_jit
def pmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The probability of `k`."""
    return mass(_logpmf, k, loc, p)


def __dir__() -> list[str]:
    return __all__
