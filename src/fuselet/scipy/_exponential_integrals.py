"""The exponential integrals, from a power series near zero and a continued fraction beyond."""

from __future__ import annotations

import math

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import select
from fuselet._primitives.functions import exp, log
from fuselet._primitives.movement import full
from fuselet.lax._integrals import in_float64, with_slopes

_OVERFLOW = 800.0  # From here on, the exponentials are zero or infinite.


def _near_zero(x: Array, terms: int) -> Array:
    """`expi(x)` by its power series, whose terms cancel far below zero."""
    series = full(x.type, 0)
    for k in range(terms, 0, -1):
        series = (series + 1 / (k * math.factorial(k))) * x
    return series + np.euler_gamma + log(abs(x))


def _far_below(x: Array) -> Array:
    """`exp1(x)` above 2. The fraction keeps its two parts, so it needs only one division."""
    top, bottom = x + 91, full(x.type, 1)
    for k in range(45, 0, -1):
        top, bottom = (x + (2 * k - 1)) * top - k * k * bottom, top
    return exp(-x) * bottom / top


def _far_above(x: Array) -> Array:
    """`expi(x)` above 40, by its asymptotic series."""
    step, series = 1 / x, full(x.type, 1)
    for k in range(36, 0, -1):
        series = 1 + series * (k * step)
    return exp(x - log(x)) * series


def _expi(x: Array) -> Array:
    size = select(abs(x) > _OVERFLOW, _OVERFLOW, abs(x))
    return select(x < -2, -_far_below(size), select(x > 40, _far_above(size), _near_zero(x, 105)))


def _exp1(x: Array) -> Array:
    far = _far_below(select(x > _OVERFLOW, _OVERFLOW, x))
    return select(x < 0, math.nan, select(x > 2, far, -_near_zero(-x, 24)))


@eager_jit
def expi(x: ArrayLike) -> Array:
    """The principal value of the integral of `exp(t) / t` up to `x`."""
    return in_float64(with_slopes(_expi, lambda x: exp(x) / x), x)


@eager_jit
def exp1(x: ArrayLike) -> Array:
    """The integral of `exp(-t) / t` from `x` on."""
    return in_float64(with_slopes(_exp1, lambda x: -exp(-x) / x), x)
