"""Making axes and removing them. `Broadcast` and `Sum` are each other's transposes.

The other reductions need arithmetic for their derivatives, so they are in `_primitives.reduction`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import Blocks, ShardingRule, numbered
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives.movement.views import Position, View, reshape, shifted, without

# A GPU sums a non-final axis up to this long in one thread, in order. The CPU uses the same order.
SHORT_AXIS = 16


class Iota(Operation):
    """The integers from 0 to `size`, excluded."""

    size: int
    dtype: DType

    def type(self) -> Type:
        return Type((self.size,), dtypes.computed(self.name, self.dtype))

    def numpy(self) -> np.ndarray:
        return np.arange(self.size).astype(self.dtype)

    def sharding_rule(self) -> ShardingRule:
        return ShardingRule([], [(0,)])

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        return [blocks.positions(0, self.size // blocks.count(0), self.dtype)]


class Broadcast(View):
    """Repeat an array along new axes. Its own axes, in order, become `axes` of the result."""

    sizes: Shape
    axes: tuple[int, ...]

    def shape(self, x: Shape) -> Shape:
        return self.sizes

    def numpy(self, x: np.ndarray) -> np.ndarray:
        shape = [size if axis in self.axes else 1 for axis, size in enumerate(self.sizes)]
        return np.broadcast_to(x.reshape(shape), self.sizes)

    def index(self, at: Position, x: Shape) -> Position:
        return [at[axis] for axis in self.axes]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [reduce_sum(cotangent, without(range(len(self.sizes)), self.axes))]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return Broadcast((size, *self.sizes), (0, *shifted(self.axes)))(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        return ShardingRule([self.axes], [numbered(len(self.sizes))])

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        return Broadcast(blocks.shapes[0], self.axes).bind(*operands)


class Reduction(Operation):
    """Combine the elements along `axes`, in any order. Narrow floats accumulate in float32."""

    axes: tuple[int, ...]

    def identity(self, dtype: DType) -> Any:
        raise NotImplementedError

    def type(self, x: Type) -> Type:
        dtypes.computed(self.name, x.dtype)
        return x.with_shape(without(x.shape, self.axes))

    def unreduced(self, result: Array, shape: Shape) -> Array:
        """Broadcast a result back along the axes that were reduced."""
        return broadcast_in_dim(result, shape, without(range(len(shape)), self.axes))

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return self.replace(axes=shifted(self.axes))(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        combine = None if isinstance(self, Sum) else self.replace(axes=(0,))
        kept = without(range(x.ndim), self.axes)
        return ShardingRule([numbered(x.ndim)], [kept], self.axes, combine)


class Sum(Reduction):
    def identity(self, dtype: DType) -> Any:
        return 0

    def numpy(self, x: np.ndarray) -> np.ndarray:
        if x.dtype == dtypes.float32 and len(self.axes) == 1 and self.axes[0] < x.ndim - 1:
            terms = np.moveaxis(x, self.axes[0], 0)
            if 0 < len(terms) <= SHORT_AXIS:
                return np.asarray(sum(terms))
        # NumPy sums pairwise along the last axis only; float64 keeps the other axes as exact.
        wide = dtypes.widest(x.dtype)
        total = np.sum(x.astype(dtypes.widened(x.dtype), copy=False), self.axes, wide)
        return np.asarray(total).astype(x.dtype)

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [self.unreduced(cotangent, x.shape)]


def iota(dtype: DType, shape: Shape, axis: int = 0) -> Array:
    """Each element's own position along an axis."""
    return broadcast_in_dim(Iota(shape[axis], dtype)(), shape, (axis,))


def broadcast_in_dim(x: Array, shape: Sequence[int], axes: Sequence[int]) -> Array:
    """Axis `k` of `x` becomes axis `axes[k]` of the result, stretched if its size is 1."""
    shape = tuple(shape)
    fits = (n in (1, shape[axis]) for n, axis in zip(x.shape, axes, strict=False))
    if len(axes) != x.ndim or not all(fits) or list(axes) != sorted(set(axes)):
        raise ValueError(located(f"cannot broadcast {x.shape} to {shape} along {tuple(axes)}."))
    kept = tuple(axis for n, axis in zip(x.shape, axes, strict=True) if n == shape[axis])
    if len(kept) == len(shape):
        return x
    return Broadcast(shape, kept)(reshape(x, [shape[axis] for axis in kept]))


def broadcast_to(x: Array, shape: Sequence[int]) -> Array:
    """Broadcast as NumPy does, matching axes from the last."""
    if x.shape == shape:
        return x
    if shape and not x.ndim:
        return Broadcast(tuple(shape), ())(x)
    if x.ndim > len(shape):
        raise ValueError(located(f"cannot broadcast {x.shape} to {tuple(shape)}, with fewer axes."))
    return broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))


def stacked(x: Array, size: int) -> Array:
    """Copies of `x` along a new first axis."""
    return Broadcast((size, *x.shape), shifted(range(x.ndim)))(x)


def all_mapped(operands: Sequence[Array], mapped: Sequence[bool], size: int) -> list[Array]:
    """The operands of a batching rule, with the mapped axis added to those that lack it."""
    return [x if flag else stacked(x, size) for x, flag in zip(operands, mapped, strict=True)]


def full(type: Type, value: Any) -> Array:
    return broadcast_to(Literal(value, type.dtype, type.weak_type), type.shape)


def zeros(type: Type) -> Array:
    return full(type, 0)


def or_zeros(tangent: Array | None, type: Type) -> Array:
    return zeros(type) if tangent is None else tangent


def reduce_sum(x: Array, axes: Sequence[int]) -> Array:
    return Sum(tuple(sorted(axes)))(x) if axes else x
