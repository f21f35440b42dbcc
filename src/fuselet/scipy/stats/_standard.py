"""Moving and stretching a distribution that is written once, in its standard form.

A formula takes the score `(x - loc) / scale` and then the shape parameters, in at least float32.
It never sees a score outside the support, so that no NaN from there reaches a gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fuselet import numpy as xp
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet.lax._formulas import rounded_once

Formula = Callable[..., Array]
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def at_score(
    formula: Formula, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike
) -> Array:
    def moved(x: Array, loc: Array, scale: Array, *shapes: Array) -> Array:
        return formula((x - loc) / scale, *shapes)

    return rounded_once(moved, x, loc, scale, *shapes)


def _stretched(formula: Formula, x: Array, loc: Array, scale: Array, *shapes: Array) -> Array:
    return formula((x - loc) / scale, *shapes) - xp.log(scale)


def log_density(logpdf: Formula, *operands: ArrayLike) -> Array:
    """The operands are those of `at_score`."""
    return rounded_once(lambda *wide: _stretched(logpdf, *wide), *operands)


def density(logpdf: Formula, *operands: ArrayLike) -> Array:
    return rounded_once(lambda *wide: xp.exp(_stretched(logpdf, *wide)), *operands)


def quantile(
    formula: Formula, q: ArrayLike, loc: ArrayLike, scale: ArrayLike, *shapes: ArrayLike
) -> Array:
    """The value whose score is `formula(q, *shapes)`, or NaN if `q` is no probability."""

    def moved(q: Array, loc: Array, scale: Array, *shapes: Array) -> Array:
        return valid((q >= 0) & (q <= 1), loc + scale * formula(q, *shapes))

    return rounded_once(moved, q, loc, scale, *shapes)


def log_mass(logpmf: Formula, k: ArrayLike, loc: ArrayLike, *shapes: ArrayLike) -> Array:
    return at_score(logpmf, k, loc, 1, *shapes)


def mass(logpmf: Formula, k: ArrayLike, loc: ArrayLike, *shapes: ArrayLike) -> Array:
    return density(logpmf, k, loc, 1, *shapes)


def supported(
    outside: Array, x: Array, inner: Any, formula: Formula, beyond: Any = -math.inf
) -> Array:
    """`formula(x)`, but `beyond` where `x` is outside. There the formula gets `inner` instead."""
    result: Array = xp.where(outside, beyond, formula(xp.where(outside, inner, x)))
    return result


def valid(condition: Array, value: Array) -> Array:
    result: Array = xp.where(condition, value, math.nan)
    return result


def log_probability(p: Array, complement: Array) -> Array:
    """`log(p)`. Close to 1, its complement has more digits."""
    is_likely = p > 0.5
    return supported(is_likely, p, 1, xp.log, xp.log1p(-xp.where(is_likely, complement, 0)))


def log_complement(x: Array) -> Array:
    """`log(1 - exp(x))`, accurate at both ends."""
    is_near = x > -math.log(2)
    far = xp.log1p(-xp.exp(xp.where(is_near, -1, x)))
    return supported(~is_near, x, -0.5, lambda x: xp.log(-xp.expm1(x)), far)
