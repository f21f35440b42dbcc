"""Gather, scatter and dynamic slices: reads and writes at positions that are arrays.

An operand has the axes `[batch..., indexed..., rest...]`. Each indexed axis has one int32 or int64
index array of shape `[batch..., lookups...]`, and the values read or written have the shape
`[batch..., lookups..., rest...]`. An index out of range reads zero and writes nothing, which makes
gather and scatter-add exact transposes. Wrapping and clamping are left to the caller.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import Blocks, ShardingRule, along_leading, axis_by_axis
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives.arithmetic import add, clamp, div, mul, sub
from fuselet._primitives.elementwise import convert, equal, select
from fuselet._primitives.movement import (
    all_mapped,
    broadcast_in_dim,
    broadcast_to,
    full,
    iota,
    move_axis,
    or_zeros,
    reshape,
    transpose,
    zeros,
)

Combiner = Literal["set", "add", "mul", "min", "max"]
_UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def _positions(batch: int, shape: Shape, indices: Sequence[np.ndarray]) -> tuple[Any, np.ndarray]:
    """NumPy's index for the batch and indexed axes, and where it is in range."""
    lookups = indices[0].shape
    sizes = zip(indices, shape[batch:], strict=False)
    inside = np.logical_and.reduce([(index >= 0) & (index < size) for index, size in sizes])
    grid = np.indices(lookups, sparse=True)[:batch]
    return tuple(np.broadcast_to(index, lookups) for index in (*grid, *indices)), np.asarray(inside)


def _lookup_rule(batch: int, x: Type, indices: Sequence[Type], splits_rows: bool) -> ShardingRule:
    """The sharding rule of a gather. The operand's axes have their own numbers as labels."""
    rows, rest = range(batch, batch + len(indices)), range(batch + len(indices), x.ndim)
    table = (*range(batch), *(row if splits_rows else None for row in rows), *rest)
    lookups = (*range(batch), *range(x.ndim, x.ndim + indices[0].ndim - batch))
    return ShardingRule([table, *[lookups] * len(indices)], [(*lookups, *rest)], rows, indexed=rows)


def _within(blocks: Blocks, batch: int, x: Array, indices: Sequence[Array]) -> list[Array]:
    """Indices into this rank's block. Those of other ranks' rows fall out of range."""
    return [
        sub(index, blocks.start(k, x.shape[k], index.dtype)) if blocks.count(k) > 1 else index
        for k, index in enumerate(indices, batch)
    ]


