"""A prepared program, indexed for the questions that the later passes ask about it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from fuselet._compiler.backend import ExternKernel, KernelFinder
from fuselet._compiler.kernel_ir.index import Index, affine, axis_counters, flatten, unflatten
from fuselet._compiler.plan import Buffer, Pointer, Strided, Target
from fuselet._compiler.tuning import Tuning
from fuselet._control.barrier import Barrier
from fuselet._core.array import Literal
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.types import Type, dense_strides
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
)

PLAIN_VIEWS = (Broadcast, Reshape, Reverse, Slice, Transpose)  # Those that need no filler.
UPDATES = (Scatter, DynamicUpdateSlice)

_VECTOR = 8  # A thread of a row kernel loads so many at once, and its maps can join that kernel.


class Copied(Elementwise):
    """A copy, for a value that needs a buffer of its own."""


class GemvSum(Sum):
    """The sum over K of a matmul that is to run as a GEMV, with its neighbours fused in."""


class StridedView(NamedTuple):
    """An array as strides over the buffer of a stored variable."""

    variable: Variable
    type: Type
    start: int
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, variable: Variable, type: Type) -> StridedView:
        return cls(variable, type, 0, dense_strides(type.shape))

    @classmethod
    def at(cls, variable: Variable, type: Type, offset: Index) -> StridedView | None:
        """The window whose element `axis_counters(shape)` lies at an offset, if there is one."""
        found = affine(offset, type.shape)
        return found and cls(variable, type, *found)

    @property
    def is_dense(self) -> bool:
        whole = self.type.size == self.variable.type.size
        return whole and self == self.dense(self.variable, self.type)

    def over(self, buffer: Buffer | None = None) -> Strided:
        pointer = Pointer(
            buffer or Buffer(self.variable.type), self.start * self.type.dtype.itemsize
        )
        return Strided(pointer, self.type.dtype, self.type.shape, self.strides)


def is_unrolled(reduction: Reduction, x: Type, tuning: Tuning) -> bool:
    count = math.prod(x.shape[axis] for axis in reduction.axes)
    if reduction.axes == (x.ndim - 1,) and count == _VECTOR:
        return False
    return count <= (
        tuning.unrolled_reduction_max_length if x.ndim - 1 in reduction.axes else SHORT_AXIS
    )


class Graph:
    def __init__(self, program: Program, kernel_for: KernelFinder, target: Target) -> None:
        self.program, self.target, self.tuning = program, target, target.tuning
        self.producers = program.producers
        self.uses = program.use_counts
        found = (
            (e, kernel_for(e.primitive, [x.type for x in e.inputs])) for e in program.equations
        )
        self._externs = {id(equation): extern for equation, extern in found if extern}

    @cached_property
    def mapped(self) -> set[Variable]:
        """The values that some elementwise primitive takes."""
        maps = (e for e in self.program.equations if isinstance(e.primitive, Elementwise))
        return {x for equation in maps for x in equation.inputs if isinstance(x, Variable)}

    def extern(self, equation: Equation) -> ExternKernel | None:
        return self._externs.get(id(equation))

    def producer(self, atom: Atom, kind: type | tuple[type, ...]) -> Equation | None:
        maker = self.producers.get(atom) if isinstance(atom, Variable) else None
        return maker if maker and isinstance(maker.primitive, kind) else None

    def unshaped(self, atom: Atom) -> Variable:
        """The variable that an atom is a reshape of. The two are the same in memory."""
        while maker := self.producer(atom, Reshape):
            atom = maker.inputs[0]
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

    def updates(self, equation: Equation) -> Mapping[int, int]:
        """Which results start out as which operands."""
        if extern := self.extern(equation):
            return extern.updates
        return {0: 0} if isinstance(equation.primitive, UPDATES) else {}

    def _windows(self, operand: Atom) -> Iterator[StridedView]:
        """The ways to see an operand as strides over a value that it views, nearest first."""
        base, shape = operand, operand.type.shape
        offset = flatten(axis_counters(shape), shape)
        while isinstance(base, Variable):
            base = self.unshaped(base)
            is_part = operand.type.size < base.type.size <= self.tuning.sliced_operand_max_elements
            worthwhile = not (is_part and self.producer(base, Elementwise))
            if worthwhile and (found := StridedView.at(base, operand.type, offset)):
                yield found
            if (maker := self.producer(base, PLAIN_VIEWS)) is None:
                return
            assert isinstance(maker.primitive, PLAIN_VIEWS)
            at, base = unflatten(offset, base.type.shape), maker.inputs[0]
            offset = flatten(maker.primitive.index(at, base.type.shape), base.type.shape)

    def window(self, equation: Equation, position: int) -> StridedView:
        """Where a routine finds an operand: behind as many views as it accepts, or in a copy."""
        operand, extern = equation.inputs[position], self.extern(equation)
        assert extern is not None
        if operand.type.size and position not in extern.updates.values():
            for found in reversed(list(self._windows(operand))):
                primitive = equation.primitive
                if found.is_dense or extern.can_read(
                    primitive, position, found.over(), self.target
                ):
                    return found
        return StridedView.dense(self.unshaped(operand), operand.type)


def with_own_buffers(graph: Graph, forwarded: Sequence[bool]) -> Program:
    """Copy the values that could not have a buffer otherwise, or that must not share one.

    Those are literals, constants that get updated, and outputs, unless they may be `forwarded`: be
    an input, or the same as another output.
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
            or graph.producer(graph.unshaped(atom), Barrier)
            or (graph.unshaped(atom) in taken and not free)
        ):
            atom = fresh(atom, None)
        taken.add(graph.unshaped(atom))
        outputs.append(atom)
    return Program(graph.program.inputs, equations, outputs)
