"""Elementwise arithmetic. Operands are promoted and broadcast, and narrow floats round once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from fuselet._api.arguments import float0_zeros, is_float0
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.options import unsupported
from fuselet._core.promotion import common_kind, default_float, kind_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import arithmetic, bits, elementwise, functions, movement
from fuselet._primitives.arithmetic import div, mul, neg, rem, sub
from fuselet._primitives.complex import by_parts, magnitude
from fuselet._primitives.compositions import integer_power
from fuselet._primitives.elementwise import convert, equal, less, not_equal, select, stop_gradient
from fuselet._primitives.promotion import (
    like,
    promote,
    promote_inexact,
    promote_numeric,
    promote_real,
    widen,
)
from fuselet.numpy._logic import exactly_promoted, isfinite, signbit
from fuselet.numpy._strictness import binary_function


def _with_float0(operation: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    """Arithmetic on the gradient of an integer, which its own operators define."""
    if is_float0(x):
        return operation(float0_zeros(x.shape), y)
    return float0_zeros(y.shape) if operation is operator.mul else x


@binary_function
def add(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x + y`. On booleans it is `or`."""
    if is_float0(x) or is_float0(y):
        return _with_float0(operator.add, x, y)
    a, b = promote(x, y)
    return bits.bit_or(a, b) if a.dtype == dtypes.bool_ else arithmetic.add(a, b)


