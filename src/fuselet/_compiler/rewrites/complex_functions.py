"""The elementwise functions of complex numbers, as formulas in their real and imaginary parts.

Each formula takes a `Pair` for each operand. The inverse functions are Kahan's, which follow the
sign of a zero across a branch cut, as NumPy does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuselet._core.array import Array, Literal
from fuselet._core.types import Type
from fuselet._primitives import arithmetic, elementwise
from fuselet._primitives import functions as real
from fuselet._primitives.arithmetic import absolute, add, div, mul, neg, sub
from fuselet._primitives.bits import bit_and, bit_not, bit_or
from fuselet._primitives.complex import Magnitude, make_complex, parts
from fuselet._primitives.elementwise import Elementwise, equal, less, select

Pair = tuple[Any, ...]  # The real part and the imaginary part. One may be a Python number.


class Hypot(Elementwise):
    function, cost = np.hypot, 20


class Copysign(Elementwise):
    function = np.copysign


class Phasor(Elementwise):
    """`exp(1j * angle)`. The sine and the cosine share the reduction of their angle."""

    cost = 45

    def type(self, *operands: Type) -> Type:
        return make_complex.type(*operands)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        return make_complex.numpy(np.cos(*operands), np.sin(*operands))


hypot, copysign = Hypot(), Copysign()


def cos_and_sin(angle: Array) -> Pair:
    return parts(Phasor()(angle))


def _chosen(condition: Array, yes: Pair, no: Pair) -> Pair:
    return select(condition, yes[0], no[0]), select(condition, yes[1], no[1])


def _negated(z: Pair) -> Pair:
    return neg(z[0]), neg(z[1])


def _scaled(z: Pair, factor: float) -> Pair:
    return mul(z[0], factor), mul(z[1], factor)


def _times_i(z: Pair) -> Pair:
    return neg(z[1]), z[0]


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """`-1j * function(1j * z)`, which leads from `sinh` to `sin` and from `asin` to `asinh`."""
    return lambda z: _negated(_times_i(function(_times_i(z))))


def _zero_wins(large: Array, small: Array) -> Array:
    """A product that is zero if `small` is, even when `large` has overflowed."""
    return select(equal(small, 0), small, mul(large, small))


def product(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d) = z, w
    return sub(mul(a, c), mul(b, d)), add(mul(a, d), mul(b, c))


def _quotient(z: Pair, w: Pair) -> Pair:
    """Smith's division, which never squares the divisor."""
    is_steep = less(absolute(w[0]), absolute(w[1]))
    (a, b), (c, d) = (
        _chosen(is_steep, (z[1], neg(z[0])), z),
        _chosen(is_steep, (w[1], neg(w[0])), w),
    )
    slope = select(equal(c, 0), d, div(d, c))
    length = add(c, mul(d, slope))
    return div(add(a, mul(b, slope)), length), div(sub(b, mul(a, slope)), length)


def _reciprocal(z: Pair) -> Pair:
    return _quotient((Literal(1, z[0].dtype), Literal(0, z[0].dtype)), z)


def _sign(z: Pair) -> Pair:
    length = hypot(*z)
    return _chosen(equal(length, 0), z, (div(z[0], length), div(z[1], length)))


def _equal(z: Pair, w: Pair) -> Array:
    return bit_and(equal(z[0], w[0]), equal(z[1], w[1]))


def _is_nan(z: Pair) -> Array:
    return bit_not(_equal(z, z))


def _ordered(last: Elementwise) -> Callable[[Pair, Pair], Array]:
    """A comparison by real parts, in which `last` compares the imaginary parts of a tie."""
    return lambda z, w: bit_and(
        select(equal(z[0], w[0]), last(z[1], w[1]), less(z[0], w[0])),
        bit_not(bit_or(_is_nan(z), _is_nan(w))),
    )


_at_most = _ordered(elementwise.less_equal)


def _exp(z: Pair) -> Pair:
    length, (cos, sin) = real.exp(z[0]), cos_and_sin(z[1])
    return mul(length, cos), _zero_wins(length, sin)


def _expm1(z: Pair) -> Pair:
    (x, y), cos = z, cos_and_sin(z[1])[0]
    return sub(mul(real.expm1(x), cos), mul(real.square(real.sin(mul(y, 0.5))), 2)), _exp(z)[1]


def _log_given(z: Pair, excess: Array) -> Pair:
    """The logarithm. Near the unit circle it uses `excess`, which is `abs(z) ** 2 - 1`."""
    is_near = less(absolute(excess), 0.5)
    near, far = mul(real.log1p(excess), 0.5), real.log(hypot(*z))
    return select(is_near, near, far), real.atan2(z[1], z[0])


def _log(z: Pair) -> Pair:
    sizes = absolute(z[0]), absolute(z[1])
    long, short = arithmetic.maximum(*sizes), arithmetic.minimum(*sizes)
    return _log_given(z, add(mul(sub(long, 1), add(long, 1)), real.square(short)))


def _log1p(z: Pair) -> Pair:
    x, y = z
    return _log_given((add(x, 1), y), add(mul(x, add(x, 2)), real.square(y)))


