"""Sorting. It is stable, the two zeros are equal, and all NaNs are equal and greatest."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Axis, Batched, Primitive, Tangents
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._primitives.bits import bit_not, bit_or, bit_xor, shift_left
from fuselet._primitives.complex import parts
from fuselet._primitives.elementwise import bitcast, convert, equal, less, not_equal, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import all_mapped, move_axis


class Sort(Primitive):
    """`sort(keys, payload)` gives both, with their last axis in the order of the keys.

    Without a payload, the second result has the int32 positions that the keys came from.
    """

    descending: bool = False
    kept: tuple[bool, bool] = (True, True)  # Which of the two results it gives.

    def types(self, *operands: Type) -> Sequence[Type]:
        keys = operands[0]
        if keys.dtype not in dtypes.COMPUTED - dtypes.COMPLEX:
            raise TypeError(located(f"cannot sort by {keys}, which has no order."))
        if keys.shape[-1] >= 2**31:
            raise ValueError(
                located(f"cannot sort {keys.shape[-1]} elements: the limit is 2^31 - 1.")
            )
        return list(compress((*operands, Type(keys.shape, dtypes.int32)), self.kept))

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        keys = operands[0].astype(dtypes.widened(operands[0].dtype), copy=False)
        if self.descending:  # Reversing twice keeps equal keys in their order.
            order = keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(keys, kind="stable")
        moved = (np.take_along_axis(x, order, -1) for x in operands)
        return list(compress((*moved, order.astype(np.int32)), self.kept))

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        keys, order = Sort(self.descending).bind(primals[0])
        last = keys.ndim - 1
        results = keys, *(take_along(x, order, last) for x in primals[1:]), order
        moved = *(dx if dx is None else take_along(dx, order, last) for dx in tangents), None
        return list(compress(results, self.kept)), list(compress(moved, self.kept))

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return self.bind(*all_mapped(operands, mapped, axis.size)), [True] * sum(self.kept)

    def prune(self, used: Sequence[bool]) -> tuple[Sort, Sequence[bool], Sequence[bool]] | None:
        if all(used):
            return None
        return self.replace(kept=tuple(used)), (True, used[1]), used

    def sharding_rule(self, *operands: Type) -> ShardingRule:
        return axis_by_axis(operands, [operands[0].ndim - 1], sum(self.kept))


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
    rows = [move_axis(key, axis, last) for whole in keys for key in parts(whole)]
    *leading, final = rows if len(rows) == 1 else _packed(list(map(sort_key, rows)))
    ordering = Sort(descending, kept=(False, True))
    (order,) = ordering.bind(final)
    for key in reversed(leading):
        (order,) = ordering.bind(take_along(key, order, last), order)
    return move_axis(order, last, axis)


def sort(operands: Sequence[Array], axis: int, num_keys: int = 1) -> list[Array]:
    """Arrays of one shape, all put in the stable order of the first `num_keys` of them."""
    if num_keys > 1 or len(operands) > 2 or any(x.dtype in dtypes.COMPLEX for x in operands):
        order = argsort(operands[:num_keys], axis)
        return [take_along(x, order, axis) for x in operands]
    last = operands[0].ndim - 1
    rows = Sort(kept=(True, len(operands) > 1)).bind(*(move_axis(x, axis, last) for x in operands))
    return [move_axis(x, last, axis) for x in rows]
