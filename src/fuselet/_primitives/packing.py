"""How narrow floats are stored: the saturating cast, two FP4 codes a byte, and tiles of scales."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from ml_dtypes import finfo

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, rounded_up
from fuselet._core.types import Type
from fuselet._primitives.bits import bit_and, bit_or, shift_left, shift_right_logical
from fuselet._primitives.elementwise import Flat, bitcast, convert
from fuselet._primitives.movement import (
    broadcast_in_dim,
    iota,
    pad,
    reshape,
    slice_axis,
    take_slice,
    transpose,
)

_TILE_ROWS, _TILE_COLUMNS, _INTERLEAVED = 128, 4, 32
_SWIZZLE = (0, 1, 4, 3, 2, 5)  # It is its own inverse.


def largest(dtype: DType) -> float:
    return float(finfo(dtype).max)


class Saturate(Flat):
    """Round to the nearest finite value. NaN stays NaN, or becomes 0 in a format without one."""

    dtype: DType

    def type(self, *operands: Type) -> Type:
        return Type(operands[0].shape, self.dtype)

    def numpy(self, *operands: np.ndarray) -> np.ndarray:
        x = np.clip(operands[0], -largest(self.dtype), largest(self.dtype))
        if self.dtype == dtypes.float4_e2m1fn:
            x = np.where(np.isnan(x), np.float32(0), x)
        return np.asarray(x).astype(self.dtype)


def saturate(x: Array, dtype: DType) -> Array:
    return Saturate(dtype)(convert(x, dtypes.float32))


def padded(x: Array, shape: Sequence[int], filler: float = 0) -> Array:
    """Grow the last axes to `shape`."""
    shape = (*x.shape[: x.ndim - len(shape)], *shape)
    return pad(x, filler, [(0, new - old, 0) for new, old in zip(shape, x.shape, strict=True)])


def cropped(x: Array, shape: Sequence[int]) -> Array:
    """Cut the last axes down to `shape`."""
    return take_slice(x, [(0, size, 1) for size in (*x.shape[: x.ndim - len(shape)], *shape)])


def repeated(scales: Array, shape: Sequence[int]) -> Array:
    """Repeat each scale over its block of an array of `shape`."""
    pairs = zip(scales.shape, shape, strict=True)
    blocks = [size for count, whole in pairs for size in (count, whole // max(count, 1))]
    return reshape(broadcast_in_dim(scales, blocks, range(0, len(blocks), 2)), shape)


def evens_and_odds(x: Array) -> tuple[Array, Array]:
    last, length = x.ndim - 1, x.shape[-1]
    return slice_axis(x, last, 0, length, 2), slice_axis(x, last, min(1, length), length, 2)


def paired(low: Array, high: Array) -> Array:
    """Pack two arrays of FP4 values into the low and high nibbles of one array of bytes."""
    return bit_or(bitcast(low, dtypes.uint8), shift_left(bitcast(high, dtypes.uint8), 4))


def pack(values: Array) -> Array:
    return paired(*evens_and_odds(values))


def unpack(data: Array) -> Array:
    shape = (*data.shape, 2)
    shifts = shift_left(iota(dtypes.uint8, shape, data.ndim), 2)
    codes = bit_and(shift_right_logical(reshape(data, (*data.shape, 1)), shifts), 15)
    return bitcast(reshape(codes, (*data.shape[:-1], 2 * data.shape[-1])), dtypes.float4_e2m1fn)


def swizzled_size(rows: int, columns: int) -> int:
    return rounded_up(rows, _TILE_ROWS) * rounded_up(columns, _TILE_COLUMNS)


def swizzle(scales: Array) -> Array:
    """Scales `[B, R, C]` as the flat, zero-padded 128 x 4 tiles that tensor cores read."""
    count, rows, columns = scales.shape
    down, across = ceiling(rows, _TILE_ROWS), ceiling(columns, _TILE_COLUMNS)
    whole = padded(bitcast(scales, dtypes.uint8), (down * _TILE_ROWS, across * _TILE_COLUMNS))
    shape = (count, down, _TILE_ROWS // _INTERLEAVED, _INTERLEAVED, across, _TILE_COLUMNS)
    flat = reshape(transpose(reshape(whole, shape), _SWIZZLE), (whole.size,))
    return bitcast(flat, scales.dtype)


def unswizzle(flat: Array, rows: int, columns: int) -> Array:
    down, across = ceiling(rows, _TILE_ROWS), ceiling(columns, _TILE_COLUMNS)
    count = flat.size // swizzled_size(rows, columns)
    shape = (count, down, across, _INTERLEAVED, _TILE_ROWS // _INTERLEAVED, _TILE_COLUMNS)
    whole = transpose(reshape(flat, shape), _SWIZZLE)
    return cropped(
        reshape(whole, (count, down * _TILE_ROWS, across * _TILE_COLUMNS)), (rows, columns)
    )