def _sqrt(z: Pair) -> Pair:
    x, y = z
    long = real.sqrt(add(mul(absolute(x), 0.5), mul(hypot(x, y), 0.5)))
    is_extreme = bit_or(equal(long, 0), equal(absolute(y), math.inf))
    short = select(is_extreme, long, div(absolute(y), mul(long, 2)))
    a, b = _chosen(less(x, 0), (short, long), (long, short))
    return a, copysign(b, y)


def _power(z: Pair, w: Pair) -> Pair:
    vanishes = bit_and(_equal(z, (0, 0)), less(0, w[0]))
    return _chosen(_equal(w, (0, 0)), (1, 0), _chosen(vanishes, (0, 0), _exp(product(w, _log(z)))))


def _logistic(z: Pair) -> Pair:
    is_left = less(z[0], 0)
    small = _exp(_chosen(is_left, z, _negated(z)))
    return _quotient(_chosen(is_left, small, (1, 0)), (add(small[0], 1), small[1]))


def _sinh(z: Pair) -> Pair:
    cos, sin = cos_and_sin(z[1])
    return mul(real.sinh(z[0]), cos), _zero_wins(real.cosh(z[0]), sin)


def _cosh(z: Pair) -> Pair:
    cos, sin = cos_and_sin(z[1])
    return mul(real.cosh(z[0]), cos), _zero_wins(real.sinh(z[0]), sin)


def _tanh(z: Pair) -> Pair:
    """It is written with `exp(-2 * abs(x))`, which cannot overflow."""
    exponent, (cos, sin) = mul(absolute(z[0]), -2), cos_and_sin(z[1])
    small, rest = real.exp(exponent), neg(real.expm1(exponent))
    wave = mul(mul(small, 4), cos)
    below = add(real.square(rest), mul(wave, cos))
    return copysign(div(mul(rest, add(small, 1)), below), z[0]), div(mul(wave, sin), below)


def _roots(z: Pair) -> Pair:
    """The parts of `sqrt(1 - z)` and of `sqrt(1 + z)`."""
    return *_sqrt((sub(1, z[0]), neg(z[1]))), *_sqrt((add(1, z[0]), z[1]))


def _asin(z: Pair) -> Pair:
    a, b, c, d = _roots(z)
    return real.atan2(z[0], sub(mul(a, c), mul(b, d))), real.asinh(sub(mul(a, d), mul(b, c)))


def _acos(z: Pair) -> Pair:
    a, b, c, d = _roots(z)
    return mul(real.atan2(a, c), 2), real.asinh(sub(mul(b, c), mul(a, d)))


def _acosh(z: Pair) -> Pair:
    angle, growth = _acos(z)
    return absolute(growth), copysign(angle, z[1])


def _atanh(z: Pair) -> Pair:
    (a, b), (c, d) = _log1p(z), _log1p(_negated(z))
    return _scaled((sub(a, c), sub(b, d)), 0.5)


def _atan2(z: Pair, w: Pair) -> Pair:
    length = _sqrt(tuple(map(add, product(z, z), product(w, w))))
    return _negated(_times_i(_log(_quotient(tuple(map(add, w, _times_i(z))), length))))


FORMULAS: dict[type[Elementwise], Callable[..., Any]] = {  # Each gives a pair, or a real array.
    arithmetic.Mul: product,
    arithmetic.Div: _quotient,
    arithmetic.Sign: _sign,
    arithmetic.Max: lambda z, w: _chosen(bit_or(_at_most(w, z), _is_nan(z)), z, w),
    arithmetic.Min: lambda z, w: _chosen(bit_or(_at_most(z, w), _is_nan(z)), z, w),
    elementwise.Equal: _equal,
    elementwise.NotEqual: lambda z, w: bit_not(_equal(z, w)),
    elementwise.Less: _ordered(less),
    elementwise.LessEqual: _at_most,
    Magnitude: lambda z: hypot(*z),
    real.Exp: _exp,
    real.Exp2: lambda z: _exp(_scaled(z, math.log(2))),
    real.Expm1: _expm1,
    real.Log: _log,
    real.Log2: lambda z: _scaled(_log(z), 1 / math.log(2)),
    real.Log10: lambda z: _scaled(_log(z), 1 / math.log(10)),
    real.Log1p: _log1p,
    real.Sqrt: _sqrt,
    real.Rsqrt: lambda z: _reciprocal(_sqrt(z)),
    real.Pow: _power,
    real.Logistic: _logistic,
    real.Sinh: _sinh,
    real.Cosh: _cosh,
    real.Tanh: _tanh,
    real.Sin: _turned(_sinh),
    real.Cos: lambda z: _cosh(_times_i(z)),
    real.Tan: _turned(_tanh),
    real.Asin: _asin,
    real.Acos: _acos,
    real.Atan: _turned(_atanh),
    real.Asinh: _turned(_asin),
    real.Acosh: _acosh,
    real.Atanh: _atanh,
    real.Atan2: _atan2,
}
