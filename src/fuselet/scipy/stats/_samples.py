"""Summaries of a sample: ranks, the most common value, and the standard error."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from fuselet import lax
from fuselet import numpy as xp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array
from fuselet._core.options import one_of
from fuselet._core.promotion import default_float, default_int
from fuselet._core.typing import ArrayLike
from fuselet.numpy._arguments import with_axis

Ties = Literal["average", "min", "max", "dense", "ordinal"]
NanPolicy = Literal["propagate", "omit"]


class ModeResult(NamedTuple):
    """The most common value, and how often it occurs."""

    mode: Array
    count: Array  # type: ignore[assignment]


def _runs(ordered: Array, axis: int) -> tuple[Array, Array]:
    """For each element of a sorted array, the first and last positions of the equal ones."""
    places, last = lax.broadcasted_iota(default_int(), ordered.shape, axis), ordered.shape[axis] - 1
    starts, ends = (ordered != xp.roll(ordered, shift, axis) for shift in (1, -1))
    return (
        lax.cummax(xp.where(starts, places, 0), axis),
        lax.cummin(xp.where(ends, places, last), axis, reverse=True),
    )


@eager_jit
def rankdata(
    a: ArrayLike,
    method: Ties = "average",
    *,
    axis: int | None = None,
    nan_policy: NanPolicy = "propagate",
) -> Array:
    """The rank of each element, from 1 on. `method` says which rank equal elements get."""
    one_of("rankdata", "method", method, Ties)
    one_of("rankdata", "nan_policy", nan_policy, NanPolicy)
    x, along = with_axis(a, axis)
    places = lax.broadcasted_iota(default_int(), x.shape, along)
    ordered, order = lax.sort_key_val(x, places, along)
    first, last = _runs(ordered, along)
    ranks = {
        "average": (first + last) / 2,
        "min": first,
        "max": last,
        "dense": xp.cumsum(first == places, along) - 1,
        "ordinal": places,
    }[method].astype(default_float())
    ranks = xp.put_along_axis(ranks, order, ranks + 1, along, inplace=False)
    is_nan = xp.isnan(x)
    spoilt = is_nan if nan_policy == "omit" else is_nan.any(along, keepdims=True)
    return xp.where(spoilt, math.nan, ranks)


@eager_jit
def mode(
    a: ArrayLike, axis: int | None = 0, nan_policy: NanPolicy = "propagate", keepdims: bool = False
) -> ModeResult:
    """The least of the most common values along an axis. All NaNs count as one value."""
    one_of("mode", "nan_policy", nan_policy, NanPolicy)
    x, along = with_axis(xp.atleast_1d(a), axis)
    if not x.shape[along]:
        x = xp.full(x.sum(along, keepdims=True).shape, math.nan, default_float())
        nan_policy = "omit"
    ordered = xp.sort(x, along)
    first, last = _runs(ordered, along)
    is_nan = xp.isnan(ordered)
    nans = 0 if nan_policy == "omit" else is_nan.sum(along, keepdims=True)
    counts = xp.where(is_nan, nans, last - first + 1)
    best = counts.argmax(along, keepdims=True)
    found = (xp.take_along_axis(y, best, along).squeeze(along) for y in (ordered, counts))
    kept = range(xp.atleast_1d(a).ndim) if axis is None else along
    return ModeResult(*(xp.expand_dims(y, kept) if keepdims else y for y in found))


@eager_jit
def sem(
    a: ArrayLike,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: NanPolicy = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean."""
    one_of("sem", "nan_policy", nan_policy, NanPolicy)
    counted = ~xp.isnan(a) if nan_policy == "omit" else xp.ones(xp.shape(a), bool)
    spread = xp.std(a, axis, ddof=ddof, keepdims=keepdims, where=counted)
    return (spread / xp.sqrt(counted.sum(axis, keepdims=keepdims))).astype(spread.dtype)
