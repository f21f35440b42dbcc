"""The Poisson distribution: by counting arrivals at small rates, and by rejection at large ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet import lax
from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import absolute, add, div, floor, mul, neg, sub
from fuselet._primitives.bits import bit_and, bit_not, bit_or
from fuselet._primitives.elementwise import convert, equal, less, less_equal, select, stop_gradient
from fuselet._primitives.functions import lgamma, log, sqrt, square
from fuselet._primitives.movement import broadcast_to, full
from fuselet._primitives.promotion import converted
from fuselet._primitives.reduction import reduce_max
from fuselet.random._arguments import integer_dtype, sample_shape
from fuselet.random._continuous import uniform
from fuselet.random._keys import single_key, subkeys

_State = tuple[Array, ...]
_LARGE = 10  # The least rate for which Hoermann's constants hold.
_FLOAT32_LIMIT = 1e5  # Beyond this rate, the terms of a log-probability cancel in float32.


def _any(flags: Array) -> Array:
    return reduce_max(flags, range(flags.ndim))


def _by_counting(key: Array, rate: Array) -> Array:
    """Knuth's method: how many uniform factors take a product below `exp(-rate)`."""

    def multiply(state: _State) -> _State:
        key, count, log_product = state
        key, subkey = subkeys(key, 2)
        count = add(count, convert(less(neg(rate), log_product), count.dtype))
        return key, count, add(log_product, log(uniform(subkey, rate.shape, rate.dtype)))

    start = key, full(rate.type, -1), full(rate.type, 0)
    end: _State = lax.while_loop(lambda state: _any(less(neg(rate), state[2])), multiply, start)
    return end[1]


def _log_probability(count: Array, rate: Array) -> Array:
    def formula(count: Array, rate: Array) -> Array:
        return sub(add(neg(rate), mul(count, log(rate))), lgamma(add(count, 1)))

    exact = formula(convert(count, dtypes.float64), convert(rate, dtypes.float64))
    return select(
        less_equal(rate, _FLOAT32_LIMIT), formula(count, rate), convert(exact, rate.dtype)
    )


def _by_rejection(key: Array, rate: Array) -> Array:
    """Hoermann's transformed rejection with squeeze (1993), in the letters of that paper."""
    b = add(0.931, mul(2.53, sqrt(rate)))
    a = add(-0.059, mul(0.02483, b))
    inverse_alpha = add(1.1239, div(1.1328, sub(b, 3.4)))
    squeeze = sub(0.9277, div(3.6224, sub(b, 2)))

    def propose(state: _State) -> _State:
        key, counts, waiting = state
        key, *pair = subkeys(key, 3)
        u, v = (uniform(subkey, rate.shape, rate.dtype) for subkey in pair)
        u = sub(u, 0.5)
        margin = sub(0.5, absolute(u))
        count = floor(add(add(mul(add(div(mul(2, a), margin), b), u), rate), 0.43))
        height = log(div(mul(v, inverse_alpha), add(div(a, square(margin)), b)))
        surely = bit_and(less_equal(0.07, margin), less_equal(v, squeeze))
        never = bit_or(less(count, 0), bit_and(less(margin, 0.013), less(margin, v)))
        accepted = bit_or(
            surely, bit_and(bit_not(never), less_equal(height, _log_probability(count, rate)))
        )
        return key, select(accepted, count, counts), bit_and(waiting, bit_not(accepted))

    start = key, full(rate.type, -1), full(rate.type.with_dtype(dtypes.bool_), True)
    end: _State = lax.while_loop(lambda state: _any(state[2]), propose, start)
    return end[1]


@eager_jit
@takes_out_sharding
def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Counts of events that happen at the rate `lam`. A negative or NaN rate gives -1."""
    key, rate = single_key(key), stop_gradient(converted(lam, dtypes.float32))
    rate = broadcast_to(rate, sample_shape(shape, rate.shape))
    large = less_equal(_LARGE, rate)
    # Every element goes both ways. The stand-in rate is JAX's, since it affects the rounds drawn.
    counts = select(
        large,
        _by_rejection(key, select(large, rate, 1e5)),
        _by_counting(key, select(large, 0, rate)),
    )
    return convert(select(equal(rate, 0), 0, counts), integer_dtype(dtype))
