"""Student's t distribution, with `df` degrees of freedom."""

from __future__ import annotations

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.scipy.special import betaln
from fuselet.scipy.stats._standard import density, log_density

__all__ = ["logpdf", "pdf"]


def _logpdf(z: Array, df: Array) -> Array:
    return -(df + 1) / 2 * xp.log1p(z * z / df) - (xp.log(df) / 2 + betaln(df / 2, 0.5))


@eager_jit
def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    return log_density(_logpdf, x, loc, scale, df)


@eager_jit
def pdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The density."""
    return density(_logpdf, x, loc, scale, df)


def __dir__() -> list[str]:
    return __all__
