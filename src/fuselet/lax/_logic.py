"""Elementwise comparisons, choices and operations on bits."""

from __future__ import annotations

import math

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import arithmetic, bits, elementwise
from fuselet._primitives.elementwise import convert
from fuselet._primitives.promotion import widen
from fuselet.lax._arguments import agreeing


@eager_jit
def eq(x: ArrayLike, y: ArrayLike) -> Array:
    """`x == y`."""
    return elementwise.equal(*agreeing("eq", x, y))


@eager_jit
def ne(x: ArrayLike, y: ArrayLike) -> Array:
    """`x != y`."""
    return elementwise.not_equal(*agreeing("ne", x, y))


@eager_jit
def lt(x: ArrayLike, y: ArrayLike) -> Array:
    """`x < y`."""
    return elementwise.less(*agreeing("lt", x, y))


@eager_jit
def le(x: ArrayLike, y: ArrayLike) -> Array:
    """`x <= y`."""
    return elementwise.less_equal(*agreeing("le", x, y))


@eager_jit
def gt(x: ArrayLike, y: ArrayLike) -> Array:
    """`x > y`."""
    return elementwise.greater(*agreeing("gt", x, y))


@eager_jit
def ge(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >= y`."""
    return elementwise.greater_equal(*agreeing("ge", x, y))


@eager_jit
def is_finite(x: ArrayLike) -> Array:
    """Whether a float is neither infinite nor NaN."""
    x = as_array(x)
    if x.dtype not in dtypes.FLOATS:
        raise TypeError(located(f"lax.is_finite needs floats, not {x.dtype}. Use numpy.isfinite."))
    return elementwise.less(arithmetic.absolute(widen(x)), math.inf)


def _cases(name: str, chooser: Array, *cases: ArrayLike) -> list[Array]:
    arrays = agreeing(name, *cases)
    if len({x.shape for x in arrays}) > 1 or chooser.shape not in ((), arrays[0].shape):
        shown = ", ".join(str(x.shape) for x in (chooser, *arrays))
        advice = "Use numpy.where, which broadcasts."
        raise TypeError(located(f"lax.{name} needs equal shapes, not {shown}. {advice}"))
    return arrays


@eager_jit
def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`on_true` where `pred` holds and `on_false` elsewhere. Only `pred` may be a scalar."""
    pred = as_array(pred)
    choices = _cases("select", pred, on_true, on_false)
    return elementwise.select(convert(pred, dtypes.bool_), *choices)


@eager_jit
def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """At each position, the case whose number `which` holds there."""
    which = as_array(which)
    if not cases or which.dtype in dtypes.INEXACT:
        raise TypeError(located("lax.select_n needs integers or booleans, and at least one case."))
    result, *others = _cases("select_n", which, *cases)
    for number, case in enumerate(others, 1):
        result = elementwise.select(
            elementwise.less(convert(which, dtypes.int32), number), result, case
        )
    return result


@eager_jit
def bitwise_and(x: ArrayLike, y: ArrayLike) -> Array:
    """`x & y`."""
    return bits.bit_and(*agreeing("bitwise_and", x, y))


@eager_jit
def bitwise_or(x: ArrayLike, y: ArrayLike) -> Array:
    """`x | y`."""
    return bits.bit_or(*agreeing("bitwise_or", x, y))


@eager_jit
def bitwise_xor(x: ArrayLike, y: ArrayLike) -> Array:
    """`x ^ y`."""
    return bits.bit_xor(*agreeing("bitwise_xor", x, y))


@eager_jit
def shift_left(x: ArrayLike, y: ArrayLike) -> Array:
    """`x << y`."""
    return bits.shift_left(*agreeing("shift_left", x, y))


@eager_jit
def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filling with zeros."""
    return bits.shift_right_logical(*agreeing("shift_right_logical", x, y))


@eager_jit
def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filling with the top bit."""
    return bits.shift_right_arithmetic(*agreeing("shift_right_arithmetic", x, y))


@eager_jit
def bitwise_not(x: ArrayLike) -> Array:
    """`~x`."""
    return bits.bit_not(as_array(x))


@eager_jit
def population_count(x: ArrayLike) -> Array:
    """The number of bits that are set."""
    return bits.population_count(as_array(x))


@eager_jit
def clz(x: ArrayLike) -> Array:
    """The number of zeros before the highest bit that is set."""
    x = as_array(x)
    for step in range((8 * x.dtype.itemsize - 1).bit_length()):
        x = bits.bit_or(x, bits.shift_right_logical(x, 1 << step))
    return bits.population_count(bits.bit_not(x))
