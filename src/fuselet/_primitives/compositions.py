"""Helper functions that both `numpy` and `lax` build on. They add no primitive of their own.

The caller has already promoted the dtypes and normalised the axes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._primitives import arithmetic
from fuselet._primitives.arithmetic import add, div, mul, sign, sub
from fuselet._primitives.bits import bit_and, bit_or
from fuselet._primitives.complex import imag, magnitude, make_complex, real
from fuselet._primitives.elementwise import (
    bitcast,
    broadcast_shapes,
    equal,
    less,
    select,
    stop_gradient,
)
from fuselet._primitives.functions import exp, exp2, log1p
from fuselet._primitives.movement import full, reshape, without
from fuselet._primitives.promotion import like, widen


def unsigned_like(dtype: DType) -> DType:
    """The unsigned integer that takes as many bytes."""
    return np.dtype(f"u{dtype.itemsize}")


def common_shape(*shapes: Shape) -> Shape:
    """The shape to which others broadcast. For shapes alone, JAX's error is a ValueError."""
    try:
        return broadcast_shapes("broadcast_shapes", *shapes)
    except TypeError as error:
        raise ValueError(*error.args) from None


def kept(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape that a reduction has with `keepdims`."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def with_unit_axes(x: Array, axes: Sequence[int]) -> Array:
    """`x` with axes of size 1 at these positions of the result."""
    sizes = iter(x.shape)
    return reshape(x, [1 if axis in axes else next(sizes) for axis in range(x.ndim + len(axes))])


def without_unit_axes(x: Array, axes: Sequence[int]) -> Array:
    """The inverse of `with_unit_axes`."""
    for axis in axes:
        if x.shape[axis] != 1:
            raise ValueError(
                located(f"cannot squeeze axis {axis} of {x.type}: its size must be 1.")
            )
    return reshape(x, without(x.shape, axes))


def integer_power(base: Array, exponent: int) -> Array:
    """`base ** exponent` by repeated squaring, rounded once."""
    if exponent < 0 and base.dtype not in dtypes.INEXACT:
        advice = "Convert the base to a float."
        raise TypeError(located(f"integers cannot be raised to the power {exponent}. {advice}"))
    if exponent == 0:
        return full(base.type, 1)
    factor = base if exponent in (1, 2) else widen(base)
    if exponent < 0:  # Invert first, so that it overflows only if the result does.
        factor = div(1, factor)
    result = factor
    for digit in f"{abs(exponent):b}"[1:]:
        result = mul(result, result)
        result = mul(result, factor) if digit == "1" else result
    return like(result, base)


def next_float(x: Array, goal: Array) -> Array:
    """The float next to `x` in the direction of `goal`. Narrow floats step their bits by 1."""
    x, goal = stop_gradient(x), stop_gradient(goal)
    if x.dtype not in dtypes.NARROW_FLOATS:
        return arithmetic.nextafter(x, goal)
    code, outwards = bitcast(x, unsigned_like(x.dtype)), equal(less(x, goal), less(0, x))
    stepped = bitcast(select(outwards, add(code, 1), sub(code, 1)), x.dtype)
    stepped = select(equal(stepped, stepped), stepped, mul(x, 0))  # A `fnuz` format has no -0.
    least = mul(sign(goal), float(ml_dtypes.finfo(x.dtype).smallest_subnormal))
    differ = bit_or(less(x, goal), less(goal, x))
    return select(differ, select(equal(x, 0), least, stepped), select(equal(x, x), goal, x))


def ordered(a: Array, b: Array) -> tuple[Array, Array]:
    """The lesser and the greater. Unlike `minimum` and `maximum`, this puts no kink at a tie."""
    ascending = less(a, b)
    return select(ascending, a, b), select(ascending, b, a)


def log_of_sum(a: Array, b: Array, in_base_2: bool = False) -> Array:
    """`log(exp(a) + exp(b))`, in a form that is smooth at a tie and has no NaN gradient."""
    low, high = ordered(widen(a), widen(b))
    same_infinity = bit_and(equal(low, high), equal(magnitude(high), math.inf))
    excess = log1p((exp2 if in_base_2 else exp)(select(same_infinity, 0, sub(low, high))))
    total = add(high, div(excess, math.log(2)) if in_base_2 else excess)
    if total.dtype in dtypes.COMPLEX:  # The principal value has the phase nearest to zero.
        phase, turn = imag(total), math.tau / (math.log(2) if in_base_2 else 1)
        turns = arithmetic.round_even(div(phase, turn))
        total = make_complex(real(total), sub(phase, mul(turns, turn)))
    return like(total, a)