@binary_function
def subtract(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x - y`."""
    if is_float0(x) or is_float0(y):
        return _with_float0(operator.sub, x, y)
    return sub(*promote(x, y))


@binary_function
def multiply(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x * y`. On booleans it is `and`."""
    if is_float0(x) or is_float0(y):
        return _with_float0(operator.mul, x, y)
    a, b = promote(x, y)
    return bits.bit_and(a, b) if a.dtype == dtypes.bool_ else mul(a, b)


@binary_function
def true_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 / x2`, which is a float even for integers."""
    if is_float0(x1):
        return _with_float0(operator.truediv, x1, x2)
    return div(*promote_inexact(x1, x2))


@eager_jit
def negative(x: ArrayLike, /) -> Array:
    """`-x`."""
    return neg(as_array(x))


def positive(x: ArrayLike, /) -> Array:
    """`+x`."""
    return as_array(x)


@eager_jit
def reciprocal(x: ArrayLike, /) -> Array:
    """`1 / x`."""
    return div(1, *promote_inexact(x))


@eager_jit
def square(x: ArrayLike, /) -> Array:
    """`x * x`."""
    return functions.square(*promote_numeric(x))


@eager_jit
def absolute(x: ArrayLike, /) -> Array:
    """The magnitude."""
    a = as_array(x)
    return a if a.dtype.kind in "bu" else magnitude(a)


@eager_jit
def fabs(x: ArrayLike, /) -> Array:
    """The magnitude, as a float."""
    return arithmetic.absolute(*promote_inexact(x))


@eager_jit
def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1."""
    return arithmetic.sign(as_array(x))


@eager_jit
def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    a, b = promote_inexact(x1, x2)
    return select(not_equal(signbit(a), signbit(b)), neg(a), a)


@binary_function
def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    a, b = promote_real(x1, x2)
    return select(equal(a, 0), b, arithmetic.maximum(arithmetic.sign(a), 0))


def _overshoots(truncated: Array, divisor: Array) -> Array:
    """Where the remainder of a truncating division says that flooring gives one less."""
    return bits.bit_and(not_equal(truncated, 0), not_equal(less(truncated, 0), less(divisor, 0)))


@binary_function
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 // x2`, rounded down as in Python."""
    a, b = promote_numeric(x1, x2)
    if a.dtype in dtypes.UNSIGNED:
        return div(a, b)
    if a.dtype in dtypes.SIGNED:
        opposed = not_equal(arithmetic.sign(a), arithmetic.sign(b))
        return sub(div(a, b), like(bits.bit_and(opposed, not_equal(rem(a, b), 0)), a))
    top, bottom = (widen(stop_gradient(x)) for x in (a, b))
    left, ratio = rem(top, bottom), div(top, bottom)
    whole = arithmetic.round_away(
        sub(div(sub(top, left), bottom), like(_overshoots(left, bottom), top))
    )
    return like(select(equal(bottom, 0), ratio, copysign(whole, ratio)), a)


@binary_function
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 % x2`, with the sign of `x2` as in Python."""
    a, b = promote_numeric(x1, x2)
    left = fmod(a, b)
    if a.dtype in dtypes.UNSIGNED:
        return left
    if a.dtype in dtypes.FLOATS:  # Adding 0.0 clears the sign of a zero, and keeps its gradient.
        left = select(less(b, 0), neg(arithmetic.add(neg(left), 0)), arithmetic.add(left, 0))
    return select(_overshoots(left, b), arithmetic.add(left, b), left)


@binary_function
def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder with the sign of `x1`, as in C. An integer modulo zero is zero."""
    a, b = promote_numeric(x1, x2)
    is_safe = a.dtype in dtypes.FLOATS or (isinstance(b, Literal) and bool(b))
    return rem(a, b if is_safe else select(equal(b, 0), 1, b))


@binary_function
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`x1 // x2` and `x1 % x2`."""
    return floor_divide(x1, x2), remainder(x1, x2)


@eager_jit
def _static_power(x: ArrayLike, exponent: int) -> Array:
    return integer_power(promote_numeric(x)[0], exponent)


@eager_jit
def _traced_power(x1: ArrayLike, x2: ArrayLike) -> Array:
    base, exponent = promote_numeric(x1, x2)
    if base.dtype in dtypes.INEXACT:
        return functions.power(base, exponent)
    result, factor = movement.full(base.type, 1), base
    for bit in range(8 * base.dtype.itemsize):
        is_set = equal(bits.bit_and(bits.shift_right_logical(exponent, bit), 1), 1)
        result, factor = select(is_set, mul(result, factor), result), mul(factor, factor)
    return select(bits.bit_and(less(exponent, 0), not_equal(absolute(base), 1)), 0, result)


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`. A static integer exponent becomes a few multiplications."""
    if isinstance(x2, int | np.integer):
        return _static_power(x1, int(x2))
    if type(x2) is float and x2 == 2 and kind_of(x1)[0] in dtypes.INEXACT:
        return square(x1)
    return _traced_power(x1, x2)


@eager_jit
def float_power(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x ** y`, as a float."""
    return functions.power(*promote_inexact(x, y))


@binary_function
def maximum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The greater of each pair, or NaN if either is."""
    return arithmetic.maximum(*promote(x, y))


@binary_function
def minimum(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The lesser of each pair, or NaN if either is."""
    return arithmetic.minimum(*promote(x, y))


@eager_jit
def fmax(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greater of each pair, ignoring NaN."""
    a, b = promote(x1, x2)
    return select(bits.bit_or(less(b, a), not_equal(b, b)), a, b)


@eager_jit
def fmin(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The lesser of each pair, ignoring NaN."""
    a, b = promote(x1, x2)
    return select(bits.bit_or(less(a, b), not_equal(b, b)), a, b)


@eager_jit
def clip(
    arr: ArrayLike | None = None, /, min: ArrayLike | None = None, max: ArrayLike | None = None
) -> Array:
    """Limit values to a range. Either bound may be None, or lie beyond a narrow integer dtype."""
    given = [x for x in (arr, min, max) if x is not None]
    result, *bounds = exactly_promoted(as_array(arr), *given[1:])
    if result.dtype in dtypes.COMPLEX:
        raise ValueError(located("complex numbers cannot be clipped. Clip their parts."))
    if min is not None:
        result = arithmetic.maximum(bounds[0], result)
    if max is not None:
        result = arithmetic.minimum(bounds[-1], result)
    return convert(result, *common_kind(*given))


def _rounded(rounding: elementwise.Elementwise, x: ArrayLike) -> Array:
    a = as_array(x)
    return rounding(a) if a.dtype in dtypes.INEXACT else a


@eager_jit
def floor(x: ArrayLike, /) -> Array:
    """Round down. Integers stay as they are."""
    return _rounded(arithmetic.floor, x)


@eager_jit
def ceil(x: ArrayLike, /) -> Array:
    """Round up. Integers stay as they are."""
    return _rounded(arithmetic.ceil, x)


@eager_jit
def trunc(x: ArrayLike) -> Array:
    """Round towards zero. Integers stay as they are."""
    a = as_array(x)
    return select(less(a, 0), ceil(a), floor(a))


@eager_jit
def rint(x: ArrayLike, /) -> Array:
    """Round to the nearest whole float, and halves to even."""
    a = as_array(x)
    return round(a) if a.dtype in dtypes.INEXACT else convert(a, default_float())


def _round_integers(x: Array, unit: int) -> Array:
    if unit > dtypes.extremes(x.dtype)[1]:
        return movement.zeros(x.type)
    units, left = divmod(x, Literal(unit, x.dtype, True))
    up = less(sub(unit // 2, bits.bit_and(units, 1)), left)
    return mul(arithmetic.add(units, like(up, x)), unit)


@eager_jit
def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to a number of decimal places, and halves to even."""
    unsupported("round", out=out)
    x = as_array(a)
    if x.dtype in dtypes.COMPLEX:
        return by_parts(lambda part: round(part, decimals), x)
    if x.dtype not in dtypes.FLOATS:
        return x if decimals >= 0 else _round_integers(x, 10**-decimals)
    if decimals == 0:
        return arithmetic.round_even(x)
    wide = widen(stop_gradient(x))
    if abs(decimals) > math.log10(ml_dtypes.finfo(wide.dtype).max):  # The scale would be infinite.
        return like(wide if decimals > 0 else select(isfinite(wide), mul(wide, 0), wide), x)
    scale = 10.0 ** abs(decimals)
    there, back = (mul, div) if decimals > 0 else (div, mul)
    rounded = back(arithmetic.round_even(there(wide, scale)), scale)
    return like(select(less(arithmetic.absolute(rounded), math.inf), rounded, wide), x)


@eager_jit
def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional and the whole part, both with the sign of `x`."""
    unsupported("modf", out=out)
    (a,) = promote_inexact(x)
    whole = trunc(a)
    return select(equal(arithmetic.absolute(a), math.inf), 0, sub(a, whole)), whole
