"""Means, variances and deviations. Narrow floats are summed in float32, and round once."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from fuselet._api.custom import custom_jvp
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal, as_array
from fuselet._core.axes import Axes, as_axes
from fuselet._core.dtypes import DType
from fuselet._core.options import unsupported
from fuselet._core.promotion import inexact
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import elementwise, functions
from fuselet._primitives.arithmetic import add, div, mul, sub
from fuselet._primitives.complex import parts, real, squared_magnitude
from fuselet._primitives.elementwise import convert, select
from fuselet._primitives.movement import Sum
from fuselet._primitives.promotion import converted
from fuselet.numpy._arguments import dtype_or
from fuselet.numpy._reductions import as_mask, reduced, sum


def _for_moments(a: ArrayLike, dtype: DTypeLike | None) -> tuple[Array, DType]:
    """The array in a float dtype that is wide enough to sum in, and the dtype of the result."""
    x = as_array(a)
    result = dtype_or(dtype, inexact(x.dtype))
    wide = dtypes.widened(inexact(result))
    return convert(x, dtypes.complex_of(wide) if x.dtype in dtypes.COMPLEX else wide), result


def _for_spread(a: ArrayLike, dtype: DTypeLike | None) -> tuple[Array, DType]:
    """As `_for_moments`, for a result that is real by default."""
    x, result = _for_moments(a, dtype)
    return x, dtypes.real_of(result) if dtype is None else result


def _count(x: Array, axis: Axes, keepdims: bool, where: ArrayLike | None) -> Array:
    if where is None:
        return Literal(math.prod(x.shape[k] for k in as_axes(axis, x.ndim)), x.dtype)
    return convert(sum(as_mask(where, x.shape), axis, keepdims=keepdims), x.dtype)


@eager_jit
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """The average along some axes."""
    unsupported("mean", out=out)
    x, dtype = _for_moments(a, dtype)
    total = reduced(Sum, x, axis, keepdims, where=where)
    return convert(div(total, _count(x, axis, keepdims, where)), dtype)


@partial(custom_jvp, nondiff_argnums=(1, 2))
def _squared_deviations(x: Array, axis: Axes, keepdims: bool) -> Array:
    return reduced(Sum, functions.square(sub(x, mean(x, axis, keepdims=True))), axis, keepdims)


@_squared_deviations.defjvp
def _squared_deviations_jvp(
    axis: Axes, keepdims: bool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """Deviations add up to zero, so the mean's own tangent drops out, and with it a reduction."""
    (x,), (dx,) = primals, tangents
    change = reduced(Sum, mul(dx, sub(x, mean(x, axis, keepdims=True))), axis, keepdims)
    return _squared_deviations(x, axis, keepdims), mul(change, 2)


def _variance(
    x: Array,
    axis: Axes,
    ddof: float,
    keepdims: bool,
    where: ArrayLike | None,
    centre: ArrayLike | None,
    correction: float | None,
) -> Array:
    if correction is not None and not (isinstance(ddof, Array) or ddof == 0):
        raise ValueError(located("give either ddof or correction, not both."))
    if centre is None and where is None:
        total = reduce(add, [_squared_deviations(part, axis, keepdims) for part in parts(x)])
    else:
        centre = mean(x, axis, keepdims=True, where=where) if centre is None else centre
        deviations = sub(x, converted(centre, x.dtype))
        if where is not None:  # Masking the squares would leave `0 * inf` in the gradient.
            deviations = select(as_mask(where, x.shape), deviations, 0)
        total = reduced(Sum, squared_magnitude(deviations), axis, keepdims)
    count = _count(real(x), axis, keepdims, where)
    lost = converted(ddof if correction is None else correction, total.dtype)
    if isinstance(count, Literal) and isinstance(lost, Literal):
        freedom = float(count) - float(lost)
        return div(total, freedom if freedom > 0 else math.nan)
    left = sub(count, lost)
    return div(total, select(elementwise.less(0, left), left, math.nan))


@eager_jit
def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    """The variance along some axes, from deviations about the mean, so that nothing cancels."""
    unsupported("var", out=out)
    x, dtype = _for_spread(a, dtype)
    return convert(_variance(x, axis, ddof, keepdims, where, mean, correction), dtype)


@eager_jit
def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    """The standard deviation along some axes. Where it is zero, so is its gradient."""
    unsupported("std", out=out)
    x, dtype = _for_spread(a, dtype)
    return convert(flat_root(_variance(x, axis, ddof, keepdims, where, mean, correction)), dtype)


def flat_root(x: Array, root: Callable[[Array], Array] = functions.sqrt) -> Array:
    """The root of a sum of powers, with a gradient of zero where the usual one is `0 * inf`."""
    is_zero = elementwise.equal(x, 0)
    return select(is_zero, 0, root(select(is_zero, 1, x)))
