"""Comparisons, tests of floats, and operations on booleans and bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import ml_dtypes
import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.options import unsupported
from fuselet._core.promotion import inexact, kind_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import bits, elementwise, movement, reduction
from fuselet._primitives.arithmetic import absolute, add, maximum, minimum, mul, sub
from fuselet._primitives.bits import bit_and, bit_not, bit_or, bit_xor
from fuselet._primitives.complex import by_parts, magnitude, parts
from fuselet._primitives.compositions import unsigned_like
from fuselet._primitives.elementwise import bitcast, convert, select
from fuselet._primitives.promotion import converted, promote, promote_numeric, widen
from fuselet.numpy._arguments import truth
from fuselet.numpy._conversion import asarray
from fuselet.numpy._strictness import binary_function


def exactly_promoted(*values: ArrayLike) -> list[Array]:
    """As `promote`, but integers meet in a dtype that holds them all: 256 is no uint8 zero."""
    kinds = {kind_of(value)[0] for value in values}
    if len(kinds) == 1 or not kinds <= dtypes.INTEGERS - {dtypes.uint64}:
        return promote(*values)
    exact = np.result_type(*(dtypes.canonical(kind) for kind in kinds))
    return [converted(value, exact) for value in values]


@binary_function
def equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x == y`."""
    return elementwise.equal(*exactly_promoted(x, y))


@binary_function
def not_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x != y`."""
    return elementwise.not_equal(*exactly_promoted(x, y))


@binary_function
def less(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x < y`."""
    return elementwise.less(*exactly_promoted(x, y))


@binary_function
def less_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x <= y`."""
    return elementwise.less_equal(*exactly_promoted(x, y))


