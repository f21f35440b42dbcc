"""Evaluating a curve: a polynomial, or straight lines between knots."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.options import one_of
from fuselet._core.promotion import common_kind, inexact
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import arithmetic, bits, elementwise
from fuselet._primitives import sort as sorting
from fuselet._primitives.arithmetic import add, div, mul, sub
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.promotion import converted, promote_real
from fuselet.numpy._arguments import wide_floats
from fuselet.numpy._arithmetic import remainder
from fuselet.numpy._creation import zeros
from fuselet.numpy._getitem import get_item
from fuselet.numpy._joining import hstack, unstack
from fuselet.numpy._sorting import searchsorted


@eager_jit
def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    """A polynomial with its highest coefficient first, by Horner's rule, always fully unrolled."""
    dtype, (coefficients, at) = wide_floats(p, x)
    result = zeros(np.broadcast_shapes(coefficients.shape[1:], at.shape), at.dtype)
    for coefficient in unstack(coefficients):
        result = add(mul(result, at), coefficient)
    return convert(result, dtype)


def _periodic(knots: Array, values: Array, length: Array) -> tuple[Array, Array]:
    """The knots of one period in order, with a neighbour from the periods on either side."""
    knots, values = sorting.sort([remainder(knots, length), values], 0)
    return (
        hstack([sub(get_item(knots, -1), length), knots, add(get_item(knots, 0), length)]),
        hstack([get_item(values, -1), values, get_item(values, 0)]),
    )


@eager_jit
def _interpolate(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    beyond: Sequence[ArrayLike | None],
    extrapolate: tuple[bool, bool],
    period: ArrayLike | None,
) -> Array:
    at, knots = promote_real(x, xp)
    dtype = inexact(common_kind(at, fp)[0])
    at, knots, values = (converted(v, dtypes.widened(dtype)) for v in (at, knots, fp))
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        shapes = f"{knots.shape} and {values.shape}"
        raise ValueError(located(f"xp and fp must be vectors of one length, not {shapes}."))
    if period is not None:
        length = arithmetic.absolute(converted(period, at.dtype))
        at = remainder(at, length)
        knots, values = _periodic(knots, values, length)
    upper = arithmetic.clamp(1, searchsorted(knots, at, "right"), knots.size - 1)
    lower = arithmetic.maximum(sub(upper, 1), 0)
    x0, x1, f0, f1 = (Gather(0)(table, k) for table in (knots, values) for k in (lower, upper))
    outside = [less(at, get_item(knots, 0)), less(get_item(knots, -1), at)]
    flat_ends = [end for end in (0, -1) if not extrapolate[end]]
    # Where the line is not used its run is zero, so that no infinity reaches the gradient.
    unused = reduce(bits.bit_or, [outside[end] for end in flat_ends], elementwise.equal(x0, x1))
    share = div(select(unused, 0, sub(at, x0)), select(unused, 1, sub(x1, x0)))
    result = add(f0, mul(share, sub(f1, f0)))
    for end in flat_ends:
        given = beyond[end]
        level = get_item(values, end) if given is None else converted(given, values.dtype)
        result = select(outside[end], level, result)
    return convert(result, dtype)


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: ArrayLike | None = None,
) -> Array:
    """Interpolate linearly. `left` and `right` are the values outside `xp`, or "extrapolate"."""
    for name, value in (("left", left), ("right", right)):
        if isinstance(value, str):
            one_of("interp", f"a string for {name}", value, ("extrapolate",))
    beyond = [None if isinstance(value, str) else value for value in (left, right)]
    return _interpolate(x, xp, fp, beyond, (isinstance(left, str), isinstance(right, str)), period)
