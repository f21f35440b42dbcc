"""Reductions that leave NaNs out."""

from __future__ import annotations

import math

from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import Axes
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import bits
from fuselet._primitives.elementwise import select
from fuselet.numpy import _moments, _reductions
from fuselet.numpy._logic import isnan, logical_not


def _present(a: ArrayLike, where: ArrayLike | None) -> Array:
    numbers = logical_not(isnan(a))
    return numbers if where is None else bits.bit_and(numbers, as_array(where))


def _filled(a: ArrayLike, value: float) -> Array:
    x = as_array(a)
    return select(isnan(x), value, x) if x.dtype in dtypes.INEXACT else x


@eager_jit
def nansum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`sum`, with NaN as zero."""
    return _reductions.sum(_filled(a, 0), axis, dtype, out, keepdims, initial, where)


@eager_jit
def nanprod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`prod`, with NaN as one."""
    return _reductions.prod(_filled(a, 1), axis, dtype, out, keepdims, initial, where)


@eager_jit
def nancumsum(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """`cumsum`, with NaN as zero."""
    return _reductions.cumsum(_filled(a, 0), axis, dtype, out)


@eager_jit
def nancumprod(
    a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: None = None
) -> Array:
    """`cumprod`, with NaN as one."""
    return _reductions.cumprod(_filled(a, 1), axis, dtype, out)


def _unless_all_nan(
    result: Array, otherwise: float, a: ArrayLike, axis: Axes, keepdims: bool | None
) -> Array:
    if as_array(a).dtype not in dtypes.INEXACT:
        return result
    return select(_reductions.all(isnan(a), axis, keepdims=bool(keepdims)), otherwise, result)


@eager_jit
def nanmax(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`max` of what is not NaN, or NaN if nothing is left."""
    result = _reductions.max(_filled(a, -math.inf), axis, out, keepdims, initial, where)
    return _unless_all_nan(result, math.nan, a, axis, keepdims) if initial is None else result


@eager_jit
def nanmin(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`min` of what is not NaN, or NaN if nothing is left."""
    result = _reductions.min(_filled(a, math.inf), axis, out, keepdims, initial, where)
    return _unless_all_nan(result, math.nan, a, axis, keepdims) if initial is None else result


@eager_jit
def nanargmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """`argmax` of what is not NaN, or -1 if nothing is left."""
    result = _reductions.argmax(_filled(a, -math.inf), axis, out, keepdims)
    return _unless_all_nan(result, -1, a, axis, keepdims)


@eager_jit
def nanargmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
) -> Array:
    """`argmin` of what is not NaN, or -1 if nothing is left."""
    result = _reductions.argmin(_filled(a, math.inf), axis, out, keepdims)
    return _unless_all_nan(result, -1, a, axis, keepdims)


@eager_jit
def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """`mean` of what is not NaN."""
    return _moments.mean(a, axis, dtype, out, keepdims, where=_present(a, where))


@eager_jit
def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """`var` of what is not NaN."""
    return _moments.var(a, axis, dtype, out, ddof, keepdims, where=_present(a, where), mean=mean)


@eager_jit
def nanstd(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """`std` of what is not NaN."""
    return _moments.std(a, axis, dtype, out, ddof, keepdims, where=_present(a, where), mean=mean)