@binary_function
def greater(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x > y`."""
    return less(y, x)


@binary_function
def greater_equal(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x >= y`."""
    return less_equal(y, x)


def _real_operand(x: ArrayLike) -> Array:
    a = as_array(x)
    if a.dtype in dtypes.COMPLEX:
        raise ValueError(located("a complex number has no sign. Test its parts."))
    return a


def _test_parts(x: ArrayLike, test: Callable[[Array], Array], both: bool = False) -> Array:
    """Whether either part of a number passes a test, or whether `both` do."""
    results = [_test_floats(part, test, both) for part in parts(as_array(x))]
    return reduce(bit_and if both else bit_or, results)


def _test_floats(x: ArrayLike, test: Callable[[Array], Array], otherwise: bool = False) -> Array:
    a = _real_operand(x)
    if a.dtype in dtypes.FLOATS:
        return test(widen(a))  # Some 8-bit floats have no infinity to compare with.
    return movement.full(a.type.with_dtype(dtypes.bool_), otherwise)


@eager_jit
def isnan(x: ArrayLike, /) -> Array:
    """Where it is NaN."""
    return _test_parts(x, lambda a: elementwise.not_equal(a, a))


@eager_jit
def isinf(x: ArrayLike, /) -> Array:
    """Where it is infinite."""
    return _test_parts(x, lambda a: elementwise.equal(absolute(a), math.inf))


@eager_jit
def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Where it is positive infinity."""
    unsupported("isposinf", out=out)
    return _test_floats(x, lambda a: elementwise.equal(a, math.inf))


@eager_jit
def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Where it is negative infinity."""
    unsupported("isneginf", out=out)
    return _test_floats(x, lambda a: elementwise.equal(a, -math.inf))


@eager_jit
def isfinite(x: ArrayLike, /) -> Array:
    """Where it is neither infinite nor NaN."""
    return _test_parts(x, lambda a: elementwise.less(absolute(a), math.inf), both=True)


@eager_jit
def signbit(x: ArrayLike, /) -> Array:
    """Where the sign bit is set, as it is in -0.0."""
    a = widen(_real_operand(x))
    if a.dtype in dtypes.FLOATS:
        a = bitcast(a, np.dtype(f"i{a.dtype.itemsize}"))
    return elementwise.less(a, 0)


@eager_jit
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """Replace NaN and the infinities: by default with zero and the largest finite values."""
    result = a = as_array(x)
    if a.dtype in dtypes.COMPLEX:
        return by_parts(lambda part: nan_to_num(part, copy, nan, posinf, neginf), a)
    if a.dtype not in dtypes.FLOATS:
        return a
    most = float(ml_dtypes.finfo(a.dtype).max)
    for test, given, default in (
        (isnan, nan, 0),
        (isposinf, posinf, most),
        (isneginf, neginf, -most),
    ):
        result = select(test(a), converted(default if given is None else given, a.dtype), result)
    return result


@eager_jit
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    """Where `|a - b| <= atol + rtol * |b|`. An infinity is close only to itself."""
    x, y = map(widen, promote_numeric(a, b))
    if x.dtype is dtypes.key:
        return elementwise.equal(x, y)
    size = magnitude(convert(y, inexact(y.dtype)))
    if x.dtype in dtypes.INTEGERS:
        gap = bitcast(sub(maximum(x, y), minimum(x, y)), unsigned_like(x.dtype))
        gap = convert(gap, size.dtype)
    else:
        gap = magnitude(sub(x, y))
    allowed = add(converted(atol, size.dtype), mul(converted(rtol, size.dtype), size))
    near = bit_and(elementwise.less_equal(gap, allowed), isfinite(y))
    close = bit_or(near, elementwise.equal(x, y))
    return bit_or(close, bit_and(isnan(x), isnan(y))) if equal_nan else close


def _everywhere(x: Array) -> Array:
    return reduction.reduce_min(x, range(x.ndim))


@eager_jit
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    """Whether `isclose` holds everywhere."""
    return _everywhere(isclose(a, b, rtol, atol, equal_nan))


@eager_jit
def _same_elements(x: Array, y: Array, equal_nan: bool) -> Array:
    same = equal(x, y)
    return _everywhere(bit_or(same, bit_and(isnan(x), isnan(y))) if equal_nan else same)


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether two arrays have the same shape and elements."""
    x, y = asarray(a1), asarray(a2)
    return _same_elements(x, y, equal_nan) if x.shape == y.shape else as_array(False)


@eager_jit
def logical_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where neither is zero."""
    return bit_and(truth(x), truth(y))


@eager_jit
def logical_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where either is not zero."""
    return bit_or(truth(x), truth(y))


@eager_jit
def logical_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """Where exactly one is not zero."""
    return bit_xor(truth(x), truth(y))


@eager_jit
def logical_not(x: ArrayLike, /) -> Array:
    """Where it is zero."""
    return bit_not(truth(x))


@binary_function
def bitwise_and(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x & y`."""
    return bit_and(*promote(x, y))


@binary_function
def bitwise_or(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x | y`."""
    return bit_or(*promote(x, y))


@binary_function
def bitwise_xor(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x ^ y`."""
    return bit_xor(*promote(x, y))


@eager_jit
def invert(x: ArrayLike, /) -> Array:
    """`~x`."""
    return bit_not(as_array(x))


@binary_function
def left_shift(x: ArrayLike, y: ArrayLike, /) -> Array:
    """`x << y`."""
    return bits.shift_left(*promote_numeric(x, y))


@binary_function
def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >> x2`, which keeps the sign of a signed integer."""
    a, b = promote_numeric(x1, x2)
    signed = a.dtype in dtypes.SIGNED
    return (bits.shift_right_arithmetic if signed else bits.shift_right_logical)(a, b)


@eager_jit
def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of set bits in the magnitude, as uint8."""
    return convert(bits.population_count(absolute(*promote_numeric(x))), dtypes.uint8)


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether two arrays broadcast together, and then have the same elements."""
    x, y = asarray(a1), asarray(a2)
    fits = all(m == n or 1 in (m, n) for m, n in zip(x.shape[::-1], y.shape[::-1], strict=False))
    return _same_elements(x, y, False) if fits else as_array(False)
