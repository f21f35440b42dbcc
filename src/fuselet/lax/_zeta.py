"""Hurwitz's zeta function by the Euler-Maclaurin formula, and `polygamma`, which is a multiple."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._api.custom import custom_jvp
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet._primitives.elementwise import select, stop_gradient
from fuselet._primitives.functions import digamma, exp, lgamma
from fuselet.lax._arguments import agreeing
from fuselet.lax._formulas import rounded_once

BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510


def _scaled_sum(s: Array, q: Array, unit: Array) -> Array:
    """The sum of `((q + k) / unit) ** -s` for a positive `q`: a few terms, and then a series."""
    count = 10 if s.dtype == dtypes.float64 else 4
    end = q + count
    series = 0 * end
    for order in range(len(BERNOULLI) if count > 4 else 4, 0, -1):
        series = BERNOULLI[order - 1] / math.factorial(2 * order) + series * (
            (s + 2 * order - 1) / end * ((s + 2 * order) / end)
        )
    total = (end / unit) ** -s * (end / (s - 1) + 0.5 + series * s / end)
    for k in reversed(range(count)):
        total = total + ((q + k) / unit) ** -s
    return total


def _scaled_zeta(s: Array, q: Array, unit: Array) -> Array:
    """`zeta(s, q) * unit ** s`. Negative terms are the difference of two sums of positive ones."""
    is_negative, is_whole = q <= 0, q % 1 == 0
    low = select(is_negative & ~is_whole, q, -0.5)
    fraction = low % 1
    total = _scaled_sum(s, select(is_negative, fraction, q), unit)
    before = _scaled_sum(s, 1 - fraction, unit) - _scaled_sum(s, 1 - low, unit)
    total = total + select(is_negative, select(s % 2 == 1, -before, before), 0)
    total = select(is_negative & (s % 1 != 0), math.nan, total)
    total = select((s == 1) | is_negative & is_whole, math.inf, total)
    return select(s < 1, math.nan, select((q == math.inf) & (s > 1), 0, total))


@eager_jit
def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """The sum of `(q + k) ** -x` over all `k` from 0 on."""
    return rounded_once(lambda s, q: _scaled_zeta(s, q, 1 + 0 * s), *agreeing("zeta", x, q))


@custom_jvp
def _polygamma(m: Array, x: Array) -> Array:
    s = select(m == 0, 1, m) + 1
    # The factorial goes inside the powers, since either alone would overflow at a high order.
    size = _scaled_zeta(s, x, exp(lgamma(s) / s))
    value = select(m == 0, digamma(x), select(m % 2 == 0, -size, size))
    return select((m < 0) | (m % 1 != 0), math.nan, value)


@_polygamma.defjvp
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    m, x = primals
    return _polygamma(m, x), tangents[1] * _polygamma(m + 1, x)


@eager_jit
def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `digamma` of order `m`, which is a whole float."""
    return rounded_once(lambda m, x: _polygamma(stop_gradient(m), x), *agreeing("polygamma", m, x))
