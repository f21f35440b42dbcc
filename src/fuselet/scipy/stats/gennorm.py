"""The generalised normal distribution, whose density falls as `exp(-abs(x) ** beta)`."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._formulas import rounded_once
from fuselet.scipy.special import gammaincc, gammaln

__all__ = ["cdf", "logpdf", "pdf"]


def _formula(x: Array, beta: Array) -> Array:
    return xp.log(beta / 2) - gammaln(1 / beta) - abs(x) ** beta


@eager_jit
def logpdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The logarithm of the density."""
    return rounded_once(_formula, x, beta)


@eager_jit
def pdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The density."""
    return rounded_once(lambda *operands: xp.exp(_formula(*operands)), x, beta)


def _cdf(x: Array, beta: Array) -> Array:
    tail = gammaincc(1 / beta, abs(x) ** beta) / 2
    return xp.where(x > 0, 1 - tail, tail)


@eager_jit
def cdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The probability of a value up to `x`."""
    return rounded_once(_cdf, x, beta)


def __dir__() -> list[str]:
    return __all__
