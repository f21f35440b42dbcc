"""The uniform distribution from `loc` to `loc + scale`."""

from __future__ import annotations

import math

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import promote_real

__all__ = ["cdf", "logpdf", "pdf"]


@eager_jit
def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    at, start, width = promote_real(x, loc, scale)
    return xp.where((at < start) | (at > start + width), -math.inf, -xp.log(width))


@eager_jit
def pdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return xp.exp(logpdf(x, loc, scale))


@eager_jit
def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of a value below `x`."""
    at, start, width = promote_real(x, loc, scale)
    return xp.clip((at - start) / width, 0, 1)


def __dir__() -> list[str]:
    return __all__
