"""The normal distribution of vectors, with a mean and a covariance matrix."""

from __future__ import annotations

import math

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import promote_inexact
from fuselet.scipy.linalg import solve_triangular
from fuselet.scipy.stats import norm

__all__ = ["logpdf", "pdf"]


@eager_jit
def logpdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: None = None) -> Array:
    """The logarithm of the density. A scalar `cov` is the variance of each element."""
    if allow_singular is not None:
        raise NotImplementedError(located("logpdf does not support `allow_singular`."))
    at, centre, spread = promote_inexact(x, mean, cov)
    if not (centre.ndim and spread.ndim):
        each = norm.logpdf(at, centre, xp.sqrt(spread))
        return each.sum(-1) if centre.ndim else each
    size = centre.shape[-1]
    if spread.shape[-2:] != (size, size):
        raise ValueError(located(f"a mean of {centre.type} cannot have the cov {spread.type}."))
    gaps = (at - centre)[..., None]
    lower = lax.linalg.cholesky(xp.expand_dims(spread, range(gaps.ndim - spread.ndim)))
    scores = solve_triangular(
        lower, xp.expand_dims(gaps, range(lower.ndim - gaps.ndim)), lower=True
    )
    volume = xp.log(xp.diagonal(lower, 0, -2, -1)).sum(-1) + size * math.log(2 * math.pi) / 2
    return -xp.square(scores).sum((-2, -1)) / 2 - volume


@eager_jit
def pdf(x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
    """The density."""
    return xp.exp(logpdf(x, mean, cov))


def __dir__() -> list[str]:
    return __all__
