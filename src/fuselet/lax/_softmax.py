"""Sums of exponentials, which `nn`, `scipy.special` and `random` all offer or use.

Each takes the maximum out first, as a constant, and computes in at least float32. Entries that
`where` leaves out become -inf before anything else, so they reach no value and no gradient.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes, as_axes
from fuselet._core.typing import ArrayLike
from fuselet._primitives.arithmetic import absolute, add, div, mul, sign, sub
from fuselet._primitives.bits import bit_or
from fuselet._primitives.complex import magnitude, real
from fuselet._primitives.compositions import with_unit_axes
from fuselet._primitives.elementwise import convert, equal, less, not_equal, select, stop_gradient
from fuselet._primitives.functions import exp, log
from fuselet._primitives.movement import reduce_sum
from fuselet._primitives.promotion import like, promote_inexact, widen
from fuselet._primitives.reduction import reduce_max


def _masked(x: Array, where: ArrayLike | None, filler: float = -math.inf) -> Array:
    return x if where is None else select(convert(as_array(where), dtypes.bool_), x, filler)


def finite_maximum(x: Array, axes: Sequence[int]) -> Array:
    """The constant to take out before `exp`: the maximum, or 0 where that is not finite."""
    top = reduce_max(real(stop_gradient(x)), axes)
    return like(select(less(absolute(top), math.inf), top, 0), x)


def _centred(x: Array, axis: Axes, where: ArrayLike | None) -> tuple[Array, Array, Array]:
    """`x` less its maximum, the exponentials of that, and their sum."""
    x = _masked(widen(x), where)
    axes = as_axes(axis, x.ndim)
    top = with_unit_axes(reduce_max(stop_gradient(x), axes), axes)
    shifted = sub(x, top if where is None else select(equal(top, -math.inf), 0, top))
    powers = exp(shifted)
    total = with_unit_axes(reduce_sum(powers, axes), axes)
    return shifted, powers, total if where is None else select(equal(total, 0), 1, total)


@eager_jit
def softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`. Entries outside `where` are 0."""
    (x,) = promote_inexact(x)
    _, powers, total = _centred(x, axis, where)
    return like(_masked(mul(powers, div(1, total)), where, 0), x)


@eager_jit
def log_softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`, finite even where that underflows. Outside `where`, -inf."""
    (x,) = promote_inexact(x)
    shifted, _, total = _centred(x, axis, where)
    return like(_masked(sub(shifted, log(total)), where), x)


@eager_jit
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Array | tuple[Array, Array]:
    """`log(sum(b * exp(a)))` without overflow.

    A negative sum gives NaN, unless `return_sign` asks for the logarithm of its absolute value and
    for its sign. A sum of nothing gives -inf, with a gradient of zero.
    """
    a, *weights = promote_inexact(*([a] if b is None else [a, b]))
    weights = [_masked(widen(weight), where, 0) for weight in weights]
    x = _masked(widen(a), where)
    counted = select(equal(weights[0], 0), -math.inf, x) if weights else x
    axes = as_axes(axis, counted.ndim)
    top = finite_maximum(counted, axes)
    shifted = sub(x, with_unit_axes(top, axes))
    if weights:  # A term of weight zero still gives its weight a gradient, if the term is finite.
        finite = less(shifted, math.floor(math.log(np.finfo(x.dtype).max)))
        shifted = select(bit_or(finite, not_equal(weights[0], 0)), shifted, -math.inf)
    terms = exp(shifted)
    total = reduce_sum(mul(terms, weights[0]) if weights else terms, axes)
    nothing = equal(total, 0)
    size = select(nothing, 1, like(magnitude(total), total) if return_sign else total)

    def shaped(y: Array) -> Array:
        return like(with_unit_axes(y, axes) if keepdims else y, a)

    result = shaped(select(nothing, -math.inf, add(log(size), top)))
    return (real(result), shaped(sign(total))) if return_sign else result
