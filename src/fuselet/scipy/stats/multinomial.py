"""The multinomial distribution: how often each class comes up in `n` trials."""

from __future__ import annotations

import math

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._formulas import rounded_once
from fuselet.scipy.special import gammaln, xlogy

__all__ = ["logpmf", "pmf"]


def _formula(x: Array, n: Array, p: Array) -> Array:
    ways = gammaln(n + 1) - gammaln(x + 1).sum(-1)
    return xp.where(x.sum(-1) == n, ways + xlogy(x, p).sum(-1), -math.inf)


@eager_jit
def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability of the counts along the last axis of `x`."""
    return rounded_once(_formula, x, n, p)


@eager_jit
def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability of the counts along the last axis of `x`."""
    return xp.exp(logpmf(x, n, p))


def __dir__() -> list[str]:
    return __all__
