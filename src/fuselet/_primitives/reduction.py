"""The reductions other than `Sum`. On booleans, the maximum is `any` and the minimum is `all`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Tangents
from fuselet._core.source import located
from fuselet._primitives.arithmetic import add, div, mul
from fuselet._primitives.bits import bit_not, bit_or, shift_left
from fuselet._primitives.elementwise import convert, equal, not_equal, select, stop_gradient
from fuselet._primitives.movement import (
    Reduction,
    iota,
    pad,
    reduce_sum,
    reshape,
    split,
    transpose,
    without,
)
from fuselet._primitives.sort import sort_key

# Finding an extreme and then its position reads an array twice. That costs little if the array is
# small, or if a kernel holds each row between the two.
_LARGE, _LONGEST_HELD = 1 << 20, 1 << 15


class _ByUfunc(Reduction):
    ufunc: ClassVar[np.ufunc]

    def numpy(self, x: np.ndarray) -> np.ndarray:
        wide = x.astype(dtypes.widened(x.dtype), copy=False)
        result = self.ufunc.reduce(wide, self.axes, wide.dtype, initial=self.identity(x.dtype))
        return np.asarray(result).astype(x.dtype, copy=False)


class Product(_ByUfunc):
    ufunc = np.multiply

    def identity(self, dtype: DType) -> Any:
        return 1

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array | None:
        """Apply the product rule in a binary tree. Dividing the result by x would fail at 0."""
        x, dx = primals[0], tangents[0]
        if dx is None or x.size == 0:
            return None
        order = (*self.axes, *without(range(x.ndim), self.axes))
        shape = (x.size // result.size, result.size)
        x, dx = (reshape(transpose(value, order), shape) for value in (x, dx))
        while (count := len(x)) > 1:
            widths, halves = [(0, count % 2, 0), (0, 0, 0)], [(count + 1) // 2] * 2
            (a, b), (da, db) = (
                split(pad(x, 1, widths), halves, 0),
                split(pad(dx, 0, widths), halves, 0),
            )
            x, dx = mul(a, b), add(mul(da, b), mul(db, a))
        return reshape(dx, result.shape)


class _Extreme(_ByUfunc):
    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        """Ties share the gradient. They are counted in float32, since bfloat16 stops at 256."""
        x, wide = primals[0], dtypes.widened(result.dtype)
        assert tangents[0] is not None
        winners = equal(x, self.unreduced(result, x.shape))
        total = reduce_sum(select(winners, convert(tangents[0], wide), 0), self.axes)
        mean = div(total, reduce_sum(convert(winners, wide), self.axes))
        return convert(mean, result.dtype, result.weak_type)


class Maximum(_Extreme):
    ufunc = np.maximum

    def identity(self, dtype: DType) -> Any:
        return dtypes.extremes(dtype)[0]


class Minimum(_Extreme):
    ufunc = np.minimum

    def identity(self, dtype: DType) -> Any:
        return dtypes.extremes(dtype)[1]


def reduce_product(x: Array, axes: Sequence[int]) -> Array:
    return Product(tuple(sorted(axes)))(x) if axes else x


def reduce_max(x: Array, axes: Sequence[int]) -> Array:
    return Maximum(tuple(sorted(axes)))(x) if axes else x


def reduce_min(x: Array, axes: Sequence[int]) -> Array:
    return Minimum(tuple(sorted(axes)))(x) if axes else x


def _first_extreme_in_one_pass(extreme: Reduction, x: Array) -> Array:
    """The least of 64-bit numbers that have each element's rank above its position."""
    keys = sort_key(x)
    ranks = bit_not(keys) if isinstance(extreme, Maximum) else select(not_equal(x, x), 0, keys)
    places = convert(iota(dtypes.uint32, x.shape, extreme.axes[0]), dtypes.uint64)
    both = bit_or(shift_left(convert(ranks, dtypes.uint64), 32), places)
    return convert(reduce_min(both, extreme.axes), dtypes.uint32)


def first_extreme(extreme: Reduction, x: Array, dtype: DType) -> Array:
    """The position of the first `Maximum` or `Minimum` along its one axis, or of the first NaN."""
    x, (axis,) = stop_gradient(x), extreme.axes
    if x.shape[axis] > 2**31 and dtype.itemsize < 8:
        raise OverflowError(
            located(f"{dtype} cannot hold the positions in {x.type}. Use enable_x64.")
        )
    is_row = axis == x.ndim - 1 and x.shape[axis] <= _LONGEST_HELD
    if x.size >= _LARGE and not is_row and x.dtype.itemsize <= 4 and x.shape[axis] <= 2**31:
        return convert(_first_extreme_in_one_pass(extreme, x), dtype)
    found = equal(x, extreme.unreduced(extreme(x), x.shape))
    if x.dtype in dtypes.INEXACT:
        found = bit_or(found, not_equal(x, x))
    return reduce_min(select(found, iota(dtype, x.shape, axis), x.shape[axis] - 1), (axis,))
