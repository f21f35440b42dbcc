"""Collectives over a named axis: the ranks of a mesh, or the examples of a `vmap`.

A `vmap` turns them into plain primitives, and a mesh into an `Exchange`. Either way, a transposed
program gives each rank the derivative of the sum over all ranks with respect to its own values.
"""

from __future__ import annotations

import builtins
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar, cast

import numpy as np

from fuselet._composite.base import CompositeOperation
from fuselet._core import dtypes, job
from fuselet._core.array import Array, Literal
from fuselet._core.job import Kind, Pairs, peers
from fuselet._core.mesh import Groups, Mesh
from fuselet._core.primitive import Axis, Batched, Operation, Record, Tangents
from fuselet._core.program import Program
from fuselet._core.source import located
from fuselet._core.types import Shape, Type
from fuselet._primitives.complex import by_parts
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import (
    all_mapped,
    concatenate,
    iota,
    move_axis,
    reduce_sum,
    reshape,
    slice_axis,
    zeros,
)


def unbound(name: Hashable) -> Exception:
    advice = f"Call this inside shard_map, or vmap(..., axis_name={name!r})."
    return NameError(located(f"unbound axis name: {name}. {advice}"))


class NamedAxis(Record):
    """An axis of a mesh or, without one, of a `vmap`."""

    size: int
    name: Hashable
    mesh: Mesh | None = None

    @classmethod
    def of(cls, mesh: Mesh, name: Any) -> NamedAxis:
        return cls(mesh.shape[name], name, mesh)


class Collective(CompositeOperation):
    """A subclass defines `on_mesh` for a mesh axis, and `over_examples` for a `vmap` axis."""

    axis: NamedAxis
    kind: ClassVar[Kind]
    stacked: ClassVar[tuple[int, int]] = 0, 0  # Whether the operand, and the result, have the axis.

    @property
    def named_axes(self) -> frozenset[Hashable]:
        return frozenset([self.axis.name])

    def type(self, x: Type) -> Type:
        before, after = self.stacked
        return x.with_shape((self.axis.size,) * after + x.shape[before:])

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        if self.axis.mesh is None:
            raise unbound(self.axis.name)
        return super().evaluate(operands)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        if self.axis.mesh is None:
            raise unbound(self.axis.name)
        return [self.on_mesh(self.axis.mesh, *operands)]

    def on_mesh(self, mesh: Mesh, *operands: Array) -> Array:
        return self.exchanged(mesh, operands[0])

    def exchanged(self, mesh: Mesh, x: Array, pairs: Pairs = ()) -> Array:
        shape = self.type(x.type).shape
        if self.axis.size == 1 or not x.size:
            return reshape(x, shape)
        return self.exchange(self.kind, mesh._groups(self.axis.name), shape, pairs)(x)

    @property
    def exchange(self) -> builtins.type[Exchange]:
        return Exchange

    def over_examples(self, *wholes: Array) -> tuple[Array, bool]:
        """The result when the axis is the first of the operands, and whether it has that axis."""
        raise NotImplementedError

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        if axis.name == self.axis.name and self.axis.mesh is None:
            result, varies = self.over_examples(*all_mapped(operands, mapped, axis.size))
            return [result], [varies]
        before, after = self.stacked
        return [move_axis(self(*(move_axis(x, 0, before) for x in operands)), after, 0)], [True]


class AxisIndex(Collective):
    """Each rank's position."""

    def type(self) -> Type:  # type: ignore[override]
        return Type((), dtypes.int32)

    def on_mesh(self, mesh: Mesh, *operands: Array) -> Array:
        return Literal(mesh._position(self.axis.name), dtypes.int32)

    def over_examples(self, *wholes: Array) -> tuple[Array, bool]:
        return iota(dtypes.int32, (self.axis.size,)), True


class Vary(Collective):
    """The identity, whose result counts as varying between ranks."""

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [cotangent]

    def on_mesh(self, mesh: Mesh, *operands: Array) -> Array:
        return operands[0]

    def over_examples(self, *wholes: Array) -> tuple[Array, bool]:
        return wholes[0], True


