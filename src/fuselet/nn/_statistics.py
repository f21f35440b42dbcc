"""One-hot encoding, `logmeanexp` and `standardize`."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable
from typing import Any, SupportsIndex

import numpy as np

from fuselet import lax
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.axes import Axes, as_axes, as_axis
from fuselet._core.choices import Variance
from fuselet._core.config import context
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import add, div, maximum, mul, sub
from fuselet._primitives.bits import bit_or
from fuselet._primitives.elementwise import convert, equal, select
from fuselet._primitives.functions import log, rsqrt, square
from fuselet._primitives.movement import broadcast_to, iota, reduce_sum, replaced
from fuselet._primitives.promotion import like, promote_inexact, widen
from fuselet.lax._arguments import as_dtype
from fuselet.lax._softmax import logsumexp


def one_hot(
    x: Any, num_classes: int, *, dtype: DTypeLike | None = None, axis: int | Hashable = -1
) -> Array:
    """1 at each label's position along a new axis, and 0 elsewhere. Other labels give all zeros.

    `axis` may also name an axis of `vmap`, whose size must be `num_classes`.
    """
    labels = np.asarray(x) if isinstance(x, list | tuple) else x
    return _one_hot(labels, operator.index(num_classes), as_dtype(dtype, float), axis)


@eager_jit
def _one_hot(x: ArrayLike, classes: int, dtype: DTypeLike, axis: int | Hashable) -> Array:
    labels = widen(as_array(x))
    if labels.dtype.itemsize < 4:  # A counter of the labels' own dtype would wrap.
        labels = convert(labels, dtypes.int32)
    if isinstance(axis, SupportsIndex):
        position = as_axis(operator.index(axis), labels.ndim + 1)
        labels = lax.expand_dims(labels, [position])
        counter = iota(labels.dtype, replaced(labels.shape, position, classes), position)
    elif dict(context().axes).get(axis) == classes:
        counter = convert(lax.axis_index(axis), labels.dtype)
    else:
        raise ValueError(located(f"one_hot needs a mapped axis {axis!r} of size {classes}."))
    return convert(equal(labels, counter), dtype)


def _count(x: Array, axes: tuple[int, ...], where: Array | None) -> Array:
    """How many entries a reduction takes in."""
    if where is None:
        return Literal(math.prod(x.shape[axis] for axis in axes), x.dtype, weak_type=True)
    counts = reduce_sum(broadcast_to(convert(where, dtypes.int32), x.shape), axes)
    return convert(counts, x.dtype, weak_type=True)


def _mask(where: ArrayLike | None) -> Array | None:
    return None if where is None else convert(as_array(where), dtypes.bool_)


@eager_jit
def logmeanexp(
    x: ArrayLike, axis: Axes = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x)))` without overflow."""
    (x,) = promote_inexact(x)
    axes, wide = as_axes(axis, x.ndim), widen(x)
    total = logsumexp(wide, axes, where=where)
    assert isinstance(total, Array)
    result = like(sub(total, log(_count(wide, axes, _mask(where)))), x)
    return lax.expand_dims(result, axes) if keepdims else result


@eager_jit
def standardize(
    x: ArrayLike,
    axis: Axes = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: Variance = "fast",
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`, with statistics from the entries in `where`.

    Both algorithms take the variance around the entries' own mean, so neither cancels. They differ
    only if `mean` is given: "stable" is then `mean((x - mean)**2)`, "fast" `mean(x**2) - mean**2`.
    """
    one_of("standardize", "algorithm", algorithm, Variance)
    model, *_ = promote_inexact(*[v for v in (x, mean, variance, epsilon) if v is not None])
    wide, mask = widen(model), _mask(where)
    axes = as_axes(axis, wide.ndim)

    def average(values: Array, squared: bool = False) -> Array:
        values = values if mask is None else select(mask, values, 0)
        total = reduce_sum(square(values) if squared else values, axes)
        return lax.expand_dims(div(total, _count(wide, axes, mask)), axes)

    centre = average(wide) if mean is None else like(as_array(mean), wide)
    if variance is not None:
        spread = like(as_array(variance), wide)
    elif mean is None or algorithm == "stable":
        spread = average(sub(wide, centre), squared=True)
    else:
        own = average(wide)
        excess = mul(sub(own, centre), add(own, centre))
        spread = maximum(add(average(sub(wide, own), squared=True), excess), 0)
    scale = rsqrt(add(spread, like(as_array(epsilon), wide)))
    if mask is None:
        return like(mul(sub(wide, centre), scale), model)
    # An entry that is left out and not finite would bring 0 * NaN into the gradient of the scale.
    is_sound = bit_or(mask, lax.is_finite(wide))
    y = mul(sub(select(is_sound, wide, 0), centre), scale)
    return like(select(is_sound, y, lax.stop_gradient(wide)), model)
