"""The greatest few elements of each row, with as little sorting as will do.

Of equal elements, the earlier one counts as the greater.
"""

from __future__ import annotations

import math
import operator

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis
from fuselet._core.integers import ceiling, power_of_two
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import sort as ordering
from fuselet._primitives.arithmetic import add, mul
from fuselet._primitives.bits import bit_and
from fuselet._primitives.elementwise import equal, not_equal, select, stop_gradient
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import (
    concatenate,
    full,
    iota,
    move_axis,
    pad,
    replaced,
    reshape,
    slice_axis,
)
from fuselet._primitives.reduction import reduce_max, reduce_min

_MOST_PICKED = 8  # Up to this many, picking one by one is cheaper than sorting the row.
# Sorting rows of this length, or this many elements in all, takes as long as a sieve's launches.
_LONGEST_SORTED, _MOST_SORTED = 4096, 1 << 20
_LEAST_RATIO = 16  # Of a row's length to k. From here on, a sieve sorts much less than the row.


def _picked(x: Array, count: int, axis: int) -> Array:
    """The positions of the greatest elements, from reductions that fuse into one kernel."""
    keys, places = ordering.sort_key(x), iota(dtypes.int32, x.shape, axis)
    left, thin, found = full(x.type.with_dtype(dtypes.bool_), True), replaced(x.shape, axis, 1), []
    for _ in range(count):
        best = reshape(reduce_max(select(left, keys, 0), [axis]), thin)
        candidates = select(bit_and(left, equal(keys, best)), places, x.shape[axis])
        found.append(reshape(reduce_min(candidates, [axis]), thin))
        left = bit_and(left, not_equal(places, found[-1]))
    return concatenate(found, axis)


def _sieved(x: Array, count: int) -> Array:
    """The positions of the greatest elements of long rows, from two short sorts.

    A row is cut into runs. Its greatest `count` elements all lie in the `count` runs with the
    greatest maxima, since each of those has an element that beats all of any other run.
    """
    *batch, length = x.shape
    last, width = len(batch), power_of_two(math.isqrt(length // count))
    runs = ceiling(length, width)
    filling = [(0, 0, 0)] * last + [(0, runs * width - length, 0)]
    keys = reshape(pad(ordering.sort_key(x), 0, filling), (*batch, runs, width))
    by_maximum = ordering.argsort([reduce_max(keys, [last + 1])], last, descending=True)
    # With the runs in their own order, a stable sort puts the earlier of equal elements first.
    (best,) = ordering.sort([slice_axis(by_maximum, last, 0, count)], last)
    starts = mul(reshape(best, (*batch, count, 1)), width)
    flat = (*batch, count * width)
    places = reshape(add(starts, iota(dtypes.int32, (width,))), flat)
    candidates = reshape(Gather(last)(keys, best), flat)
    order = ordering.argsort([candidates], last, descending=True)
    return ordering.take_along(places, slice_axis(order, last, 0, count), last)


@eager_jit
def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` greatest elements along an axis, in descending order, and their positions."""
    x, k = as_array(operand), operator.index(k)
    axis = as_axis(axis, x.ndim)
    length, last = x.shape[axis], x.ndim - 1
    if not 0 <= k <= length:
        raise ValueError(located(f"cannot take the top {k} along axis {axis} of {x.type}."))
    if 0 < k <= _MOST_PICKED:
        positions = _picked(stop_gradient(x), k, axis)
    elif 0 < _LEAST_RATIO * k <= length and (length > _LONGEST_SORTED or x.size > _MOST_SORTED):
        positions = move_axis(_sieved(move_axis(stop_gradient(x), axis, last), k), last, axis)
    else:
        positions = slice_axis(ordering.argsort([x], axis, descending=True), axis, 0, k)
    return ordering.take_along(x, positions, axis), positions


@eager_jit
def approx_max_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """`top_k`, which is exact and so meets any `recall_target`."""
    return top_k(operand, k, axis=reduction_dimension)


@eager_jit
def approx_min_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """The `k` least elements along an axis, in ascending order, and their positions."""
    x = as_array(operand)
    mirror = operator.neg if x.dtype in dtypes.FLOATS else operator.invert
    values, positions = top_k(mirror(x), k, axis=reduction_dimension)
    return mirror(values), positions
