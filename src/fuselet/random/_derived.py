"""Distributions whose draws are formulas of uniform, normal and gamma draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet import numpy as xp
from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.axes import as_shape
from fuselet._core.dtypes import DType
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.promotion import converted, promote_inexact, widen
from fuselet.random._arguments import float_dtype, integer_dtype, sample_shape
from fuselet.random._continuous import exponential, normal, uniform
from fuselet.random._discrete import rademacher
from fuselet.random._gamma import gamma, loggamma
from fuselet.random._keys import subkeys
from fuselet.random._rounding import drawing_dtype

_ONE = np.float32(1)


def _prepared(
    shape: Sequence[int] | None, dtype: DTypeLike | None, *parameters: ArrayLike
) -> tuple[tuple[Shape, DType], list[Array]]:
    """The shape and the dtype in which to draw, and the parameters in that dtype."""
    wide = drawing_dtype(dtype)
    arrays = [converted(x, wide) for x in parameters]
    return (sample_shape(shape, *[x.shape for x in arrays]), wide), arrays


def _result(x: Array, dtype: DTypeLike | None) -> Array:
    return converted(x, float_dtype(dtype))


@eager_jit
@takes_out_sharding
def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Sums of `df` squared normal draws."""
    like, (freedom,) = _prepared(shape, dtype, df)
    return _result(2 * xp.exp(loggamma(key, freedom / 2, *like)), dtype)


@eager_jit
@takes_out_sharding
def f(
    key: ArrayLike,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Ratios of two `chisquare` draws, each divided by its degrees of freedom."""
    like, (above, below) = _prepared(shape, dtype, dfnum, dfden)
    first, second = subkeys(key, 2)
    ratio = (chisquare(second, above, *like) / above) / (chisquare(first, below, *like) / below)
    return _result(ratio, dtype)


@eager_jit
@takes_out_sharding
def t(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Student's distribution with `df` degrees of freedom."""
    like, (freedom,) = _prepared(shape, dtype, df)
    (first, second), half = subkeys(key, 2), freedom / 2
    return _result(normal(first, *like) * xp.sqrt(half / gamma(second, half, *like)), dtype)


@eager_jit
@takes_out_sharding
def pareto(
    key: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats from 1 up, with a density proportional to `x**(-b - 1)`."""
    like, (power,) = _prepared(shape, dtype, b)
    return _result(xp.exp(exponential(key, *like) / power), dtype)


@eager_jit
@takes_out_sharding
def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = _ONE,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Exponentials of normal draws whose standard deviation is `sigma`."""
    like, (spread,) = _prepared(shape, dtype, sigma)
    return _result(xp.exp(normal(key, *like) * spread), dtype)


@eager_jit
@takes_out_sharding
def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Lengths of normal vectors of two elements, times `scale`."""
    like, (size,) = _prepared(shape, dtype, scale)
    return _result(size * xp.sqrt(-2 * xp.log(uniform(key, *like))), dtype)


@eager_jit
@takes_out_sharding
def maxwell(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Lengths of normal vectors of three elements."""
    vectors = normal(key, (*as_shape(shape), 3), drawing_dtype(dtype))
    return _result(xp.linalg.norm(vectors, axis=-1), dtype)


@eager_jit
def double_sided_maxwell(
    key: ArrayLike,
    loc: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Array:
    """`maxwell` draws of either sign, scaled and shifted. The parameters' axes come last."""
    (own, wide), (centre, size) = _prepared(None, dtype, loc, scale)
    (first, second), whole = subkeys(key, 2), (as_shape(shape) or own) + own
    signed = rademacher(second, whole, wide) * maxwell(first, whole, wide)
    return _result(signed * size + centre, dtype)


@eager_jit
def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
) -> Array:
    """Exponential draws to the power `1 / concentration`, times `scale`."""
    (_, wide), (size, power) = _prepared(None, dtype, scale, concentration)
    return _result(exponential(key, shape, wide) ** (1 / power) * size, dtype)


@eager_jit
@takes_out_sharding
def generalized_normal(
    key: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with a density proportional to `exp(-abs(x)**p)`."""
    like, (power,) = _prepared(shape, dtype, p)
    first, second = subkeys(key, 2)
    return _result(rademacher(second, *like) * gamma(first, 1 / power, *like) ** (1 / power), dtype)


@eager_jit
@takes_out_sharding
def ball(
    key: ArrayLike,
    d: int,
    p: ArrayLike = 2,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Vectors of `d` elements, spread evenly over the unit ball of the `p`-norm."""
    (_, wide), (power,) = _prepared(None, dtype, p)
    first, second = subkeys(key, 2)
    vectors = generalized_normal(first, power, (*as_shape(shape), d), wide)
    total = (xp.abs(vectors) ** power).sum(-1) + exponential(second, shape, wide)
    return _result(vectors / total[..., None] ** (1 / power), dtype)


@eager_jit
@takes_out_sharding
def wald(
    key: ArrayLike,
    mean: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The inverse Gaussian distribution, with a shape parameter of 1."""
    like, (centre,) = _prepared(shape, dtype, mean)
    first, second = subkeys(key, 2)
    half = centre * xp.square(normal(first, *like)) / 2
    # The roots of the quadratic are `centre` times and over this. Their usual formula cancels.
    ratio = 1 + half + xp.sqrt(half * (half + 2))
    is_smaller = uniform(second, *like) <= ratio / (ratio + 1)
    return _result(xp.where(is_smaller, centre / ratio, centre * ratio), dtype)


@eager_jit
@takes_out_sharding
def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats whose density rises evenly from `left` to `mode`, and falls evenly to `right`."""
    like, (low, peak, high) = _prepared(shape, dtype, left, mode, right)
    share, width = uniform(key, *like), high - low
    rising = low + xp.sqrt(share * width * (peak - low))
    falling = high - xp.sqrt((1 - share) * width * (high - peak))
    return _result(xp.where(share < (peak - low) / width, rising, falling), dtype)


@eager_jit
@takes_out_sharding
def geometric(
    key: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Counts of trials up to the first success, where each succeeds with probability `p`."""
    chance = widen(*promote_inexact(p))
    share = uniform(key, sample_shape(shape, chance.shape), chance.dtype)
    failures = xp.floor(xp.log(xp.where(share == 0, 1, share)) / xp.log1p(-chance))
    return converted(failures + 1, integer_dtype(dtype))
