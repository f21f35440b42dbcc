"""Elementwise arithmetic and rounding. Operands share one dtype, and their shapes broadcast."""

from __future__ import annotations

import operator
from enum import IntEnum

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, bits, elementwise, functions
from fuselet._primitives.complex import magnitude
from fuselet._primitives.compositions import integer_power, next_float
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.promotion import like, widen
from fuselet.lax._arguments import agreeing, as_dtype


class RoundingMethod(IntEnum):
    """Where `round` sends a value halfway between two integers."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


@eager_jit
def add(x: ArrayLike, y: ArrayLike) -> Array:
    """`x + y`."""
    return arithmetic.add(*agreeing("add", x, y))


@eager_jit
def sub(x: ArrayLike, y: ArrayLike) -> Array:
    """`x - y`."""
    return arithmetic.sub(*agreeing("sub", x, y))


@eager_jit
def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: DTypeLike | None = None) -> Array:
    """`x * y`, computed in `out_dtype` if that is given."""
    if out_dtype is not None:
        x, y = (convert(as_array(factor), as_dtype(out_dtype)) for factor in (x, y))
    return arithmetic.mul(*agreeing("mul", x, y))


@eager_jit
def div(x: ArrayLike, y: ArrayLike) -> Array:
    """`x / y`. Integers are truncated towards zero."""
    return arithmetic.div(*agreeing("div", x, y))


@eager_jit
def rem(x: ArrayLike, y: ArrayLike) -> Array:
    """The remainder of `x / y`, with the sign of `x`."""
    return arithmetic.rem(*agreeing("rem", x, y))


@eager_jit
def max(x: ArrayLike, y: ArrayLike) -> Array:
    """The greater of two values, or NaN if either is."""
    return arithmetic.maximum(*agreeing("max", x, y))


@eager_jit
def min(x: ArrayLike, y: ArrayLike) -> Array:
    """The lesser of two values, or NaN if either is."""
    return arithmetic.minimum(*agreeing("min", x, y))


@eager_jit
def neg(x: ArrayLike) -> Array:
    """`-x`."""
    return arithmetic.neg(as_array(x))


@eager_jit
def abs(x: ArrayLike) -> Array:
    """The absolute value."""
    return magnitude(as_array(x))


@eager_jit
def sign(x: ArrayLike) -> Array:
    """-1 or 1 by the sign of `x`. Zeros and NaN stay as they are."""
    return arithmetic.sign(as_array(x))


@eager_jit
def floor(x: ArrayLike) -> Array:
    """The greatest whole number that is at most `x`."""
    return arithmetic.floor(as_array(x))


@eager_jit
def ceil(x: ArrayLike) -> Array:
    """The least whole number that is at least `x`."""
    return arithmetic.ceil(as_array(x))


@eager_jit
def square(x: ArrayLike) -> Array:
    """`x * x`."""
    return functions.square(as_array(x))


@eager_jit
def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """The nearest whole number."""
    even = RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN
    return (arithmetic.round_even if even else arithmetic.round_away)(as_array(x))


@eager_jit
def reciprocal(x: ArrayLike) -> Array:
    """`1 / x`."""
    return integer_pow(x, -1)


@eager_jit
def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x ** y` for a static integer `y`, by repeated squaring."""
    return integer_power(as_array(x), operator.index(y))


@eager_jit
def pow(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ** y` for floating-point `x`. The exponent may be an integer."""
    x, y = as_array(x), as_array(y)
    if x.dtype in dtypes.INEXACT and y.dtype in dtypes.INTEGERS:
        return like(functions.power(widen(x), like(y, widen(x))), x)
    return functions.power(*agreeing("pow", x, y))


@eager_jit
def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float next to `x1` in the direction of `x2`."""
    return next_float(*agreeing("nextafter", x1, x2))


@eager_jit
def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x` kept between two bounds. At a bound itself, the gradient is zero."""
    low, x, high = agreeing("clamp", min, x, max)
    result = arithmetic.clamp(low, x, high)
    if x.dtype not in dtypes.FLOATS:
        return result
    result = elementwise.stop_gradient(result)
    result = select(bits.bit_and(less(low, x), less(x, high)), x, result)
    result = select(bits.bit_and(less(x, low), less(low, high)), low, result)
    return select(less(high, x), high, result)
