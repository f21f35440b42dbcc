"""The Cauchy distribution wrapped around the angles from 0 to 2π."""

from __future__ import annotations

import math

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._formulas import rounded_once
from fuselet.scipy.stats._standard import valid

__all__ = ["logpdf", "pdf"]


def _formula(x: Array, c: Array) -> Array:
    spread = (1 - c) ** 2 + 4 * c * xp.sin(x / 2) ** 2
    inside = xp.log((1 - c) * (1 + c) / (2 * math.pi * spread))
    return valid((c > 0) & (c < 1), xp.where((x < 0) | (x > 2 * math.pi), -math.inf, inside))


@eager_jit
def logpdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The logarithm of the density."""
    return rounded_once(_formula, x, c)


@eager_jit
def pdf(x: ArrayLike, c: ArrayLike) -> Array:
    """The density."""
    return rounded_once(lambda *operands: xp.exp(_formula(*operands)), x, c)


def __dir__() -> list[str]:
    return __all__
