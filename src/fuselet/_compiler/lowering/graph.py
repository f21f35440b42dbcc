"""A rewritten program with the look-ups that lowering needs, such as producers and views."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from fuselet._compiler.backend import ExternKernel, KernelFinder
from fuselet._compiler.kernel_ir.index import Index, affine, axis_counters, flatten, unflatten
from fuselet._compiler.plan import Buffer, Pointer, Strided, Target
from fuselet._control.barrier import Alias
from fuselet._core.array import Literal
from fuselet._core.dtypes import DType
from fuselet._core.primitive import Operation
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Shape, Type, dense_strides
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.indexing import DynamicUpdateSlice, Scatter
from fuselet._primitives.movement import (
    SHORT_AXIS,
    Broadcast,
    Reduction,
    Reshape,
    Reverse,
    Slice,
    Sum,
    Transpose,
    View,
)
from fuselet._primitives.window import Windows

PLAIN_VIEWS = (Broadcast, Reshape, Reverse, Slice, Transpose)  # These need no fill value.
UPDATES = (Scatter, DynamicUpdateSlice)

_VECTOR = 8  # A row of this length is one vector load, so a row kernel suits it best.


class Copied(Elementwise):
    """A copy, for a value that needs a buffer of its own."""


class GemvSum(Sum):
    """The sum over K of a matmul that is to run as a GEMV, with its neighbours fused in."""


class SkinnyMatmul(Operation):
    """Few rows [B, M, K] times a matrix [B, N, K], whose kernel computes its operands itself.

    Its result is [splits, B, M, N], or [splits, B, N, M] if `transposed`. Each split has the sums
    over one part of K.
    """

    dtype: DType
    splits: int
    transposed: bool

    def type(self, rows: Type, matrix: Type) -> Type:
        (batch, m, _), n = rows.shape, matrix.shape[1]
        return Type((self.splits, batch, *((n, m) if self.transposed else (m, n))), self.dtype)


class StridedView(NamedTuple):
    """An array as strides over the buffer of a materialised variable."""

    variable: Variable
    type: Type
    start: int
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, variable: Variable, type: Type) -> StridedView:
        return cls(variable, type, 0, dense_strides(type.shape))

    @classmethod
    def at(cls, variable: Variable, type: Type, offset: Index) -> StridedView | None:
        """The view for an offset in terms of `axis_counters(shape)`, if the offset is affine."""
        found = affine(offset, type.shape)
        return found and cls(variable, type, *found)

    @property
    def is_dense(self) -> bool:
        whole = self.type.size == self.variable.type.size
        return whole and self == self.dense(self.variable, self.type)

    def over(self, buffer: Buffer | None = None) -> Strided:
        start = Pointer(buffer or Buffer(self.variable.type), self.start * self.type.dtype.itemsize)
        return Strided(start, self.type.dtype, self.type.shape, self.strides)


@lru_cache(1024)
def _dense_offset(shape: Shape) -> Index:
    return flatten(axis_counters(shape), shape)


@lru_cache(1024)
def _viewed_offset(view: View, offset: Index, shape: Shape, source: Shape) -> Index:
    """Where an element of a view lies in its source."""
    return flatten(view.index(unflatten(offset, shape), source), source)


class Graph:
    def __init__(self, program: Program, kernel_for: KernelFinder, target: Target) -> None:
        self.program, self.target, self.tuning = program, target, target.tuning
        self.producers, self.uses = program.producers, program.use_counts
        self._externs = {
            id(e): kernel_for(e.primitive, [x.type for x in e.inputs])
            for e in program.equations
            if not isinstance(e.primitive, (Elementwise, *PLAIN_VIEWS))  # These are always fused.
        }

    @cached_property
    def pointwise_operands(self) -> set[Variable]:
        pointwise = (e for e in self.program.equations if isinstance(e.primitive, Elementwise))
        return {x for equation in pointwise for x in equation.inputs if isinstance(x, Variable)}

    @cached_property
    def returned(self) -> list[Variable]:
        """The variables whose buffers hold the outputs."""
        return list(map(self.unshaped, self.program.outputs))

    def extern(self, equation: Equation) -> ExternKernel | None:
        return self._externs.get(id(equation))

    def producer(self, atom: Atom, kind: type | tuple[type, ...]) -> Equation | None:
        producer = self.producers.get(atom) if isinstance(atom, Variable) else None
        return producer if producer and isinstance(producer.primitive, kind) else None

    def unshaped(self, atom: Atom) -> Variable:
        """The variable that an atom is a reshape of. The two are the same in memory."""
        while producer := self.producer(atom, Reshape):
            atom = producer.inputs[0]
        assert isinstance(atom, Variable)
        return atom

    def sole_source(self, atom: Atom) -> Variable | None:
        """The variable behind any reshapes, if this is its only use."""
        while isinstance(atom, Variable) and self.uses[atom] == 1:
            if (reshape := self.producer(atom, Reshape)) is None:
                return atom
            atom = reshape.inputs[0]
        return None

    def is_input(self, atom: Atom, position: int) -> bool:
        return isinstance(atom, Variable) and self.unshaped(atom) is self.program.inputs[position]

    def is_long_reduction(self, equation: Equation) -> bool:
        """Whether it is a reduction that is too long for one thread to unroll."""
        if not isinstance(reduction := equation.primitive, Reduction):
            return False
        x = equation.inputs[0].type
        count = math.prod(x.shape[axis] for axis in reduction.axes)
        is_window = bool(self.producer(equation.inputs[0], Windows))
        # Pooling also reduces a tap axis of size 1 behind the channels.
        last = max(
            (n for n in range(x.ndim) if x.shape[n] > 1 or n not in reduction.axes), default=0
        )
        if last not in reduction.axes or is_window:
            return count > SHORT_AXIS
        is_vector = len(reduction.axes) == 1 and count == _VECTOR
        return is_vector or count > self.tuning.unrolled_reduction_max_length

    def updates(self, equation: Equation) -> Mapping[int, int]:
        """Maps each result that is an in-place update to the operand that it updates."""
        if extern := self.extern(equation):
            return extern.updates
        return {0: 0} if isinstance(equation.primitive, UPDATES) else {}

    def _strided_views(self, operand: Atom) -> Iterator[StridedView]:
        """The ways to express an operand as strides over an earlier value, the nearest first."""
        base, offset = operand, _dense_offset(operand.type.shape)
        while isinstance(base, Variable):
            base = self.unshaped(base)
            is_part = operand.type.size < base.type.size <= self.tuning.sliced_operand_max_elements
            worthwhile = not (is_part and self.producer(base, Elementwise))
            if worthwhile and (found := StridedView.at(base, operand.type, offset)):
                yield found
            if (producer := self.producer(base, PLAIN_VIEWS)) is None:
                return
            shape, base = base.type.shape, producer.inputs[0]
            offset = _viewed_offset(producer.primitive, offset, shape, base.type.shape)

    def operand_view(self, equation: Equation, position: int) -> StridedView:
        """The view through which an extern kernel reads an operand, to avoid a copy if it can."""
        (primitive, inputs, _, _), extern = equation, self.extern(equation)
        operand = inputs[position]
        assert extern is not None
        base = self.unshaped(operand)
        may_stride = operand.type.size and position not in extern.updates.values()
        if may_stride and self.producer(base, PLAIN_VIEWS):
            for view in reversed(list(self._strided_views(operand))):
                if view.is_dense or extern.can_read(primitive, position, view.over(), self.target):
                    return view
        return StridedView.dense(base, operand.type)


def with_own_buffers(graph: Graph, forwarded: Sequence[bool]) -> Program:
    """Copy the values that would otherwise have no buffer, or would wrongly share one.

        zeros(n).at[i].add(u)      =>      copied(zeros(n)).at[i].add(u)

    These are literals, broadcasts that get updated, and outputs that are an input or repeat another
    output. An output that is marked in `forwarded` may keep sharing its buffer.
    """
    equations: list[Equation] = []

    def fresh(atom: Atom, user: Equation | None) -> Variable:
        copy = Variable(atom.type)
        equations.append(Equation(Copied(), (atom,), (copy,), user and user.source))
        return copy

    for equation in graph.program.equations:
        updated = graph.updates(equation).values()
        if updated or graph.extern(equation):
            inputs = (
                fresh(x, equation)
                if (isinstance(x, Literal) and (k in updated or graph.extern(equation)))
                or (k in updated and graph.producer(x, Broadcast))
                else x
                for k, x in enumerate(equation.inputs)
            )
            equation = equation._replace(inputs=tuple(inputs))
        equations.append(equation)
    outputs: list[Atom] = []
    taken = set(graph.program.inputs)
    for atom, free in zip(graph.program.outputs, forwarded, strict=True):
        if (
            isinstance(atom, Literal)
            or graph.producer(graph.unshaped(atom), Alias)
            or (graph.unshaped(atom) in taken and not free)
        ):
            atom = fresh(atom, None)
        taken.add(graph.unshaped(atom))
        outputs.append(atom)
    return Program(graph.program.inputs, equations, outputs)
