"""Integers, coin flips and draws from a list of categories."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from ml_dtypes import finfo

from fuselet import lax
from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis
from fuselet._core.choices import Resolution
from fuselet._core.dtypes import DType
from fuselet._core.options import one_of
from fuselet._core.promotion import default_int
from fuselet._core.source import located
from fuselet._core.tracer import Tracer
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import add, ceil, clamp, minimum, mul, rem, sub
from fuselet._primitives.bits import bit_and, shift_left
from fuselet._primitives.compositions import unsigned_like
from fuselet._primitives.elementwise import convert, less, less_equal, select, stop_gradient
from fuselet._primitives.movement import move_axis, reshape, without
from fuselet._primitives.promotion import converted, widen
from fuselet.lax._arguments import as_dtype
from fuselet.random._arguments import integer_dtype, sample_shape
from fuselet.random._continuous import gumbel, uniform_pair
from fuselet.random._keys import random_bits, single_key, subkeys


def _bound(value: ArrayLike) -> Array:
    """A bound as an integer array of any dtype. A Python int may exceed the default one."""
    if isinstance(value, int) and value > dtypes.extremes(default_int())[1]:
        return converted(value, dtypes.uint64 if value >> 63 else dtypes.int64)
    bound = as_array(value)
    return bound if bound.dtype in dtypes.INTEGERS else convert(bound, default_int())


def _saturated(x: Array, least: int, most: int, dtype: DType) -> Array:
    own_least, own_most = dtypes.extremes(x.dtype)
    return convert(clamp(max(least, own_least), x, min(most, own_most)), dtype)


@eager_jit
@takes_out_sharding
def randint(
    key: ArrayLike,
    shape: Sequence[int],
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Integers spread evenly from `minval` up to `maxval`, excluded."""
    dtype = integer_dtype(dtype)
    least, most = dtypes.extremes(dtype)
    width = max(32, 8 * dtype.itemsize)  # Fewer bits would favour the small remainders.
    words = dtypes.uint64 if width == 64 else dtypes.uint32
    start, stop = _bound(minval), _bound(maxval)
    shape = sample_shape(shape, start.shape, stop.shape)
    low, high = (_saturated(bound, least, most, dtype) for bound in (start, stop))
    span = sub(convert(high, words), convert(low, words))
    if dtypes.extremes(stop.dtype)[1] > most:  # The stop may lie one past the dtype's last value.
        span = add(span, convert(less(most, stop), words))
    span = select(less(low, high), span, 1)
    # The remainder of a number of two words, whose bias is far less than that of one word.
    upper, lower = (rem(random_bits(each, shape, words), span) for each in subkeys(key, 2))
    root = rem(1 << (width // 2), span)
    offset = rem(add(mul(upper, rem(mul(root, root), span)), lower), span)
    return add(low, convert(offset, dtype))


def _uniform_is_below(key: ArrayLike, shape: Shape, p: Array) -> Array:
    """`uniform(key, shape) < p`, without making floats of the bits."""
    info, unsigned = finfo(p.dtype), unsigned_like(p.dtype)
    is_possible = less(0, p)
    count = ceil(mul(minimum(select(is_possible, stop_gradient(p), 0), 1), 2.0**info.nmant))
    last = sub(shift_left(convert(count, unsigned), info.bits - info.nmant), 1)  # It may wrap.
    return bit_and(less_equal(random_bits(single_key(key), shape, unsigned), last), is_possible)


@eager_jit
@takes_out_sharding
def bernoulli(
    key: ArrayLike,
    p: ArrayLike = 0.5,
    shape: Sequence[int] | None = None,
    mode: Literal["low", "high"] = "low",
    *,
    out_sharding: Any = None,
) -> Array:
    """Booleans that are true with probability `p`. The mode "high" resolves far smaller ones."""
    one_of("bernoulli", "mode", mode, ["low", "high"])
    p = as_array(p)
    if p.dtype not in dtypes.FLOATS:
        raise TypeError(located(f"the probability `p` must be a float, not {p.dtype}."))
    shape, p = sample_shape(shape, p.shape), widen(p)
    if mode == "low":
        return _uniform_is_below(key, shape, p)
    coarse, fine = uniform_pair(key, shape, p.dtype)
    return less(mul(fine, 2.0 ** -finfo(p.dtype).nmant), sub(p, coarse))


@eager_jit
def rademacher(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """-1 or 1, with equal probability."""
    heads = bernoulli(key, 0.5, shape, out_sharding=out_sharding)
    return sub(mul(convert(heads, as_dtype(dtype, int)), 2), 1)


def check_possible(draws: int, is_possible: Array, axis: int) -> None:
    """Refuse to draw more distinct entries than have a chance, if their values are known."""
    fewest = is_possible.sum(axis).min(initial=draws)
    if not isinstance(fewest, Tracer) and int(fewest) < draws:
        problem = f"cannot draw {draws} without replacement, since only {fewest} have a probability"
        raise ValueError(located(f"{problem} above zero. Draw fewer, or pass replace=True."))


@takes_out_sharding
def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Sequence[int] | None = None,
    replace: bool = True,
    mode: Resolution | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Positions along `axis`, drawn with the probabilities `softmax(logits)`.

    `shape` may put axes before the logits' other ones; without `replace`, draws along them differ.
    """
    drawn: Array = _categorical(key, logits, axis, shape, replace, mode)
    if not replace and drawn.size:
        logits = as_array(logits)
        draws = math.prod(drawn.shape[: drawn.ndim - logits.ndim + 1])
        check_possible(draws, widen(logits) != -math.inf, axis)
    return drawn


@eager_jit
def _categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int,
    shape: Sequence[int] | None,
    replace: bool,
    mode: Resolution | None,
) -> Array:
    logits = widen(lax.stop_gradient(as_array(logits)))
    axis = as_axis(axis, logits.ndim)
    shape = sample_shape(shape, without(logits.shape, [axis]))
    leading, classes = len(shape) - logits.ndim + 1, logits.shape[axis]
    if replace:
        axis += leading
        noise = gumbel(key, (*shape[:axis], classes, *shape[axis:]), logits.dtype, mode)
        return lax.argmax(add(noise, logits), axis, default_int())
    draws = math.prod(shape[:leading])
    if draws > classes:
        raise ValueError(located(f"cannot draw {draws} of {classes} classes without replacement."))
    scores = add(logits, gumbel(key, logits.shape, logits.dtype, mode))
    return reshape(move_axis(lax.top_k(scores, draws, axis=axis)[1], axis, 0), shape)
