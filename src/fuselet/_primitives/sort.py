"""Sorting. `ArgSort` sorts unsigned keys; other dtypes are mapped to such keys, then gathered."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._primitives.bits import bit_not, bit_or, bit_xor, shift_left
from fuselet._primitives.elementwise import bitcast, convert, equal, less, not_equal, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import move_axis


class ArgSort(Operation):
    """The positions that put the last axis in ascending order. Equal keys keep their order."""

    def type(self, keys: Type) -> Type:
        if keys.dtype not in (dtypes.uint32, dtypes.uint64) or not keys.ndim:
            raise TypeError(located(f"arg_sort needs rows of uint32 or uint64, not {keys}."))
        if keys.shape[-1] >= 2**31:
            raise ValueError(
                located(f"cannot sort {keys.shape[-1]} elements: the limit is 2^31 - 1.")
            )
        return keys.with_dtype(dtypes.int32)

    def numpy(self, keys: np.ndarray) -> np.ndarray:
        return np.argsort(keys, axis=-1, kind="stable").astype(np.int32)

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self(*operands)


def sort_key(x: Array) -> Array:
    """Unsigned integers in the order of `x`. The two zeros are equal, and all NaNs come last."""
    wide = x.dtype.itemsize == 8
    signed, unsigned = (dtypes.int64, dtypes.uint64) if wide else (dtypes.int32, dtypes.uint32)
    top = 1 << (8 * unsigned.itemsize - 1)
    if x.dtype in dtypes.SIGNED:
        return bit_xor(bitcast(convert(x, signed), unsigned), top)
    if x.dtype not in dtypes.FLOATS:
        return convert(x, unsigned)
    x = convert(x, dtypes.widened(x.dtype))
    bits = select(equal(x, 0), 0, bitcast(x, unsigned))
    ordered = select(less(bits, top), bit_or(bits, top), bit_not(bits))
    return select(not_equal(x, x), 2 * top - 1, ordered)


def take_along(x: Array, positions: Array, axis: int) -> Array:
    """`x` at positions along one axis, which must be in range. The other axes agree in size."""
    last = x.ndim - 1
    taken = Gather(last)(move_axis(x, axis, last), move_axis(positions, axis, last))
    return move_axis(taken, last, axis)


def _packed(keys: Sequence[Array]) -> list[Array]:
    """Neighbouring 32-bit keys joined in pairs, which halves the number of sorts."""
    packed: list[Array] = []
    for key in keys:
        if packed and packed[-1].dtype == key.dtype == dtypes.uint32:
            high = shift_left(convert(packed.pop(), dtypes.uint64), 32)
            key = bit_or(high, convert(key, dtypes.uint64))
        packed.append(key)
    return packed


def argsort(keys: Sequence[Array], axis: int, descending: bool = False) -> Array:
    """The stable int32 order of arrays of one shape: by the first, then the second, and so on."""
    last = keys[0].ndim - 1
    rows = [sort_key(move_axis(key, axis, last)) for key in keys]
    *leading, final = _packed([bit_not(row) for row in rows] if descending else rows)
    order = ArgSort()(final)
    for key in reversed(leading):
        order = take_along(order, ArgSort()(take_along(key, order, last)), last)
    return move_axis(order, last, axis)


def sort(operands: Sequence[Array], axis: int, num_keys: int = 1) -> list[Array]:
    """Arrays of one shape, all put in the stable order of the first `num_keys` of them."""
    order = argsort(operands[:num_keys], axis)
    return [take_along(x, order, axis) for x in operands]
