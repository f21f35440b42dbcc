"""The normal distribution, with mean `loc` and standard deviation `scale`."""

from __future__ import annotations

import math

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet._primitives.arithmetic import absolute, add, div, mul, neg, sub
from fuselet._primitives.functions import exp, log
from fuselet.lax._formulas import rounded_once
from fuselet.scipy.special import log_ndtr, ndtr, ndtri

__all__ = ["cdf", "logcdf", "logpdf", "pdf", "ppf", "sf"]


def _score(x: Array, loc: Array, scale: Array) -> Array:
    return div(sub(x, loc), scale)


def _logpdf(x: Array, loc: Array, scale: Array) -> Array:
    score = _score(x, loc, scale)  # Squaring the scale itself would overflow or underflow.
    return sub(mul(mul(score, -0.5), score), add(log(absolute(scale)), math.log(2 * math.pi) / 2))


@eager_jit
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return rounded_once(_logpdf, x, loc, scale)


@eager_jit
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return rounded_once(lambda *operands: exp(_logpdf(*operands)), x, loc, scale)


@eager_jit
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value below `x`."""
    return rounded_once(lambda *operands: ndtr(_score(*operands)), x, loc, scale)


@eager_jit
def logcdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`, accurate in both tails."""
    return rounded_once(lambda *operands: log_ndtr(_score(*operands)), x, loc, scale)


@eager_jit
def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value above `x`."""
    return rounded_once(lambda *operands: ndtr(neg(_score(*operands))), x, loc, scale)


@eager_jit
def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return rounded_once(lambda q, loc, scale: add(mul(ndtri(q), scale), loc), q, loc, scale)


def __dir__() -> list[str]:
    return __all__
