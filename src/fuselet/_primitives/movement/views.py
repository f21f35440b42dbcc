"""Views: primitives that only select elements. On a GPU they become index arithmetic.

This file has the base class and the views that keep each element exactly once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuselet._core.array import Array
from fuselet._core.primitive import Operation, Tangents
from fuselet._core.sharding_rule import ShardingRule, axis_by_axis, numbered
from fuselet._core.source import located
from fuselet._core.types import Shape, Type, dense_strides

Position = Sequence[Any]  # One integer per axis; the compiler's are symbolic, with + - * // and %.


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    """The same axes, once a mapped axis has been put in front."""
    return tuple(axis + 1 for axis in axes)


def without(values: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(value for axis, value in enumerate(values) if axis not in axes)


def replaced(values: Sequence[Any], axis: int, value: Any) -> tuple[Any, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


class View(Operation):
    """Each element of the result is one element of the first operand, or else a filler.

    The filler is the second operand, a scalar, or zero if there is none. It stands wherever `index`
    falls outside the operand, and wherever one of the `gaps` is not zero.
    """

    def shape(self, x: Shape) -> Shape:
        raise NotImplementedError

    def index(self, at: Position, x: Shape) -> Position:
        """Where in an operand of shape `x` the result's element `at` comes from."""
        raise NotImplementedError

    def gaps(self, at: Position) -> Position:
        return ()

    def type(self, x: Type, *filler: Type) -> Type:
        return x.with_shape(self.shape(x.shape))


class Reshape(View):
    """The same elements in the same order, under another shape."""

    sizes: Shape

    def shape(self, x: Shape) -> Shape:
        if math.prod(x) != math.prod(self.sizes):
            raise TypeError(located(f"cannot reshape {x} into {self.sizes}: the sizes differ."))
        return self.sizes

    def numpy(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.sizes)

    def index(self, at: Position, x: Shape) -> Position:
        flat = sum(i * stride for i, stride in zip(at, dense_strides(self.sizes), strict=True))
        return [flat // stride % size for stride, size in zip(dense_strides(x), x, strict=True)]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [reshape(cotangent, x.shape)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return reshape(operands[0], (size, *self.sizes))


class Transpose(View):
    """Axis `k` of the result is axis `order[k]` of the operand."""

    order: tuple[int, ...]

    def shape(self, x: Shape) -> Shape:
        if sorted(self.order) != list(range(len(x))):
            raise TypeError(located(f"{self.order} is no permutation of the axes of shape {x}."))
        return tuple(x[axis] for axis in self.order)

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.order.index(axis) for axis in range(len(self.order)))

    def numpy(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.order)

    def index(self, at: Position, x: Shape) -> Position:
        return [at[axis] for axis in self.inverse]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [transpose(cotangent, self.inverse)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return transpose(operands[0], (0, *shifted(self.order)))

    def sharding_rule(self, x: Type) -> ShardingRule:
        return ShardingRule([numbered(x.ndim)], [self.order])


class Reverse(View):
    """Read some axes from their far ends."""

    axes: tuple[int, ...]

    def shape(self, x: Shape) -> Shape:
        return x

    def numpy(self, x: np.ndarray) -> np.ndarray:
        return np.flip(x, self.axes)

    def index(self, at: Position, x: Shape) -> Position:
        return [x[axis] - 1 - i if axis in self.axes else i for axis, i in enumerate(at)]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [self(cotangent)]

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return Reverse(shifted(self.axes))(*operands)

    def sharding_rule(self, x: Type) -> ShardingRule:
        return axis_by_axis([x], self.axes)


def reshape(x: Array, shape: Sequence[int]) -> Array:
    shape = tuple(shape)
    return x if x.shape == shape else Reshape(shape)(x)


def transpose(x: Array, order: Sequence[int]) -> Array:
    order = tuple(order)
    return x if order == tuple(range(x.ndim)) else Transpose(order)(x)


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = list(without(range(x.ndim), [source]))
    order.insert(destination, source)
    return transpose(x, order)


def split_axis(x: Array, axis: int, groups: int) -> Array:
    """Cut an axis into two, the first of which counts groups."""
    return reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def merge_into(x: Array, source: int, axis: int) -> Array:
    """Merge the axis `source` into `axis` as its major part. `axis` counts in the result."""
    x = move_axis(x, source, axis)
    return reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def reverse(x: Array, axes: Sequence[int]) -> Array:
    return Reverse(tuple(sorted(axes)))(x) if axes else x
