"""The gamma distribution, and those that are ratios of its samples.

Samples come from Marsaglia and Tsang's rejection method, each with a key of its own. Their gradient
is implicit: a sample moves with the shape parameter so as to stay at the same quantile.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuselet import lax
from fuselet._api.constraints import takes_out_sharding
from fuselet._api.custom import custom_jvp
from fuselet._api.eager_jit import eager_jit
from fuselet._api.vmap import vmap
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import add, div, mul, neg, sub
from fuselet._primitives.bits import bit_and
from fuselet._primitives.elementwise import convert, equal, greater_equal, less, less_equal, select
from fuselet._primitives.functions import digamma, exp, log, log1p, logistic, power, sqrt, square
from fuselet._primitives.movement import broadcast_to, full, reshape
from fuselet._primitives.promotion import converted, like
from fuselet._primitives.reduction import reduce_max
from fuselet.lax._softmax import softmax
from fuselet.random._arguments import float_dtype, sample_shape
from fuselet.random._continuous import normal, uniform
from fuselet.random._keys import single_key, split, subkeys
from fuselet.random._rounding import drawing_dtype

_State = tuple[Array, ...]


def _accepted_cube(key: Array, centre: Array) -> Array:
    """The cube `v` such that `centre * v` is gamma distributed, with a shape of `centre + 1/3`."""
    dtype, spread = centre.dtype, div(1 / 3, sqrt(centre))

    def root(x: Array) -> Array:
        return add(1, mul(x, spread))

    def draw(state: _State) -> _State:
        key, subkey = subkeys(state[0], 2)
        return key, normal(subkey, (), dtype)

    def propose(state: _State) -> _State:
        key, normal_key, uniform_key = subkeys(state[0], 3)
        _, x = lax.while_loop(
            lambda state: less_equal(root(state[1]), 0), draw, draw((normal_key,))
        )
        return key, square(x), mul(square(root(x)), root(x)), uniform(uniform_key, (), dtype)

    def rejected(state: _State) -> Array:
        _, squared, cube, u = state
        bound = add(mul(squared, 0.5), mul(centre, add(sub(1, cube), log(cube))))
        return bit_and(
            greater_equal(u, sub(1, mul(0.0331, square(squared)))), greater_equal(log(u), bound)
        )

    accepted: _State = lax.while_loop(rejected, propose, propose((key,)))
    return accepted[2]


def _sample(key: Array, a: Array) -> tuple[Array, Array]:
    """One sample and its logarithm. A shape below 1 is raised by 1, and the sample scaled back."""
    key, scale_key = subkeys(key, 2)
    small = less(a, 1)
    centre = sub(select(small, add(a, 1), a), 1 / 3)
    cube, u = _accepted_cube(key, centre), uniform(scale_key, (), a.dtype)
    scale = select(small, power(sub(1, u), div(1, a)), 1)
    log_scale = select(bit_and(small, less(0, u)), mul(log1p(neg(u)), div(1, a)), 0)
    return mul(mul(centre, cube), scale), add(add(log(centre), log(cube)), log_scale)


def _log_slope(a: Array, log_x: Array) -> Array:
    """The derivative of `log(x)` by `a`, with the quantile of `x` held fixed.

    The quantile is `x**a * exp(-x) / Gamma(a + 1) * S`, where `S = 1 + x / (a + 1) + ...`. Its
    derivative cancels in the upper tail, which float64 has the digits to spare for.
    """
    a, log_x = convert(a, dtypes.float64), convert(log_x, dtypes.float64)
    x, one, zero = exp(log_x), full(a.type, 1), full(a.type, 0)

    def unfinished(state: _State) -> Array:
        _, term, _, total, _ = state
        return reduce_max(less(mul(total, 1e-17), term), range(a.ndim))

    def next_term(state: _State) -> _State:
        divisor, term, harmonic, total, slope = state
        divisor = add(divisor, 1)
        term, harmonic = mul(term, div(x, divisor)), add(harmonic, div(1, divisor))
        return divisor, term, harmonic, add(total, term), sub(slope, mul(term, harmonic))

    start: _State = a, one, zero, one, zero
    *_, total, slope = lax.while_loop(unfinished, next_term, start)
    return div(sub(mul(total, sub(digamma(add(a, 1)), log_x)), slope), a)


@custom_jvp
def _samples(key: Array, a: Array) -> tuple[Array, Array]:
    x, log_x = vmap(_sample)(split(key, a.size), reshape(a, (a.size,)))
    return reshape(x, a.shape), reshape(log_x, a.shape)


@_samples.defjvp
def _samples_jvp(primals: _State, tangents: _State) -> tuple[_State, _State]:
    x, log_x = _samples(*primals)
    slope = like(_log_slope(primals[1], log_x), x)
    slopes = select(equal(x, 0), 0, mul(slope, x)), slope
    return (x, log_x), tuple(mul(tangents[1], each) for each in slopes)


def _drawn(
    key: ArrayLike, a: ArrayLike, shape: Sequence[int] | None, dtype: DTypeLike | None
) -> _State:
    """Samples and their logarithms. They are not yet rounded to a narrow `dtype`."""
    a = converted(a, drawing_dtype(dtype))
    drawn: _State = _samples(single_key(key), broadcast_to(a, sample_shape(shape, a.shape)))
    return drawn


@eager_jit
@takes_out_sharding
def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with a density proportional to `x**(a - 1) * exp(-x)`, differentiable in `a`."""
    return convert(_drawn(key, a, shape, dtype)[0], float_dtype(dtype))


@eager_jit
@takes_out_sharding
def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The logarithm of `gamma`, finite even where a small `a` makes that underflow."""
    return convert(_drawn(key, a, shape, dtype)[1], float_dtype(dtype))


@eager_jit
@takes_out_sharding
def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Floats with a density proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""
    shape = sample_shape(shape, as_array(a).shape, as_array(b).shape)
    first, second = subkeys(key, 2)
    log_odds = sub(_drawn(first, a, shape, dtype)[1], _drawn(second, b, shape, dtype)[1])
    return convert(logistic(log_odds), float_dtype(dtype))


@eager_jit
@takes_out_sharding
def dirichlet(
    key: ArrayLike,
    alpha: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Vectors that sum to 1, with the concentrations `alpha` along the last axis."""
    alpha = as_array(alpha)
    if not alpha.ndim:
        raise ValueError(located("dirichlet needs a vector of concentrations, not a scalar."))
    shape = (*sample_shape(shape, alpha.shape[:-1]), alpha.shape[-1])
    return convert(softmax(_drawn(key, alpha, shape, dtype)[1]), float_dtype(dtype))
