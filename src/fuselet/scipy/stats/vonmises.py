"""The von Mises distribution of angles around zero, with concentration `kappa`."""

from __future__ import annotations

import math

from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._formulas import rounded_once
from fuselet.scipy.special import i0e
from fuselet.scipy.stats._standard import valid

__all__ = ["logpdf", "pdf"]


def _formula(x: Array, kappa: Array) -> Array:
    return valid(kappa >= 0, -2 * kappa * xp.sin(x / 2) ** 2 - xp.log(2 * math.pi * i0e(kappa)))


@eager_jit
def logpdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The logarithm of the density."""
    return rounded_once(_formula, x, kappa)


@eager_jit
def pdf(x: ArrayLike, kappa: ArrayLike) -> Array:
    """The density."""
    return rounded_once(lambda *operands: xp.exp(_formula(*operands)), x, kappa)


def __dir__() -> list[str]:
    return __all__
