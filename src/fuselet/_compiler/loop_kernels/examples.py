"""Finds the axes along which a loop is many independent loops, whether or not `vmap` made them.

    y: [8192, 2], k: [7, 16384] = reshape(ks)     =>     8192 examples, 2 apart in both y and k

An axis is known by its stride in each array that has it, so that it survives a reshape. It starts
at one of the loop's results, and spreads through every equation in both directions. The units of a
recurrent cell are such an axis too, but for their matmul: a cluster divides them among its blocks,
which send each other their parts of that one operand.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fuselet._compiler.lowering.graph import PLAIN_VIEWS
from fuselet._control.barrier import Barrier
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import AnyRunning, While
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Shape, dense_strides
from fuselet._primitives.cumulative import Cumulative
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.indexing import DynamicSlice, DynamicUpdateSlice, Gather, Scatter
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import (
    Broadcast,
    Concatenate,
    Iota,
    Pad,
    Reduction,
    Reshape,
    Reverse,
    Slice,
    Sum,
    Transpose,
    without,
)
from fuselet._primitives.reduction import Maximum, Minimum, Product
from fuselet._transforms.edit import variables

SUPPORTED = (
    *(Elementwise, *PLAIN_VIEWS, Pad, Concatenate, Iota, Barrier, Scan, While, Cond),
    *(Sum, Product, Maximum, Minimum, Cumulative, Matmul),
    *(Gather, Scatter, DynamicSlice, DynamicUpdateSlice),
)
_MOST_POOLED = 4  # Each element of a reduction over all examples costs a barrier of the whole grid.

# Axes that correspond, one to one. Each is the position of an operand or result, and an axis.
Link = Sequence[tuple[int, int]]


class ExampleAxis(NamedTuple):
    size: int
    strides: dict[Variable, int]
    totals: frozenset[Variable]  # The results of reductions over it.
    must_pool: bool  # False if those only say that some example still runs.
    # For a cluster's axis, the operands that are needed whole: a result of each, and its position.
    gathered: frozenset[tuple[Variable, int]] = frozenset()


def nested_equations(program: Program) -> Iterator[Equation]:
    for equation in program.equations:
        yield equation
        for body in equation.primitive.programs:
            yield from nested_equations(body)


def locate(shape: Shape, stride: int, size: int) -> tuple[int, int] | None:
    """The axis that holds the examples, and how many of its elements lie between two of them."""
    for axis, step in enumerate(dense_strides(shape)):
        if stride % step == 0 and step * shape[axis] % (stride * size) == 0:
            return axis, stride // step
    return None


def _links(equation: Equation) -> list[Link]:
    """An axis that is in no link is mixed. One that is alone in its link is made or reduced."""
    primitive, shapes = equation.primitive, [x.type.shape for x in equation.inputs]
    y, shape = len(shapes), equation.outputs[0].type.shape
    shapes, rank, everything = [*shapes, shape], len(shape), range(y + 1)

    def alike(positions: Sequence[int], axes: Sequence[int]) -> list[Link]:
        return [[(k, axis) for k in positions if shapes[k]] for axis in axes]

    match primitive:
        case Broadcast(axes=axes):
            made = alike([y], without(range(rank), axes))
            return [*([(0, k), (y, n)] for k, n in enumerate(axes)), *made]
        case Transpose(order=order):
            return [[(0, k), (y, n)] for n, k in enumerate(order)]
        case Reverse(axes=axes):
            return alike(everything, without(range(rank), axes))
        case Cumulative(axis=mixed):
            return alike(everything, without(range(rank), [mixed]))
        case DynamicSlice() | DynamicUpdateSlice():
            whole = [n for n in range(rank) if len({each[n] for each in shapes if each}) == 1]
            return alike(everything, whole)
        case Reduction(axes=axes):
            others = without(range(len(shapes[0])), axes)
            return [*([(0, k), (y, n)] for n, k in enumerate(others)), *alike([0], axes)]
        case Matmul():
            sides = alike([0, y], [rank - 2]) + alike([1, y], [rank - 1])
            return alike(everything, range(rank - 2)) + sides
        case Gather(batch_axes=batch) | Scatter(batch_axes=batch):
            is_gather = isinstance(primitive, Gather)
            tables, rows, indices = ([0], y, range(1, y)) if is_gather else ([0, y], 1, range(2, y))
            lookups = len(shapes[y - 1])
            shift, rest = batch + len(indices) - lookups, range(lookups, len(shapes[rows]))
            return [
                *alike(everything, range(batch)),
                *alike([rows, *indices], range(batch, lookups) if is_gather else ()),
                *([(rows, n), *((k, n + shift) for k in tables)] for n in rest),
            ]
    return alike(everything, range(rank))


def _grain(primitive: Primitive, axis: int) -> int:
    """A slice or a pad must take or add whole runs of the examples, whose length divides this."""
    if isinstance(primitive, Slice):
        start, stop, step = primitive.spans[axis]
        return math.gcd(start, stop) if step == 1 else 1
    if isinstance(primitive, Pad):
        before, after, between = primitive.widths[axis]
        return 1 if between else math.gcd(before, after)
    return 0


def _twins(equation: Equation) -> Iterator[Sequence[Atom]]:
    """Arrays in which the examples have one stride. A stack has it too, as its rows are dense."""
    primitive, inputs, outputs, _ = equation
    if isinstance(primitive, Reshape | Barrier):
        yield from zip(inputs, outputs, strict=True)
    elif isinstance(primitive, Cond):
        yield from zip(inputs[1:], *(body.inputs for body in primitive.programs), strict=True)
        yield from zip(outputs, *(body.outputs for body in primitive.programs), strict=True)
    elif isinstance(primitive, Scan | While):
        carries = primitive.carries if isinstance(primitive, Scan) else len(outputs)
        yield from zip(inputs, *(body.inputs for body in primitive.programs), strict=True)
        yield from zip(outputs, primitive.body.outputs, strict=True)
        yield from zip(inputs[primitive.consts :], outputs[:carries], strict=False)


class Spreader:
    """Finds the axes of a program of one loop."""

    def __init__(self, program: Program) -> None:
        self.twins: dict[Atom, list[Atom]] = defaultdict(list)
        self.uses: dict[Variable, list[tuple[Equation, int, list[Link]]]] = defaultdict(list)
        for equation in nested_equations(program):
            primitive, inputs, outputs, _ = equation
            if primitive.programs or isinstance(primitive, Reshape | Barrier):
                for group in map(variables, _twins(equation)):
                    for x in group:
                        self.twins[x] += group
                continue
            links = _links(equation)
            for position, atom in enumerate((*inputs, *outputs)):
                if isinstance(atom, Variable):
                    self.uses[atom].append((equation, position, links))
        loop, _, results, _ = program.equations[0]
        assert isinstance(loop, Scan | While)
        starts = [
            (y, stride, size)
            for y, row in zip(results, loop.body.output_types, strict=True)
            for size, stride in zip(row.shape, dense_strides(row.shape), strict=True)
        ]
        self.starts = sorted((x for x in starts if x[2] > 1), key=lambda start: -start[2])

    def _spread(self, start: Variable, stride: int, size: int, gathers: bool) -> ExampleAxis | None:
        strides: dict[Variable, int] = {}
        crossing: list[tuple[Equation, int]] = []
        pending: list[tuple[Atom, int]] = [(start, stride)]
        while pending:
            x, stride = pending.pop()
            assert isinstance(x, Variable)
            if strides.get(x) == stride:
                continue
            if x in strides or (found := locate(x.type.shape, stride, size)) is None:
                return None
            strides[x], (axis, within) = stride, found
            pending += ((twin, stride) for twin in self.twins.get(x, ()))
            for equation, position, links in self.uses[x]:
                primitive, atoms = equation.primitive, (*equation.inputs, *equation.outputs)
                link = next((each for each in links if (position, axis) in each), ())
                is_crossed = len(link) < 2 and isinstance(primitive, Reduction | Matmul)
                if is_crossed and (link or gathers):
                    crossing.append((equation, position))
                elif not link or _grain(primitive, axis) % (within * size):
                    return None
                pending += (
                    (atoms[k], dense_strides(atoms[k].type.shape)[n] * within) for k, n in link
                )
        if gathers:
            gathered = frozenset((equation.outputs[0], k) for equation, k in crossing)
            return ExampleAxis(size, strides, frozenset(), False, gathered)
        must_pool = not all(isinstance(e.primitive, AnyRunning) for e, _ in crossing)
        return ExampleAxis(size, strides, frozenset(e.outputs[0] for e, _ in crossing), must_pool)

    def example_axes(self) -> list[ExampleAxis]:
        """They do not overlap, and the longest comes first."""
        found: list[ExampleAxis] = []
        for y, stride, size in self.starts:
            if any(axis.strides.get(y) == stride for axis in found):
                continue
            new = self._spread(y, stride, size, False)
            if not (new and can_pool([new])) or any(_overlap(new, axis) for axis in found):
                continue
            # Arrays that never meet can share their examples.
            apart = (
                x for x in found if x.size == size and x.strides.keys().isdisjoint(new.strides)
            )
            if (same := next(apart, None)) is None:
                found.append(new)
            else:
                totals, pools = same.totals | new.totals, same.must_pool or new.must_pool
                joined = ExampleAxis(size, same.strides | new.strides, totals, pools)
                found[found.index(same)] = joined
        return found

    def cluster_axis(self, others: Sequence[ExampleAxis]) -> ExampleAxis | None:
        """An axis that only matmuls and reductions mix, beside some axes of examples."""
        for y, stride, size in self.starts:
            if not any(axis.strides.get(y) == stride for axis in others):
                new = self._spread(y, stride, size, True)
                if new and new.gathered and not any(_overlap(new, axis) for axis in others):
                    return new
        return None


def can_pool(axes: Sequence[ExampleAxis]) -> bool:
    """Whether each reduction over these axes is one that the whole grid can make, if any has to."""
    return not any(axis.must_pool for axis in axes) or all(
        total.type.size <= _MOST_POOLED
        and total.type.dtype.itemsize <= 4
        and not any(total in axis.strides for axis in axes)
        for reduced in axes
        for total in reduced.totals
    )


def _overlap(a: ExampleAxis, b: ExampleAxis) -> bool:
    pairs = ((a.strides[x], b.strides[x]) for x in a.strides.keys() & b.strides.keys())
    return any(s % (t * b.size) and t % (s * a.size) for s, t in pairs)