class CollectiveSum(Collective):
    """A sum over ranks. Dtypes that MPI or NCCL cannot add are widened first."""

    bucketable: bool = False  # Whether `buckets` may merge it with other sums.

    def on_mesh(self, mesh: Mesh, *operands: Array) -> Array:
        (x,) = operands
        if x.dtype.itemsize >= 4 or x.dtype in (dtypes.float16, dtypes.bfloat16):
            return by_parts(lambda part: self.exchanged(mesh, part), x)
        wide = convert(x, dtypes.float32 if x.dtype in dtypes.FLOATS else dtypes.int32)
        return convert(self.exchanged(mesh, wide), x.dtype)


class AxisSum(CollectiveSum):
    """All-reduce: the sum over all ranks."""

    kind = "all_reduce"

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [self(cotangent)]

    def over_examples(self, *wholes: Array) -> tuple[Array, bool]:
        return reduce_sum(wholes[0], (0,)), False


class SumScatter(CollectiveSum):
    """Reduce-scatter: each rank's own row of the sum over all ranks."""

    kind, stacked = "reduce_scatter", (1, 0)

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [AllGather(self.axis)(cotangent)]

    def over_examples(self, *wholes: Array) -> tuple[Array, bool]:
        return reduce_sum(wholes[0], (0,)), True


class AllGather(Collective):
    """The values of all ranks, stacked along a new first axis."""

    kind, stacked = "all_gather", (0, 1)
    varies: bool = True  # Whether the result still counts as different on each rank.

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [SumScatter(self.axis)(cotangent)]

    def over_examples(self, *wholes: Array) -> tuple[Array, bool]:
        return wholes[0], False


class Prefetch(AllGather):
    """An all-gather of a weight, which `ordering` starts ahead of its use."""

    large_bytes: ClassVar[int] = 1 << 20  # Smaller results are gathered at the start, and kept.

    @property
    def exchange(self) -> builtins.type[Exchange]:
        return PlacedExchange


class AllToAll(Collective):
    """Row j of rank i becomes row i of rank j."""

    kind, stacked = "all_to_all", (1, 1)

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [self(cotangent)]

    def over_examples(self, *wholes: Array) -> tuple[Array, bool]:
        return move_axis(wholes[0], 0, 1), True


class Permute(Collective):
    """The value of the rank that sends to this one, or zeros if none does."""

    kind = "permute"
    pairs: Pairs

    def cotangents(self, cotangent: Array, x: Type) -> Tangents:
        return [Permute(self.axis, tuple((to, sender) for sender, to in self.pairs))(cotangent)]

    def on_mesh(self, mesh: Mesh, *operands: Array) -> Array:
        (x,) = operands
        moved = self.exchanged(mesh, x, self.pairs) if self.pairs else x
        _, sender = peers(self.pairs, mesh._position(self.axis.name))
        return zeros(x.type) if sender is None else moved

    def over_examples(self, *wholes: Array) -> tuple[Array, bool]:
        (x,), senders = wholes, {to: sender for sender, to in self.pairs}
        nothing = zeros(x.type.with_shape((1, *x.shape[1:])))
        rows = [
            slice_axis(x, 0, senders[to], senders[to] + 1) if to in senders else nothing
            for to in range(self.axis.size)
        ]
        return concatenate(rows, 0), True


class Exchange(Operation):
    """One MPI or NCCL call. It counts as an effect, so all ranks keep the same order of calls."""

    kind: Kind
    groups: Groups
    shape: Shape  # Of the result.
    pairs: Pairs = ()

    @property
    def has_effects(self) -> bool:
        return True

    def type(self, x: Type) -> Type:
        return x.with_shape(self.shape)

    def numpy(self, x: np.ndarray) -> np.ndarray:
        return job.current.exchange(self.kind, self.groups, self.pairs, x, self.shape)


class PlacedExchange(Exchange):
    """One that starts where the program has it, and not as soon as its operand is ready."""


def communication(program: Program) -> Iterator[str]:
    """A description of each collective that needs other ranks. It is the same on all of them."""
    for primitive, inputs, _, _ in program.equations:
        is_exchange = isinstance(primitive, Collective) and hasattr(primitive, "kind")
        if is_exchange and (axis := cast(Collective, primitive).axis).mesh and axis.size > 1:
            yield f"{primitive.name} {inputs[0].type} {axis.mesh._groups(axis.name)}"
        for body in primitive.programs:
            yield from communication(body)
