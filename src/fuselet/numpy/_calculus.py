"""Differences, slopes and integrals of a function that is known by its samples."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.axes import Axes, as_axes, as_axis
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import elementwise, movement
from fuselet._primitives.arithmetic import add, div, mul, sub
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.movement import broadcast_to
from fuselet._primitives.promotion import like, promote, widen
from fuselet.numpy import _reductions
from fuselet.numpy._arguments import at_least_axes, wide_floats
from fuselet.numpy._conversion import asarray
from fuselet.numpy._getitem import get_item
from fuselet.numpy._joining import concatenate
from fuselet.numpy._shapes import moveaxis, ravel, with_leading_axes


@eager_jit
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Differences of neighbours along an axis, taken `n` times."""
    x = at_least_axes("diff", a, 1)
    if n < 0:
        raise ValueError(located(f"the order of diff cannot be negative, as {n} is."))
    if n == 0:
        return x
    axis = as_axis(axis, x.ndim)
    edge = movement.replaced(x.shape, axis, 1)
    pieces = promote(*(piece for piece in (prepend, x, append) if piece is not None))
    joined = movement.concatenate([p if p.ndim else broadcast_to(p, edge) for p in pieces], axis)
    difference = elementwise.not_equal if joined.dtype == dtypes.bool_ else sub
    x = widen(joined)
    for size in range(x.shape[axis], 0, -1)[:n]:
        x = difference(
            movement.slice_axis(x, axis, 1, size), movement.slice_axis(x, axis, 0, size - 1)
        )
    return like(x, joined)


def _slopes(x: Array, spacing: Array, axis: int) -> Array:
    """Central differences along an axis, and one-sided ones at its ends."""
    rows = moveaxis(x, axis, -1)
    if rows.shape[-1] < 2 or spacing.shape not in ((), rows.shape[-1:]):
        need = "two samples or more, and a scalar step or one coordinate for each"
        raise ValueError(located(f"the gradient along axis {axis} of {x.type} needs {need}."))
    steps = diff(spacing) if spacing.ndim else broadcast_to(spacing, (rows.shape[-1] - 1,))
    chords = div(diff(rows), steps)
    (left, right), (before, after) = (
        (get_item(values, np.s_[..., :-1]), get_item(values, np.s_[..., 1:]))
        for values in (chords, steps)
    )
    central = div(add(mul(left, after), mul(right, before)), add(before, after))
    pieces = get_item(chords, np.s_[..., :1]), central, get_item(chords, np.s_[..., -1:])
    return moveaxis(concatenate(pieces, -1), -1, axis)


@eager_jit
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int | None = None
) -> Any:
    """The slopes of samples along each axis, given the steps or the coordinates of each."""
    one_of("gradient", "edge_order", edge_order, (None, 1))
    dtype, (x, *spacings) = wide_floats(f, *(varargs or (1,)))
    axes = as_axes(axis, x.ndim)
    if len(spacings) not in (1, len(axes)):
        raise TypeError(located(f"gradient needs one spacing or {len(axes)}, not {len(spacings)}."))
    slopes = [
        convert(_slopes(x, spacings[k % len(spacings)], a), dtype) for k, a in enumerate(axes)
    ]
    return slopes[0] if len(slopes) == 1 else slopes


@eager_jit
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    """The integral of samples at `x`, or `dx` apart, by the trapezoid rule."""
    dtype, (values, steps) = wide_floats(y, dx if x is None else x)
    values = moveaxis(values, axis, -1)
    if x is None:
        steps = moveaxis(with_leading_axes(steps, values.ndim), axis, -1)
    else:
        steps = diff(steps if steps.ndim == 1 else moveaxis(steps, axis, -1))
    heights = add(get_item(values, np.s_[..., 1:]), get_item(values, np.s_[..., :-1]))
    return convert(mul(_reductions.sum(mul(steps, heights), -1), 0.5), dtype)


@eager_jit
def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    """The differences of the flattened array, with values put behind and in front of them."""
    steps = diff(ravel(ary))
    parts = to_begin, steps, to_end
    return concatenate([ravel(asarray(x, steps.dtype)) for x in parts if x is not None])


@eager_jit
def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * math.pi
) -> Array:
    """Add multiples of `period`, to remove each jump above half of it and above `discont`."""
    given, length = promote(p, period)
    x, length = widen(given), widen(length)
    steps = diff(x, axis=axis)
    rest = steps % length
    wrapped = select((2 * rest > length) | (2 * rest == length) & (steps < 0), rest - length, rest)
    is_small = abs(steps) < (length / 2 if discont is None else discont)
    shifts = select(is_small, 0, wrapped - steps)
    return like(x + _reductions.cumulative_sum(shifts, axis=axis, include_initial=True), given)
