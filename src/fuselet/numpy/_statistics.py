"""Summaries of observations: weighted averages, covariances and histograms."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, Literal
from fuselet._core.axes import Axes, as_axes, as_shape
from fuselet._core.promotion import default_int
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, elementwise, functions
from fuselet._primitives.arithmetic import add, div, mul, sub
from fuselet._primitives.complex import by_parts, conj, magnitude, real
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.movement import broadcast_to
from fuselet._primitives.promotion import converted, like, promote_numeric
from fuselet.numpy import _reductions
from fuselet.numpy._arguments import dtype_or, known, wide_floats
from fuselet.numpy._calculus import diff
from fuselet.numpy._conversion import asarray
from fuselet.numpy._creation import linspace, zeros
from fuselet.numpy._joining import vstack
from fuselet.numpy._logic import equal
from fuselet.numpy._matrices import diagonal
from fuselet.numpy._positions import as_positions
from fuselet.numpy._products import matmul, outer
from fuselet.numpy._shapes import moveaxis, ravel, squeeze, transpose, with_leading_axes
from fuselet.numpy._sorting import searchsorted
from fuselet.numpy._types import ndim


@eager_jit
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    """The weighted mean, and with `returned` the sum of the weights."""
    dtype, (x, masses) = wide_floats(a, 1 if weights is None else weights)
    axes = as_axes(axis, x.ndim)
    if weights is not None and masses.shape != x.shape:
        if axis is None or masses.shape != tuple(x.shape[k] for k in axes):
            raise ValueError(
                located(f"weights {masses.shape} fit neither {x.shape} nor its axis {axis}.")
            )
        masses = moveaxis(with_leading_axes(masses, x.ndim), range(-len(axes), 0), axes)
    total = _reductions.sum(broadcast_to(masses, x.shape), axes, keepdims=keepdims)
    result = convert(div(_reductions.sum(mul(x, masses), axes, keepdims=keepdims), total), dtype)
    return (result, convert(total, dtype)) if returned else result


@eager_jit
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """The covariances of variables, which are the rows unless `rowvar` is false."""
    own, parts = wide_floats(*(part for part in (m, y) if part is not None))
    if any(part.ndim > 2 for part in parts):
        raise ValueError(located("cov needs vectors or matrices of observations."))
    if not rowvar:  # As in NumPy, a single row of `y` is one variable all the same.
        parts = [x if k and x.shape[:1] == (1,) else transpose(x) for k, x in enumerate(parts)]
    x = vstack(parts)
    # Weights count by their magnitude, as in JAX, since traced ones cannot be refused.
    given = (converted(1 if w is None else w, x.dtype) for w in (fweights, aweights))
    counts, trust = (like(magnitude(w), x) for w in given)
    masses = broadcast_to(mul(counts, trust), x.shape[1:])
    total, lost = _reductions.sum(masses), int(not bias) if ddof is None else ddof
    centred = sub(x, average(x, 1, masses, keepdims=True))
    freedom = sub(total, mul(div(_reductions.sum(mul(masses, trust)), total), lost))
    scatter = matmul(centred, conj(transpose(mul(centred, masses))), precision="highest")
    return convert(squeeze(div(scatter, freedom)), dtype_or(dtype, own))


@eager_jit
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: DTypeLike | None = None
) -> Array:
    """The correlations of variables, which are the rows unless `rowvar` is false."""
    own, (first, *second) = wide_floats(*(part for part in (x, y) if part is not None))
    covariance = with_leading_axes(cov(first, second[0] if second else None, rowvar), 2)
    spread = functions.sqrt(real(diagonal(covariance)))
    scale = outer(spread, spread)
    result = by_parts(lambda part: arithmetic.clamp(-1, div(part, scale), 1), covariance)
    return convert(squeeze(result), dtype_or(dtype, own))


@eager_jit
def _count_bins(x: Array, weights: ArrayLike | None, length: int) -> Array:
    masses = Literal(1, default_int()) if weights is None else promote_numeric(weights)[0]
    if weights is not None and masses.shape != x.shape:
        raise ValueError(located(f"weights of shape {masses.shape} do not fit {x.type}."))
    bins = arithmetic.maximum(as_positions(x, length, wrap=False), 0)
    return Scatter(0, "add")(zeros(length, masses.dtype), broadcast_to(masses, x.shape), bins)


@takes_out_sharding
def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
) -> Array:
    """How often each integer occurs, negatives as zero. Under `jit` it needs a static `length`."""
    (labels,) = promote_numeric(x)
    if labels.ndim != 1:
        raise ValueError(located(f"bincount needs a vector, not {labels.type}."))
    if length is None:
        values = known(x, "calls bincount without a static `length` on")
        length = max(minlength, int(values.max(initial=0)) + 1 if values.size else 0)
    return _count_bins(labels, weights, as_shape(length)[0])


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None
) -> Array:
    """The edges of a number of equal bins over a range, by default that of the data."""
    dtype, (x,) = wide_floats(a)
    if ndim(bins) == 1:
        return asarray(bins, dtype)
    if isinstance(bins, str):
        raise TypeError(located(f"bins are a number or their edges: there is no rule {bins!r}."))
    if range is None:
        range = (_reductions.min(x), _reductions.max(x)) if x.size else (0, 1)
    low, high = (converted(bound, x.dtype) for bound in range)
    margin = mul(like(elementwise.equal(low, high), x), 0.5)
    return linspace(sub(low, margin), add(high, margin), operator.index(bins) + 1, dtype=dtype)


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array]:
    """The weight that falls in each bin, and the edges. The last bin includes its right edge."""
    dtype, (x, masses) = wide_floats(a, 1 if weights is None else weights)
    edges = histogram_bin_edges(a, bins, range)
    return convert(_binned([x], [edges], masses, bool(density)), dtype), edges


@eager_jit
def _binned(coordinates: list[Array], edges: list[Array], masses: Array, density: bool) -> Array:
    """The mass in each cell of a grid, or with `density` its share for each unit of volume."""
    shape, cells = tuple(one.size - 1 for one in edges), zeros((), default_int())
    for x, ends, count in zip(coordinates, edges, shape, strict=True):
        place = select(equal(x, ends[-1]), count - 1, searchsorted(ends, x, "right") - 1)
        cells = select((cells < 0) | (place < 0) | (place >= count), -1, cells * count + place)
    each = ravel(broadcast_to(masses, cells.shape))
    totals = Scatter(0, "add")(zeros(math.prod(shape), masses.dtype), each, ravel(cells))
    if density:
        volumes = reduce(outer, [like(diff(ends), totals) for ends in edges])
        totals = totals / (totals.sum() * ravel(volumes))
    return totals.reshape(shape)


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """The histogram of `sample[points, axes]`, and its edges. Each axis may have its own `bins`."""
    dtype, (x, masses) = wide_floats(sample, 1 if weights is None else weights)
    if x.ndim != 2:
        raise ValueError(located(f"histogramdd needs a row for each point, not {x.type}."))
    columns = list(x.T)
    bins = bins if isinstance(bins, list | tuple) or ndim(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(bins) == len(ranges) == len(columns):
        raise ValueError(located(f"`bins` and `range` need {len(columns)} items, one an axis."))
    edges = [histogram_bin_edges(*each) for each in zip(columns, bins, ranges, strict=True)]
    is_count = weights is None and not density
    totals = _binned(
        columns, edges, converted(1, default_int()) if is_count else masses, bool(density)
    )
    return totals if is_count else convert(totals, dtype), [convert(x, dtype) for x in edges]


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """The histogram of pairs, and its edges along both axes."""
    is_pair = (isinstance(bins, list | tuple) or ndim(bins)) and len(bins) == 2
    pairs = transpose(vstack([x, y]))
    totals, (rows, columns) = histogramdd(
        pairs, bins if is_pair else [bins] * 2, range, weights, density
    )
    return totals, rows, columns
