"""Conversions between a whole array and a rank's block, and between the blocks of two layouts.

`Local` and `Global` enclose a `shard_map`'s body, and `Constrain` asks for a sharding. The
partitioner replaces all three. On a single device they decompose into a slice, an all-gather and
nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fuselet._composite.base import CompositeOperation
from fuselet._control.call import inlined
from fuselet._core.array import Array
from fuselet._core.device import Registry
from fuselet._core.interpreter import gathered
from fuselet._core.mesh import NamedSharding, PartitionSpec
from fuselet._core.primitive import Axis, Batched, Primitive, Tangents
from fuselet._core.program import Program, Variable
from fuselet._core.sharding import Sharding
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import div
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import merge_into, move_axis, split_axis
from fuselet._spmd.collectives import AllGather, AllToAll, AxisIndex, AxisSum, NamedAxis, SumScatter
from fuselet._spmd.layouts import Cut, Layout, layout_of, moves
from fuselet._spmd.trading import traded


def cut(x: Array, axis: int, count: int, outer: int = 1) -> Array:
    """Equal blocks along an axis, stacked along a new first one. Each has `outer` runs."""
    if outer == 1:
        return move_axis(split_axis(x, axis, count), axis, 0)
    runs = cut(split_axis(x, axis, outer), axis + 1, count)
    return merge_into(runs, axis + 1, axis + 1)


def joined(blocks: Array, axis: int, outer: int = 1) -> Array:
    """The array that `cut` took apart."""
    if outer == 1:
        return merge_into(blocks, 0, axis)
    return merge_into(joined(split_axis(blocks, axis + 1, outer), axis + 1), axis, axis)


def _runs(of: Cut, layout: Layout) -> int:
    """The cut's `outer` within a block of the layout."""
    earlier = (x.along.size for x in layout if x.axis == of.axis and x.outer < of.outer)
    return of.outer // math.prod(earlier)


def _interleaved_anew(block: Array, old: Cut, new: Cut) -> Array:
    """The block under another cut of the same axis, which has no further cuts."""
    ranks = old.along.size
    numbers = np.arange(math.lcm(old.outer, new.outer) * ranks)
    held, wanted = (
        numbers.reshape(x.outer, ranks, -1).swapaxes(0, 1).reshape(ranks, -1).tolist()
        for x in (old, new)
    )
    return traded(block, old.axis, old.along, held, wanted)


def resharded(
    block: Array,
    layout: Layout,
    wanted: Layout,
    unsummed: Sequence[NamedAxis] = (),
    gather: type[AllGather] = AllGather,
) -> Array:
    """This rank's block in another layout. Along `unsummed`, the ranks' blocks are added up."""
    for kind, along, before, after in moves(layout, wanted, unsummed):
        if kind == "permute":
            block = _interleaved_anew(block, *(x for x in (*before, *after) if x.along == along))
            continue
        for new in (x for x in after if x not in before):
            block = cut(block, new.axis, along.size, _runs(new, before))
        match kind:
            case None:
                block = Gather(0)(block, AxisIndex(along)())
            case "reduce_scatter":
                block = SumScatter(along, bucketable=True)(block)
            case "all_reduce":
                block = AxisSum(along, bucketable=True)(block)
            case "all_to_all":
                block = AllToAll(along)(block)
            case "all_gather":
                block = gather(along, varies=False)(block)
        for old in (x for x in before if x not in after):
            block = joined(block, old.axis, _runs(old, after))
    return block


class _Boundary(CompositeOperation):
    sharding: NamedSharding

    @property
    def named_axes(self) -> frozenset[Hashable]:
        return frozenset([self.sharding.mesh])

    def batched(self, operands: Sequence[Array], mapped: Sequence[bool], size: int) -> Array:
        spec = PartitionSpec(PartitionSpec.UNCONSTRAINED, *self.sharding.spec)
        return self.replace(sharding=NamedSharding(self.sharding.mesh, spec))(*operands)


class Constrain(_Boundary):
    """The identity, whose result has a sharding. So has its cotangent."""

    def type(self, x: Type) -> Type:
        return x

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        device, arrays = gathered(operands)
        return Registry.mesh_device(device)._apply(self, arrays)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return operands

    def cotangents(self, cotangent: Array, *operands: Any) -> Tangents:
        return [self(cotangent)]


class Local(_Boundary):
    """This rank's block of an array."""

    def type(self, x: Type) -> Type:
        return x.with_shape(self.sharding.shard_shape(x.shape))

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return [resharded(operands[0], (), layout_of(self.sharding))]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        for name in self.sharding._copied_along:
            cotangent = AxisSum(NamedAxis.of(self.sharding.mesh, name), bucketable=True)(cotangent)
        return [Global(self.sharding)(cotangent)]


class Global(_Boundary):
    """The array that the ranks' blocks make up."""

    def type(self, x: Type) -> Type:
        return x.with_shape(self.sharding._global_shape(x.shape))

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return [resharded(operands[0], layout_of(self.sharding), ())]

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        copies = math.prod(self.sharding.mesh.shape[name] for name in self.sharding._copied_along)
        return [div(Local(self.sharding)(cotangent), copies)]


class Inspect(Primitive):
    """Has the partitioner tell a function which sharding it chose for the operand."""

    callback: Callable[[Sharding], object]

    opaque_fields = ("callback",)

    @property
    def has_effects(self) -> bool:
        return True

    @property
    def named_axes(self) -> frozenset[Hashable]:
        return frozenset([Inspect])  # A program that names an axis is partitioned.

    def types(self, *operands: Type) -> Sequence[Type]:
        return ()

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        self.callback(operands[0].sharding)
        return ()

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        return self.bind(*primals), ()

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        return self.bind(*operands), ()


def asked_shardings(program: Program) -> list[NamedSharding | None]:
    """For each output, the sharding of the constraint or the `shard_map` that gives it, if any."""
    program = inlined(program)
    made = (program.producers.get(y) if isinstance(y, Variable) else None for y in program.outputs)
    last = (equation and equation.primitive for equation in made)
    return [x.sharding if isinstance(x, Constrain | Global) else None for x in last]