class Gather(Operation):
    """`gather(x, *indices)`."""

    batch_axes: int

    def type(self, x: Type, *indices: Type) -> Type:
        return x.with_shape(indices[0].shape + x.shape[self.batch_axes + len(indices) :])

    def numpy(self, x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        positions, inside = _positions(self.batch_axes, x.shape, indices)
        if inside.all():
            return x[positions]
        result = np.zeros(inside.shape + x.shape[len(positions) :], x.dtype)
        result[inside] = x[tuple(index[inside] for index in positions)]
        return result

    def cotangents(self, cotangent: Array, x: Type, *indices: Array) -> Tangents:
        return [Scatter(self.batch_axes, "add")(zeros(x), cotangent, *indices)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        x, *indices = all_mapped(operands, [True, *mapped[1:]], size)
        if mapped[0]:
            return Gather(self.batch_axes + 1)(x, *indices)
        taken = self(x, *[move_axis(index, 0, self.batch_axes) for index in indices])
        return move_axis(taken, self.batch_axes, 0)

    def sharding_rule(self, x: Type, *indices: Type) -> ShardingRule:
        can_be_summed = x.dtype in dtypes.NUMBERS - dtypes.BYTE_FLOATS
        return _lookup_rule(self.batch_axes, x, indices, can_be_summed)

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        x, *indices = operands
        return self.bind(x, *_within(blocks, self.batch_axes, x, indices))


def ranks(batch_axes: int, shape: Shape) -> Array:
    """For indices of this shape, the number of each lookup within its batch."""
    count = math.prod(shape[batch_axes:])
    numbers = iota(dtypes.int32 if count < 2**31 else dtypes.int64, (count,))
    return broadcast_to(reshape(numbers, shape[batch_axes:]), shape)


class LastLookup(Operation):
    """For each lookup, the rank of the last one at its position, or -1 if that is out of range."""

    batch_axes: int
    sizes: Shape  # Of the indexed axes.

    def type(self, *indices: Type) -> Type:
        count = math.prod(indices[0].shape[self.batch_axes :])
        return Type(indices[0].shape, dtypes.int32 if count < 2**31 else dtypes.int64)

    def numpy(self, *indices: np.ndarray) -> np.ndarray:
        batch, lookups = indices[0].shape[: self.batch_axes], indices[0].shape[self.batch_axes :]
        positions, inside = _positions(self.batch_axes, batch + self.sizes, indices)
        positions = tuple(index[inside] for index in positions)
        last = np.full(inside.shape, -1, self.type(Type(inside.shape, dtypes.int32)).dtype)
        table = np.empty(batch + self.sizes, last.dtype)
        numbers = np.arange(math.prod(lookups)).reshape(lookups)
        table[positions] = np.broadcast_to(numbers, inside.shape)[inside]
        last[inside] = table[positions]
        return last

    def decompose(self, *indices: Array) -> Sequence[Array]:
        return [sub(Gather(self.batch_axes)(self.table(*indices), *indices), 1)]

    def table(self, *indices: Array) -> Array:
        """For each position, 1 more than the rank of its last lookup, or 0 if it has none."""
        batch, shape = self.batch_axes, indices[0].shape
        numbers = add(ranks(batch, shape), 1)
        empty = zeros(Type(shape[:batch] + self.sizes, numbers.dtype))
        return Scatter(batch, "max")(empty, numbers, *indices)

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self.replace(batch_axes=self.batch_axes + 1)(*all_mapped(operands, mapped, size))

    def sharding_rule(self, *indices: Type) -> ShardingRule:
        return along_leading(self.batch_axes, indices, indices[:1])


def is_last(batch_axes: int, sizes: Shape, indices: Sequence[Array]) -> Array:
    """Whether each lookup is the last one at its position, in axes that start with `sizes`."""
    last = LastLookup(batch_axes, sizes[: len(indices)])(*indices)
    return equal(last, ranks(batch_axes, last.shape))


def without_repeats(batch_axes: int, sizes: Shape, indices: Sequence[Array]) -> list[Array]:
    """The indices, with all but the last lookup at each position sent out of range."""
    return [select(is_last(batch_axes, sizes, indices), indices[0], -1), *indices[1:]]


def take_along(x: Array, axis: int, indices: Array) -> Array:
    """A gather along one axis, whose place the axes of `indices` take."""
    taken, count = Gather(0)(move_axis(x, axis, 0), indices), indices.ndim
    order = *range(count, count + axis), *range(count), *range(count + axis, taken.ndim)
    return transpose(taken, order)


class Scatter(Operation):
    """`scatter(x, updates, *indices)`. When one position is set twice, the last update wins."""

    batch_axes: int
    combiner: Combiner
    unique: bool = False  # The caller's promise that no position comes twice.
    is_sorted: bool = False  # A hint that sorting the updates by position would gain nothing.

    def type(self, x: Type, updates: Type, *indices: Type) -> Type:
        expected = Gather(self.batch_axes).type(x, *indices)
        if updates.strong is not expected.strong:
            raise TypeError(located(f"scatter needs updates of type {expected}, not {updates}."))
        if self.combiner != "set":
            dtypes.computed(self.name, x.dtype)
        return x

    def numpy(self, x: np.ndarray, updates: np.ndarray, *indices: np.ndarray) -> np.ndarray:
        positions, inside = _positions(self.batch_axes, x.shape, indices)
        positions, updates = tuple(index[inside] for index in positions), updates[inside]
        result = np.array(x, dtypes.widened(x.dtype), order="C")
        if self.combiner == "set":
            result[positions] = updates
        else:
            _UFUNCS[self.combiner].at(result, positions, updates.astype(result.dtype, copy=False))
        return result.astype(x.dtype, copy=False)

    def decompose(self, *operands: Array) -> Sequence[Array] | None:
        x, updates, *indices = operands
        if self.combiner == "set" and not self.unique:  # Threads write in no order.
            indices = without_repeats(self.batch_axes, x.shape[self.batch_axes :], indices)
            return [self.replace(unique=True)(x, updates, *indices)]
        if x.dtype in dtypes.NARROW_FLOATS and not self.unique:
            wide = self(convert(x, dtypes.float32), convert(updates, dtypes.float32), *indices)
            return [convert(wide, x.dtype, x.weak_type)]
        return None

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        x, updates, *indices = primals
        dx, dupdates = or_zeros(tangents[0], x.type), or_zeros(tangents[1], updates.type)
        if self.combiner in ("set", "add"):
            return self(dx, dupdates, *indices)
        gather, scatter_add = Gather(self.batch_axes), self.replace(combiner="add")
        if self.combiner == "mul":
            factors = self(full(x.type, 1), updates, *indices)
            others = mul(gather(x, *indices), self._other_factors(x.type, updates, indices))
            return scatter_add(mul(dx, factors), mul(dupdates, others), *indices)
        kept, won = equal(x, result), equal(updates, gather(result, *indices))
        ties = scatter_add(convert(kept, x.dtype), convert(won, x.dtype), *indices)
        return div(scatter_add(select(kept, dx, 0), select(won, dupdates, 0), *indices), ties)

    def _other_factors(self, x: Type, updates: Array, indices: Sequence[Array]) -> Array:
        """For each update, the product of the other updates of its position."""
        if self.unique:
            return full(updates.type, 1)
        gather, is_zero = Gather(self.batch_axes), equal(updates, 0)
        nonzero, own_zeros = select(is_zero, 1, updates), convert(is_zero, x.dtype)
        product = gather(self(full(x, 1), nonzero, *indices), *indices)

        def of_others(terms: Array) -> Array:
            totals = self.replace(combiner="add")(zeros(x), terms, *indices)
            return sub(gather(totals, *indices), terms)

        # If exactly one other factor is zero, multiply it in to keep the second derivative right.
        count, lone = of_others(own_zeros), of_others(select(is_zero, updates, 0))
        rest = div(product, nonzero)
        return select(equal(count, 0), rest, select(equal(count, 1), mul(rest, lone), 0))

    def cotangents(self, cotangent: Array, x: Any, updates: Any, *indices: Array) -> Tangents:
        if self.combiner not in ("set", "add"):
            return super().cotangents(cotangent, x, updates, *indices)
        taken = Gather(self.batch_axes)(cotangent, *indices)
        if self.combiner == "add":
            return [cotangent, taken]
        if not self.unique:
            won = is_last(self.batch_axes, cotangent.shape[self.batch_axes :], indices)
            taken = select(broadcast_in_dim(won, taken.shape, range(won.ndim)), taken, 0)
        return [self(cotangent, zeros(taken.type), *indices), taken]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self.replace(batch_axes=self.batch_axes + 1)(*all_mapped(operands, mapped, size))

    def sharding_rule(self, x: Type, updates: Type, *indices: Type) -> ShardingRule:
        rule = _lookup_rule(self.batch_axes, x, indices, splits_rows=True)
        (table, *positions), lookups = rule.operands, range(x.ndim, x.ndim + indices[0].ndim)
        labels = [table, *rule.results, *positions]
        if self.combiner != "add" or x.dtype in dtypes.BYTE_FLOATS:
            labels = [tuple(None if n in lookups else n for n in each) for each in labels]
        return ShardingRule(labels, [table], lookups, addend=0, indexed=rule.indexed)

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        x, updates, *indices = operands
        return self.bind(x, updates, *_within(blocks, self.batch_axes, x, indices))


def _block(starts: Sequence[np.ndarray], sizes: Shape, shape: Shape) -> tuple[slice, ...]:
    corner = [min(max(int(s), 0), n - k) for s, k, n in zip(starts, sizes, shape, strict=True)]
    return tuple(slice(start, start + size) for start, size in zip(corner, sizes, strict=True))


def _block_indices(starts: Sequence[Array], sizes: Shape, shape: Shape, size: int) -> list[Array]:
    """The positions of a block, for one mapped start per axis, as indices for a gather."""
    lookups = (size, *sizes)
    corners = (clamp(0, start, n - k) for start, k, n in zip(starts, sizes, shape, strict=True))
    return [
        add(broadcast_in_dim(corner, lookups, (0,)), iota(corner.dtype, lookups, axis))
        for axis, corner in enumerate(corners, 1)
    ]


def _check_block(name: str, sizes: Shape, x: Type, starts: Sequence[Type]) -> None:
    if len(sizes) != x.ndim or any(not 0 <= k <= n for k, n in zip(sizes, x.shape, strict=True)):
        raise TypeError(located(f"{name}: a block of shape {sizes} does not fit in {x}."))
    if len(starts) != x.ndim or any(s.shape or s.dtype not in dtypes.SIGNED for s in starts):
        raise TypeError(located(f"{name} needs one integer scalar per axis of {x}, not {starts}."))


class DynamicSlice(Operation):
    """`dynamic_slice(x, *starts)`: a block of the given sizes. The starts are clamped to fit."""

    sizes: Shape

    def type(self, x: Type, *starts: Type) -> Type:
        _check_block(self.name, self.sizes, x, starts)
        return x.with_shape(self.sizes)

    def numpy(self, x: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        return x[_block(starts, self.sizes, x.shape)]

    def cotangents(self, cotangent: Array, x: Type, *starts: Array) -> Tangents:
        return [dynamic_update_slice(zeros(x), cotangent, *starts)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        x, *starts = operands
        if not any(mapped[1:]):
            return DynamicSlice((size, *self.sizes))(x, zeros(Type((), dtypes.int32)), *starts)
        starts = all_mapped(starts, mapped[1:], size)
        return Gather(int(mapped[0]))(
            x, *_block_indices(starts, self.sizes, x.shape[mapped[0] :], size)
        )

    def sharding_rule(self, x: Type, *starts: Type) -> ShardingRule:
        return axis_by_axis([x, *starts], [k for k, n in enumerate(self.sizes) if n != x.shape[k]])

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        return DynamicSlice(blocks.shapes[0]).bind(*operands)


class DynamicUpdateSlice(Operation):
    """`dynamic_update_slice(x, update, *starts)`: `x` with one block replaced."""

    def type(self, x: Type, update: Type, *starts: Type) -> Type:
        _check_block(self.name, update.shape, x, starts)
        if x.dtype != update.dtype:
            raise TypeError(located(f"cannot write {update} into {x}. Convert it with astype."))
        return Type(x.shape, x.dtype, x.weak_type and update.weak_type)

    def numpy(self, x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        result = np.array(x, order="C")
        result[_block(starts, update.shape, x.shape)] = update
        return result

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        x, update, *starts = primals
        return self(or_zeros(tangents[0], x.type), or_zeros(tangents[1], update.type), *starts)

    def cotangents(self, cotangent: Array, x: Any, update: Any, *starts: Array) -> Tangents:
        block = DynamicSlice(update.shape)(cotangent, *starts)
        return [self(cotangent, zeros(block.type), *starts), block]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        x, update = all_mapped(operands[:2], mapped[:2], size)
        if not any(mapped[2:]):
            return self(x, update, zeros(Type((), dtypes.int32)), *operands[2:])
        starts = all_mapped(operands[2:], mapped[2:], size)
        indices = _block_indices(starts, update.shape[1:], x.shape[1:], size)
        return Scatter(1, "set", unique=True)(x, update, *indices)

    def sharding_rule(self, x: Type, update: Type, *starts: Type) -> ShardingRule:
        partial = [k for k, n in enumerate(update.shape) if n != x.shape[k]]
        return axis_by_axis([x, update, *starts], partial)


dynamic_update_slice = DynamicUpdateSlice()
