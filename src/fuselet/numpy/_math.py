"""Exponentials, logarithms and trigonometry. Integers become floats; narrow floats round once."""

from __future__ import annotations

import math

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.typing import ArrayLike
from fuselet._primitives import bits, functions, movement
from fuselet._primitives.arithmetic import absolute, add, div, mul
from fuselet._primitives.complex import magnitude
from fuselet._primitives.compositions import log_of_sum, next_float, ordered
from fuselet._primitives.elementwise import equal, less, select
from fuselet._primitives.promotion import like, promote_inexact, widen
from fuselet.numpy._strictness import binary_function


@binary_function
def arctan2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The angle of the point with ordinate `x1` and abscissa `x2`."""
    a, b = promote_inexact(x1, x2)
    return like(functions.atan2(widen(a), widen(b)), a)


@eager_jit
def sqrt(x: ArrayLike, /) -> Array:
    """The square root."""
    return functions.sqrt(*promote_inexact(x))


@eager_jit
def cbrt(x: ArrayLike, /) -> Array:
    """The cube root."""
    return functions.cbrt(*promote_inexact(x))


@eager_jit
def exp(x: ArrayLike, /) -> Array:
    """`e ** x`."""
    return functions.exp(*promote_inexact(x))


@eager_jit
def exp2(x: ArrayLike, /) -> Array:
    """`2 ** x`."""
    return functions.exp2(*promote_inexact(x))


@eager_jit
def expm1(x: ArrayLike, /) -> Array:
    """`exp(x) - 1`, exact near zero."""
    return functions.expm1(*promote_inexact(x))


@eager_jit
def log(x: ArrayLike, /) -> Array:
    """The natural logarithm."""
    return functions.log(*promote_inexact(x))


@eager_jit
def log1p(x: ArrayLike, /) -> Array:
    """`log(1 + x)`, exact near zero."""
    return functions.log1p(*promote_inexact(x))


@eager_jit
def log2(x: ArrayLike, /) -> Array:
    """The logarithm to base 2, exact at its powers."""
    return functions.log2(*promote_inexact(x))


@eager_jit
def log10(x: ArrayLike, /) -> Array:
    """The logarithm to base 10."""
    return functions.log10(*promote_inexact(x))


@eager_jit
def sin(x: ArrayLike, /) -> Array:
    """The sine."""
    return functions.sin(*promote_inexact(x))


@eager_jit
def cos(x: ArrayLike, /) -> Array:
    """The cosine."""
    return functions.cos(*promote_inexact(x))


@eager_jit
def tan(x: ArrayLike, /) -> Array:
    """The tangent."""
    return functions.tan(*promote_inexact(x))


@eager_jit
def arcsin(x: ArrayLike, /) -> Array:
    """The inverse sine."""
    return functions.asin(*promote_inexact(x))


@eager_jit
def arccos(x: ArrayLike, /) -> Array:
    """The inverse cosine."""
    return functions.acos(*promote_inexact(x))


@eager_jit
def arctan(x: ArrayLike, /) -> Array:
    """The inverse tangent."""
    return functions.atan(*promote_inexact(x))


@eager_jit
def sinh(x: ArrayLike, /) -> Array:
    """The hyperbolic sine."""
    return functions.sinh(*promote_inexact(x))


@eager_jit
def cosh(x: ArrayLike, /) -> Array:
    """The hyperbolic cosine."""
    return functions.cosh(*promote_inexact(x))


@eager_jit
def tanh(x: ArrayLike, /) -> Array:
    """The hyperbolic tangent."""
    return functions.tanh(*promote_inexact(x))


@eager_jit
def arcsinh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic sine."""
    return functions.asinh(*promote_inexact(x))


@eager_jit
def arccosh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic cosine."""
    return functions.acosh(*promote_inexact(x))


@eager_jit
def arctanh(x: ArrayLike, /) -> Array:
    """The inverse hyperbolic tangent."""
    return functions.atanh(*promote_inexact(x))


def _scaled(x: ArrayLike, factor: float) -> Array:
    (a,) = promote_inexact(x)
    return like(mul(widen(a), factor), a)


@eager_jit
def deg2rad(x: ArrayLike, /) -> Array:
    """Degrees as radians."""
    return _scaled(x, math.pi / 180)


@eager_jit
def rad2deg(x: ArrayLike, /) -> Array:
    """Radians as degrees."""
    return _scaled(x, 180 / math.pi)


@binary_function
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    a, b = promote_inexact(x1, x2)
    return log_of_sum(a, b)


@binary_function
def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    a, b = promote_inexact(x1, x2)
    return log_of_sum(a, b, in_base_2=True)


@binary_function
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow, and with a gradient of zero at the origin."""
    a, b = promote_inexact(x1, x2)
    low, high = ordered(absolute(widen(a)), absolute(widen(b)))
    infinite = bits.bit_or(equal(low, math.inf), equal(high, math.inf))
    origin = bits.bit_and(equal(low, 0), equal(high, 0))
    special = bits.bit_or(infinite, origin)
    low, high = select(special, 0, low), select(special, 1, high)
    length = mul(high, functions.sqrt(add(1, functions.square(div(low, high)))))
    return like(select(infinite, math.inf, select(origin, 0, length)), a)


# The Taylor series of sin(t) / t in t**2, highest power first: exact to float64 for |t| < 1.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(9))]


@eager_jit
def sinc(x: ArrayLike, /) -> Array:
    """`sin(pi * x) / (pi * x)`. Near zero it is a series, whose derivatives do not cancel."""
    (a,) = promote_inexact(x)
    turn = mul(widen(a), math.pi)
    near = less(magnitude(turn), 1)
    squared, far = functions.square(select(near, turn, 0)), select(near, 1, turn)
    series = movement.full(squared.type, _SINC_SERIES[0])
    for coefficient in _SINC_SERIES[1:]:
        series = add(mul(series, squared), coefficient)
    return like(select(near, series, div(functions.sin(far), far)), a)


@binary_function
def nextafter(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The next float after `x` in the direction of `y`."""
    return next_float(*promote_inexact(x, y))
