"""Continuous distributions that are a function of a uniform number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ml_dtypes import finfo

from fuselet import lax
from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.axes import as_shape
from fuselet._core.choices import Resolution
from fuselet._core.options import one_of
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import absolute, add, clamp, div, maximum, mul, neg, sign, sub
from fuselet._primitives.bits import bit_or, shift_left, shift_right_logical
from fuselet._primitives.complex import make_complex
from fuselet._primitives.compositions import unsigned_like
from fuselet._primitives.elementwise import bitcast, convert, less, select
from fuselet._primitives.functions import erf, erf_inv, log, log1p, tan
from fuselet._primitives.promotion import converted
from fuselet.lax._arguments import as_dtype
from fuselet.random._arguments import sample_shape
from fuselet.random._keys import random_bits, single_key, split
from fuselet.random._rounding import drawing_dtype, is_complex, rounded, rounded_within


@eager_jit
@takes_out_sharding
def uniform(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats spread evenly from `minval` up to `maxval`."""
    wide = drawing_dtype(dtype)
    low, high, info = converted(minval, wide), converted(maxval, wide), finfo(wide)
    shape = sample_shape(shape, low.shape, high.shape)
    drawn = random_bits(single_key(key), shape, unsigned_like(wide))
    # Random bits under the exponent of 1 make a float from 1 up to 2.
    mantissa = shift_right_logical(drawn, info.bits - info.nmant)
    x = sub(bitcast(bit_or(mantissa, (1 - info.minexp) << info.nmant), wide), 1)
    if [float(bound) for bound in (low, high) if isinstance(bound, Literal)] != [0, 1]:
        x = maximum(low, add(mul(x, sub(high, low)), low))
    return rounded_within(x, dtype, low, high, includes_low=True)


def uniform_pair(key: ArrayLike, shape: Shape, dtype: DTypeLike) -> list[Array]:
    """Two uniform numbers per element, the second of which is to refine the first."""
    both = uniform(key, (2, *shape), dtype)
    return [lax.index_in_dim(both, half, keepdims=False) for half in (0, 1)]


def _centred(key: ArrayLike, shape: Sequence[int], dtype: DTypeLike | None) -> Array:
    """Uniform between -1 and 1, and never either."""
    wide = drawing_dtype(dtype)
    return uniform(key, shape, wide, float(finfo(wide).epsneg) - 1, 1.0)


def _positive(key: ArrayLike, shape: Sequence[int], dtype: DTypeLike | None) -> Array:
    """Uniform between 0 and 1, and never either."""
    wide = drawing_dtype(dtype)
    return uniform(key, shape, wide, Literal(float(finfo(wide).tiny), wide), 1.0)


@eager_jit
@takes_out_sharding
def normal(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Normal floats or complex numbers, with mean 0 and variance 1."""
    if is_complex(dtype):
        halves = (normal(half, shape, dtypes.real_of(as_dtype(dtype))) for half in split(key))
        return make_complex(*[div(half, math.sqrt(2)) for half in halves])
    return rounded(mul(erf_inv(_centred(key, shape, dtype)), math.sqrt(2)), dtype)


@eager_jit
@takes_out_sharding
def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard normal floats that lie strictly between two bounds."""
    wide = drawing_dtype(dtype)
    low, high = converted(lower, wide), converted(upper, wide)
    least, most = (erf(div(bound, math.sqrt(2))) for bound in (low, high))
    drawn = uniform(key, sample_shape(shape, low.shape, high.shape), wide, least, most)
    samples = mul(erf_inv(drawn), math.sqrt(2))
    samples = clamp(lax.nextafter(low, math.inf), samples, lax.nextafter(high, -math.inf))
    return rounded_within(samples, dtype, low, high, includes_low=False)


@eager_jit
def exponential(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with the density `exp(-x)`."""
    drawn = uniform(key, shape, drawing_dtype(dtype), out_sharding=out_sharding)
    return rounded(neg(log1p(neg(drawn))), dtype)


@eager_jit
@takes_out_sharding
def laplace(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with the density `exp(-|x|) / 2`."""
    drawn = _centred(key, shape, dtype)
    return rounded(mul(sign(drawn), log1p(neg(absolute(drawn)))), dtype)


@eager_jit
@takes_out_sharding
def logistic(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats whose distribution function is the sigmoid."""
    drawn = _positive(key, shape, dtype)
    return rounded(sub(log(drawn), log1p(neg(drawn))), dtype)


@eager_jit
def cauchy(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with the density `1 / (pi * (1 + x**2))`."""
    wide = drawing_dtype(dtype)
    drawn = uniform(key, shape, wide, float(finfo(wide).eps), 1.0, out_sharding=out_sharding)
    return rounded(tan(mul(sub(drawn, 0.5), math.pi)), dtype)


def _finest_exponential(key: Array, shape: Shape) -> Array:
    """`-log(1 - u)` in float32 for a uniform `u` of 64 bits, which is exact near both 0 and 1."""
    words = convert(random_bits(key, (2, *shape), dtypes.uint32), dtypes.uint64)
    high, low = (lax.index_in_dim(words, half, keepdims=False) for half in (0, 1))
    fraction = bit_or(shift_left(high, 32), low)
    small = less(high, 1 << 31)
    distance = mul(convert(select(small, fraction, neg(fraction)), dtypes.float32), 2.0**-64)
    return neg(select(small, log1p(neg(distance)), log(distance)))


@eager_jit
@takes_out_sharding
def gumbel(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    mode: Resolution | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard Gumbel floats. The modes "high" and "highest" reach further into the upper tail."""
    one_of("gumbel", "mode", "low" if mode is None else mode, Resolution)
    shape, wide = as_shape(shape), drawing_dtype(dtype)
    if mode in (None, "low"):
        waits = neg(log(_positive(key, shape, wide)))
    elif mode == "highest" and wide == dtypes.float32:
        waits = _finest_exponential(single_key(key), shape)
    else:
        (coarse, fine), info = uniform_pair(key, shape, wide), finfo(wide)
        refined = add(add(coarse, mul(fine, 2.0**-info.nmant)), float(info.tiny))
        waits = neg(log1p(neg(select(less(coarse, 0.5), refined, coarse))))
    return rounded(neg(log(waits)), dtype)
