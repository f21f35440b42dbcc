"""Counts of successes. Small means add up waiting times, and large ones use Hörmann's BTRS."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.promotion import converted, promote_inexact, widen
from fuselet.random._arguments import float_dtype, sample_shape
from fuselet.random._continuous import uniform
from fuselet.random._keys import single_key, split, subkeys


def _by_waiting(key: Array, trials: Array, chance: Array) -> Array:
    def wait(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, count, used = state
        own, key = subkeys(key, 2)
        gap = xp.ceil(xp.log(uniform(own, chance.shape, chance.dtype)) / xp.log1p(-chance))
        return key, xp.where(used <= trials, count + 1, count), used + xp.abs(gap)

    zeros = xp.zeros_like(chance)
    count: Array = lax.while_loop(lambda x: xp.any(x[2] <= trials), wait, (key, zeros, zeros))[1]
    return count - 1


def _stirling_error(k: Array) -> Array:
    """What Stirling's formula leaves of `log(k!)`."""
    n = k + 1
    exact = lax.lgamma(n) - (n - 0.5) * xp.log(n) + n - math.log(2 * math.pi) / 2
    return xp.where(k < 4, exact, (1 / 12 - (1 / 360 - 1 / (1260 * n * n)) / (n * n)) / n)


def _by_rejection(key: Array, n: Array, chance: Array) -> Array:
    spread, odds = xp.sqrt(n * chance * (1 - chance)), chance / (1 - chance)
    b, mode = 1.15 + 2.53 * spread, xp.floor((n + 1) * chance)
    a = -0.0873 + 0.0248 * b + 0.01 * chance

    def log_ratio(k: Array) -> Array:
        """The probability of `k` successes, relative to that of the mode."""
        errors = [_stirling_error(x) + _stirling_error(n - x) for x in (mode, k)]
        head = (mode + 0.5) * xp.log((mode + 1) / (odds * (n - mode + 1)))
        middle = (n + 1) * xp.log1p((k - mode) / (n - k + 1))
        return (
            head + middle + (k + 0.5) * xp.log(odds * (n - k + 1) / (k + 1)) + errors[0] - errors[1]
        )

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, *own = subkeys(state[0], 3)
        u, v = (uniform(each, chance.shape, chance.dtype) for each in own)
        margin = 0.5 - xp.abs(u - 0.5)
        k = xp.floor((2 * a / margin + b) * (u - 0.5) + (n * chance + 0.5))
        is_sure = (margin >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = xp.log(v * (2.83 + 5.1 / b) * spread / (a / (margin * margin) + b))
        is_kept = is_sure | ((k >= 0) & (k <= n) & (height <= log_ratio(k)))
        return key, xp.where(is_kept, k, state[1])

    count: Array = lax.while_loop(lambda x: xp.any(x[1] < 0), propose, (key, xp.full_like(n, -1)))[
        1
    ]
    return count


@eager_jit
def binomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Counts of successes in `n` trials of probability `p`, as floats. Bad parameters give NaN."""
    chance = widen(*promote_inexact(p))
    trials, key = xp.floor(converted(n, chance.dtype)), single_key(key)
    shape = sample_shape(shape, trials.shape, chance.shape)
    trials, chance = (lax.stop_gradient(xp.broadcast_to(x, shape)) for x in (trials, chance))
    rarer = xp.minimum(chance, 1 - chance)
    is_valid = (rarer >= 0) & (trials >= 0)
    is_usual = is_valid & (trials < math.inf)
    is_large = is_usual & (trials * rarer > 10)
    # Every element goes both ways. The stand-ins are JAX's, since they affect the rounds drawn.
    many = _by_rejection(key, xp.where(is_large, trials, 1e4), xp.where(is_large, rarer, 0.5))
    few = _by_waiting(
        key, xp.where(is_usual & ~is_large, trials, 0), xp.where(is_valid, rarer, 0.01)
    )
    count = xp.where(is_large, many, few)
    count = xp.where(is_usual, xp.where(chance < 0.5, count, trials - count), math.inf)
    return converted(xp.where(is_valid, count, math.nan), float_dtype(dtype))


@eager_jit
def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    unroll: int | bool = 1,
) -> Array:
    """How many of `n` trials have each outcome, whose probabilities lie along the last axis."""
    trials, chances = map(widen, promote_inexact(n, p))
    shape = sample_shape(shape, chances.shape, (*trials.shape, 1))
    chances = xp.moveaxis(xp.broadcast_to(chances, shape), -1, 0)
    later = lax.cumsum(chances, 0, reverse=True)

    def draw(left: Array, outcome: Any) -> tuple[Array, Array]:
        count = binomial(outcome[0], left, outcome[1], dtype=left.dtype)
        return left - count, count

    outcomes = split(key, shape[-1]), xp.clip(chances / xp.where(later == 0, 1, later), 0, 1)
    counts = lax.scan(draw, xp.broadcast_to(trials, shape[:-1]), outcomes, unroll=unroll)[1]
    return xp.moveaxis(counts, 0, -1).astype(dtype)
