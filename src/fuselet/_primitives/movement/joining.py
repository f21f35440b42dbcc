"""`Concatenate` and `Split`, which are each other's transposes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from fuselet._core.array import Array
from fuselet._core.primitive import Axis, Batched, Linear, Operation, Primitive, Tangents
from fuselet._core.sharding_rule import Blocks, ShardingRule, cutting_axes
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives.movement.broadcasting import all_mapped, or_zeros
from fuselet._primitives.movement.slicing import Slice
from fuselet._primitives.movement.views import replaced, without


class Concatenate(Operation):
    """Join arrays along an axis."""

    axis: int

    def type(self, *pieces: Type) -> Type:
        first = pieces[0]
        if len({(without(x.shape, [self.axis]), x.ndim, x.dtype) for x in pieces}) > 1:
            shown = ", ".join(map(str, pieces))
            raise TypeError(
                located(f"cannot concatenate {shown}: only axis {self.axis} may differ.")
            )
        shape = replaced(first.shape, self.axis, sum(x.shape[self.axis] for x in pieces))
        return Type(shape, first.dtype, all(x.weak_type for x in pieces))

    def numpy(self, *pieces: np.ndarray) -> np.ndarray:
        return np.concatenate(pieces, self.axis)

    def tangent(self, primals: Sequence[Array], tangents: Tangents, result: Array) -> Array:
        return self(*map(or_zeros, tangents, (x.type for x in primals)))

    def cotangents(self, cotangent: Array, *pieces: Array | Type) -> Tangents:
        return split(cotangent, [piece.shape[self.axis] for piece in pieces], self.axis)

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        return Concatenate(self.axis + 1)(*all_mapped(operands, mapped, size))

    def sharding_rule(self, *pieces: Type) -> ShardingRule:
        return cutting_axes(
            pieces, {self.axis: list(accumulate(x.shape[self.axis] for x in pieces))}
        )

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        if (count := blocks.count(self.axis)) == 1:
            return self.bind(*operands)
        return blocks.runs(self.axis, operands, [(0, count * blocks.shapes[0][self.axis])])


class Split(Primitive):
    """Cut an axis into pieces. Unlike slices, these transpose to one concatenation and no sum."""

    sizes: tuple[int, ...]
    axis: int

    def _slices(self, x: Shape) -> list[Slice]:
        whole = [(0, size, 1) for size in x]
        cuts = pairwise(accumulate(self.sizes, initial=0))
        return [Slice(replaced(whole, self.axis, (start, stop, 1))) for start, stop in cuts]

    def types(self, *operands: Type) -> Sequence[Type]:
        (x,) = operands
        if sum(self.sizes) != x.shape[self.axis] or min(self.sizes) < 0:
            raise ValueError(
                located(f"sizes {self.sizes} do not add up to axis {self.axis} of {x}.")
            )
        return [x.with_shape(replaced(x.shape, self.axis, size)) for size in self.sizes]

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return [piece.numpy(*operands) for piece in self._slices(operands[0].shape)]

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return [piece(*operands) for piece in self._slices(operands[0].shape)]

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        return self.bind(*primals), self.bind(or_zeros(tangents[0], primals[0].type))

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        assert isinstance(operands[0], Type)
        return [concatenate(list(map(or_zeros, cotangents, self.types(operands[0]))), self.axis)]

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return Split(self.sizes, self.axis + 1).bind(*operands), [True] * len(self.sizes)

    def sharding_rule(self, x: Type) -> ShardingRule:
        return cutting_axes([x], {self.axis: list(accumulate(self.sizes))}, len(self.sizes))

    def on_blocks(self, blocks: Blocks, *operands: Array) -> Sequence[Array]:
        if blocks.count(self.axis) == 1:
            return self.bind(*operands)
        return blocks.runs(self.axis, operands, list(pairwise(accumulate(self.sizes, initial=0))))


def concatenate(pieces: Sequence[Array], axis: int) -> Array:
    return pieces[0] if len(pieces) == 1 else Concatenate(axis)(*pieces)


def split(x: Array, sizes: Sequence[int], axis: int) -> Sequence[Array]:
    return Split(tuple(sizes), axis).bind(x)
