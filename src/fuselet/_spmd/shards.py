"""Conversions between a whole array and a rank's block. They enclose a `shard_map`'s body.

`Local` decomposes into a slice, and `Global` into an all-gather. The partitioner drops both where
the array is already sharded that way.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from fuselet._composite.base import CompositeOperation
from fuselet._core.array import Array
from fuselet._core.mesh import NamedSharding, PartitionSpec
from fuselet._core.primitive import Tangents
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import div
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import merge_into, move_axis, split_axis
from fuselet._spmd.collectives import AllGather, AxisIndex, AxisSum, NamedAxis


def cut(x: Array, axis: int, count: int) -> Array:
    """Equal blocks along an axis, stacked along a new first one."""
    return move_axis(split_axis(x, axis, count), axis, 0)


def joined(blocks: Array, axis: int) -> Array:
    """The array that `cut` took apart."""
    return merge_into(blocks, 0, axis)


def own_block(x: Array, sharding: NamedSharding) -> Array:
    for axis, name in sharding._cuts:
        along = NamedAxis.of(sharding.mesh, name)
        x = Gather(0)(cut(x, axis, along.size), AxisIndex(along)())
    return x


def whole(block: Array, sharding: NamedSharding) -> Array:
    for axis, name in reversed(sharding._cuts):
        block = joined(AllGather(NamedAxis.of(sharding.mesh, name), varies=False)(block), axis)
    return block


class _Boundary(CompositeOperation):
    sharding: NamedSharding

    @property
    def named_axes(self) -> frozenset[Hashable]:
        return frozenset([self.sharding.mesh])

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        spec = PartitionSpec(None, *self.sharding.spec)
        return self.replace(sharding=NamedSharding(self.sharding.mesh, spec))(*operands)


class Local(_Boundary):
    """This rank's block of an array."""

    def type(self, x: Type) -> Type:
        return x.with_shape(self.sharding.shard_shape(x.shape))

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return [own_block(operands[0], self.sharding)]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        for name in self.sharding._copied_along:
            cotangent = AxisSum(NamedAxis.of(self.sharding.mesh, name), bucketable=True)(cotangent)
        return [Global(self.sharding)(cotangent)]


class Global(_Boundary):
    """The array that the ranks' blocks make up."""

    def type(self, x: Type) -> Type:
        return x.with_shape(self.sharding._global_shape(x.shape))

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return [whole(operands[0], self.sharding)]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        copies = math.prod(self.sharding.mesh.shape[name] for name in self.sharding._copied_along)
        return [div(Local(self.sharding)(cotangent), copies)]
