"""Order statistics, read from sorted rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.axes import Axes, as_axes
from fuselet._core.choices import Interpolation
from fuselet._core.options import one_of, unsupported
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives import arithmetic, bits, elementwise, movement
from fuselet._primitives import sort as sorting
from fuselet._primitives.arithmetic import add, mul, sub
from fuselet._primitives.compositions import kept
from fuselet._primitives.cumulative import cumulative
from fuselet._primitives.elementwise import convert, equal, less, select
from fuselet._primitives.movement import broadcast_to, reshape
from fuselet._primitives.promotion import converted, like, promote_real, widen
from fuselet.numpy import _reductions
from fuselet.numpy._conversion import asarray
from fuselet.numpy._getitem import get_item
from fuselet.numpy._logic import isinf, isnan, logical_not
from fuselet.numpy._reductions import count_nonzero
from fuselet.numpy._shapes import expand_dims, moveaxis, ravel


def _as_rows(x: Array, axes: Sequence[int]) -> Array:
    """The array with these axes joined into a last one."""
    moved = moveaxis(x, axes, range(-len(axes), 0))
    return reshape(moved, (*movement.without(x.shape, axes), math.prod(x.shape[k] for k in axes)))


def _ranked(ordered: Array, ranks: Array, count: Array) -> Array:
    """The elements of sorted rows at some ranks, among the first `count` of each."""
    within = arithmetic.maximum(arithmetic.minimum(convert(ranks, count.dtype), sub(count, 1)), 0)
    return sorting.take_along(widen(ordered), within, ordered.ndim - 1)


def _between(ordered: Array, shares: Array, count: Array, method: Interpolation) -> Array:
    position = mul(shares, like(sub(count, 1), shares))
    below = arithmetic.floor(position)
    low, high = (_ranked(ordered, rank, count) for rank in (below, arithmetic.ceil(position)))
    weight = sub(position, below)
    if method in ("linear", "midpoint"):
        weight = weight if method == "linear" else Literal(0.5, weight.dtype)
        # An infinite element must not meet a weight of zero.
        exact = bits.bit_and(equal(low, high), isinf(low))
        mixed = add(mul(select(exact, 0, low), sub(1, weight)), mul(select(exact, 0, high), weight))
        return select(exact, low, mixed)
    if method == "nearest":
        return select(less(0.5, weight), high, low)
    return low if method == "lower" else high


def _inverted_cdf(ordered: Array, weights: Array, shares: Array, count: Array) -> Array:
    running = cumulative("sum", select(isnan(ordered), 0, weights), ordered.ndim - 1)
    targets = mul(shares, get_item(running, np.s_[..., -1:]))
    ranks = count_nonzero(less(expand_dims(running, -2), expand_dims(targets, -1)), -1)
    valid = _reductions.all(elementwise.less_equal(0, weights), -1, keepdims=True)
    return select(valid, _ranked(ordered, ranks, count), math.nan)


@eager_jit
def _quantile(
    a: ArrayLike,
    q: ArrayLike,
    weights: ArrayLike | None,
    axis: Axes,
    method: Interpolation,
    keepdims: bool,
    whole: float,
    skip_nan: bool,
) -> Array:
    """The quantiles `q / whole`."""
    (x,) = promote_real(a)
    axes, wide = as_axes(axis, x.ndim), dtypes.widened(x.dtype)
    rows, fractions = _as_rows(x, axes), arithmetic.div(converted(q, wide), whole)
    if fractions.ndim > 1:
        raise ValueError(
            located(f"q must be a scalar or a vector, not of shape {fractions.shape}.")
        )
    if rows.shape[-1] == 0:
        rows = movement.pad(widen(rows), math.nan, [(0, 0, 0)] * (rows.ndim - 1) + [(0, 1, 0)])
    shares, last = ravel(fractions), rows.ndim - 1
    count = count_nonzero(logical_not(isnan(rows)), -1, keepdims=True)
    count = count if skip_nan else movement.full(count.type, rows.shape[-1])
    if method == "inverted_cdf":
        masses = converted(1 if weights is None else weights, wide)
        masses = _as_rows(masses, axes) if masses.shape == x.shape else ravel(masses)
        ordered, masses = sorting.sort([rows, broadcast_to(masses, rows.shape)], last)
        result = _inverted_cdf(ordered, masses, shares, count)
    else:
        (ordered,) = sorting.sort([rows], last)
        result = _between(ordered, shares, count, method)
    if not skip_nan:
        result = select(isnan(get_item(ordered, np.s_[..., -1:])), math.nan, result)
    shape = fractions.shape + (kept(x.shape, axes) if keepdims else rows.shape[:-1])
    return convert(reshape(moveaxis(result, -1, 0), shape), x.dtype)


def _checked(
    a: ArrayLike,
    q: Any,
    weights: ArrayLike | None,
    out: None,
    overwrite_input: bool,
    axis: Axes,
    method: Interpolation,
    keepdims: bool,
    whole: float,
    skip_nan: bool,
) -> Array:
    unsupported("a quantile", out=out, overwrite_input=overwrite_input or None)
    one_of("a quantile", "method", method, Interpolation if weights is None else ["inverted_cdf"])
    return _quantile(a, asarray(q), weights, axis, method, keepdims, whole, skip_nan)


def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    method: Interpolation = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """The values below which shares `q` of the elements lie. The axis of `q` comes first."""
    return _checked(a, q, weights, out, overwrite_input, axis, method, keepdims, 1, skip_nan=False)


def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    method: Interpolation = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """`quantile` of what is not NaN."""
    return _checked(a, q, weights, out, overwrite_input, axis, method, keepdims, 1, skip_nan=True)


@takes_out_sharding
def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    method: Interpolation = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """`quantile`, with `q` in percent."""
    return _checked(
        a, q, weights, out, overwrite_input, axis, method, keepdims, 100, skip_nan=False
    )


def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    method: Interpolation = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """`percentile` of what is not NaN."""
    return _checked(a, q, weights, out, overwrite_input, axis, method, keepdims, 100, skip_nan=True)


def median(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """The middle element along some axes, or the mean of the two in the middle."""
    return quantile(a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)


def nanmedian(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """`median` of what is not NaN."""
    return nanquantile(a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)
