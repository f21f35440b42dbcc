"""Arrays as sets."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.choices import Membership
from fuselet._core.options import one_of
from fuselet._core.promotion import default_int
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import bits, elementwise, movement
from fuselet._primitives import sort as sorting
from fuselet._primitives.arithmetic import sub
from fuselet._primitives.cumulative import cumulative
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.movement import reshape
from fuselet._primitives.promotion import converted, like, promote
from fuselet.numpy import _reductions
from fuselet.numpy._arguments import with_axis
from fuselet.numpy._creation import full, zeros
from fuselet.numpy._getitem import get_item
from fuselet.numpy._joining import append, unstack
from fuselet.numpy._logic import exactly_promoted, isnan
from fuselet.numpy._positions import gather_axis
from fuselet.numpy._selecting import first_positions, result_size, take
from fuselet.numpy._shapes import expand_dims, moveaxis, ravel
from fuselet.numpy._sorting import searchsorted, sort
from fuselet.numpy._statistics import bincount

_COMPARISONS = 64  # Up to this many, comparing with each takes about as long as bisecting.


@eager_jit
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: Membership = "auto",
) -> Array:
    """Where an element is among `test_elements`."""
    one_of("isin", "method", method, Membership)
    x, members = exactly_promoted(element, ravel(test_elements))
    if method == "compare_all" or members.size <= (_COMPARISONS if method == "auto" else 0):
        found = _reductions.any(elementwise.equal(expand_dims(x, -1), members), -1)
    else:
        members = sort(members)
        found = elementwise.equal(take(members, searchsorted(members, x), mode="clip"), x)
    return bits.bit_not(found) if invert else found


@eager_jit
def _runs(x: Array, equal_nan: bool) -> tuple[Array, Array]:
    """The order that sorts the slices along the first axis, and where a new value starts in it."""
    rows = reshape(x, (len(x), math.prod(x.shape[1:])))
    order = sorting.argsort(unstack(rows, axis=1) or [zeros(len(x))], 0)
    ordered = gather_axis(rows, order, 0)
    later, earlier = get_item(ordered, np.s_[1:]), get_item(ordered, np.s_[:-1])
    same = elementwise.equal(later, earlier)
    if equal_nan:
        same = bits.bit_or(same, bits.bit_and(isnan(later), isnan(earlier)))
    starts = movement.pad(bits.bit_not(_reductions.all(same, 1)), True, [(min(len(x), 1), 0, 0)])
    return convert(order, default_int()), starts


@eager_jit
def _distinct(
    x: Array, order: Array, starts: Array, size: int, fill_value: ArrayLike | None
) -> tuple[Array, Array, Array, Array]:
    """The distinct slices, where each first occurs, which one each slice is, and their counts."""
    positions, found = first_positions(starts, size)
    first = gather_axis(order, positions, 0)
    values = gather_axis(x, first, 0)
    if fill_value is not None:
        values = select(
            expand_dims(found, range(1, x.ndim)), values, converted(fill_value, x.dtype)
        )
    ranks = sub(cumulative("sum", like(starts, order), 0), 1)
    inverse = Scatter(0, "set", unique=True)(ranks, ranks, order)
    return values, first, inverse, bincount(ranks, length=size)


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """The distinct elements or slices, in order. Under `jit` it needs a static `size`."""
    x, along = with_axis(ar, axis)
    x = moveaxis(x, along, 0)
    if size and fill_value is None and not len(x):
        raise ValueError(located("unique of an empty array needs a fill_value to reach `size`."))
    order, starts = _runs(x, equal_nan)
    count = result_size("unique", starts, size)
    values, first, inverse, counts = _distinct(x, order, starts, count, fill_value)
    inverse = reshape(inverse, as_array(ar).shape) if axis is None else inverse
    asked = (first, return_index), (inverse, return_inverse), (counts, return_counts)
    extras = [extra for extra, wanted in asked if wanted]
    values = moveaxis(values, 0, along)
    return (values, *extras) if extras else values


def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The distinct elements of two arrays together, in order."""
    union: Array = unique(append(ar1, ar2), size=size, fill_value=fill_value)
    return union


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueAllResult:
    """All the results of `unique`. Here and in the other `unique_` functions, NaNs are distinct."""
    found = unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value)
    return UniqueAllResult(*found)


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """The distinct elements, and which of them each element is."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The distinct elements, in order."""
    return unique_all(x, size=size, fill_value=fill_value).values


@eager_jit
def _distinct_among(x: Array, others: Array, invert: bool) -> tuple[Array, Array]:
    """The order that sorts `x`, and where in it a new value starts that is among the others."""
    order, starts = _runs(x, False)
    return order, starts & isin(x[order], others, invert=invert)


def _picked(
    function: str, x: Array, mask: Array, size: int | None, fill_value: ArrayLike | None
) -> Array:
    """The elements under a mask. Up to `size`, a filler follows, or else the first of them."""
    count = result_size(function, mask, size)
    if not x.size:
        return full(count, 0 if fill_value is None else fill_value, x.dtype)
    positions, found = first_positions(mask, count)
    values = x[positions]
    return select(
        found, values, values[:1] if fill_value is None else converted(fill_value, x.dtype)
    )


def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The distinct elements that both arrays have, in order, and where each first occurs."""
    x, y = promote(ravel(ar1), ravel(ar2))
    order, mask = _distinct_among(x, y, False)
    values = _picked("intersect1d", x[order], mask, size, fill_value)
    if not return_indices:
        return values
    others, other_mask = _distinct_among(y, x, False)
    pairs = (order, mask), (others, other_mask)
    return values, *(_picked("intersect1d", *pair, size, None) for pair in pairs)


def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The distinct elements of `ar1` that `ar2` lacks. With `assume_unique` they are not sorted."""
    x, filler = ravel(ar1), 0 if fill_value is None else fill_value
    if assume_unique:
        return _picked("setdiff1d", x, isin(x, ar2, invert=True), size, filler)
    order, mask = _distinct_among(x, ravel(ar2), True)
    return _picked("setdiff1d", x[order], mask, size, filler)


def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The distinct elements that just one of two arrays has, in order."""
    both = append(ar1, ar2)
    order, starts = _runs(both, False)
    ordered = both[order]
    mask = starts & ~(isin(ordered, ar1) & isin(ordered, ar2))
    return _picked("setxor1d", ordered, mask, size, fill_value)
