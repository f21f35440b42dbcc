"""A prepared program, indexed for the questions that the later passes ask about it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from fuselet._compiler.index import Index, affine, axis_counters, flatten, unflatten
from fuselet._compiler.plan import Buffer, Pointer, Strided, Target
from fuselet._compiler.rewrite import count_uses
from fuselet._compiler.routine import Library, Routine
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
    Transpose,
)

PLAIN_VIEWS = (Broadcast, Reshape, Reverse, Slice, Transpose)  # Those that need no filler.
UPDATES = (Scatter, DynamicUpdateSlice)

_CHEAP = 1 << 16  # Of so few elements, each user computes its own part, saving a launch.
_UNROLLED = 9  # The most elements that one thread reduces alone: a pooling window of 3 by 3.
_VECTOR = 8  # A thread of a row kernel loads so many at once, and its maps can join that kernel.


class Fresh(Elementwise):
    """A copy, for a value that needs a buffer of its own."""

    @property
    def cuda(self) -> str:
        return "{0}"


class Window(NamedTuple):
    """An array as strides over the buffer of a stored variable."""

    variable: Variable
    type: Type
    start: int
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, variable: Variable, type: Type) -> Window:
        return cls(variable, type, 0, dense_strides(type.shape))

    @classmethod
    def at(cls, variable: Variable, type: Type, offset: Index) -> Window | None:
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


def is_unrolled(reduction: Reduction, x: Type) -> bool:
    count = math.prod(x.shape[axis] for axis in reduction.axes)
    if reduction.axes == (x.ndim - 1,) and count == _VECTOR:
        return False
    return count <= (_UNROLLED if x.ndim - 1 in reduction.axes else SHORT_AXIS)


class Graph:
    def __init__(self, program: Program, library: Library, target: Target) -> None:
        self.program, self.target = program, target
        self.makers = {v: equation for equation in program.equations for v in equation.outputs}
        self.uses = count_uses(program)
        found = ((e, library(e.primitive, [x.type for x in e.inputs])) for e in program.equations)
        self._routines = {id(equation): routine for equation, routine in found if routine}

    @cached_property
    def mapped(self) -> set[Variable]:
        """The values that some elementwise primitive takes."""
        maps = (e for e in self.program.equations if isinstance(e.primitive, Elementwise))
        return {x for equation in maps for x in equation.inputs if isinstance(x, Variable)}

    def routine(self, equation: Equation) -> Routine | None:
        return self._routines.get(id(equation))

    def made_by(self, atom: Atom, kind: type | tuple[type, ...]) -> Equation | None:
        maker = self.makers.get(atom) if isinstance(atom, Variable) else None
        return maker if maker and isinstance(maker.primitive, kind) else None

    def unshaped(self, atom: Atom) -> Variable:
        """The variable that an atom is a reshape of. The two are the same in memory."""
        while maker := self.made_by(atom, Reshape):
            atom = maker.inputs[0]
        assert isinstance(atom, Variable)
        return atom

    def sole_source(self, atom: Atom) -> Variable | None:
        """The variable behind any reshapes, if this is its only use."""
        while isinstance(atom, Variable) and self.uses[atom] == 1:
            if (reshape := self.made_by(atom, Reshape)) is None:
                return atom
            atom = reshape.inputs[0]
        return None

    def is_input(self, atom: Atom, position: int) -> bool:
        return isinstance(atom, Variable) and self.unshaped(atom) is self.program.inputs[position]

    def updates(self, equation: Equation) -> Mapping[int, int]:
        """Which results start out as which operands."""
        if routine := self.routine(equation):
            return routine.updates
        return {0: 0} if isinstance(equation.primitive, UPDATES) else {}

    def _windows(self, operand: Atom) -> Iterator[Window]:
        """The ways to see an operand as strides over a value that it views, nearest first."""
        base, shape = operand, operand.type.shape
        offset = flatten(axis_counters(shape), shape)
        while isinstance(base, Variable):
            base = self.unshaped(base)
            is_part = operand.type.size < base.type.size <= _CHEAP
            worthwhile = not (is_part and self.made_by(base, Elementwise))
            if worthwhile and (found := Window.at(base, operand.type, offset)):
                yield found
            if (maker := self.made_by(base, PLAIN_VIEWS)) is None:
                return
            assert isinstance(maker.primitive, PLAIN_VIEWS)
            at, base = unflatten(offset, base.type.shape), maker.inputs[0]
            offset = flatten(maker.primitive.index(at, base.type.shape), base.type.shape)

    def window(self, equation: Equation, position: int) -> Window:
        """Where a routine finds an operand: behind as many views as it accepts, or in a copy."""
        operand, routine = equation.inputs[position], self.routine(equation)
        assert routine is not None
        if operand.type.size and position not in routine.updates.values():
            for found in reversed(list(self._windows(operand))):
                primitive = equation.primitive
                if found.is_dense or routine.reads(primitive, position, found.over(), self.target):
                    return found
        return Window.dense(self.unshaped(operand), operand.type)


def with_own_buffers(graph: Graph, forwarded: Sequence[bool]) -> Program:
    """Copy the values that could not have a buffer otherwise, or that must not share one.

    Those are literals, constants that get updated, and outputs, unless they may be `forwarded`: be
    an input, or the same as another output.
    """
    equations: list[Equation] = []

    def fresh(atom: Atom, user: Equation | None) -> Variable:
        copy = Variable(atom.type)
        equations.append(Equation(Fresh(), (atom,), (copy,), user and user.source))
        return copy

    for equation in graph.program.equations:
        updated = graph.updates(equation).values()
        if updated or graph.routine(equation):
            inputs = (
                fresh(x, equation)
                if (isinstance(x, Literal) and (k in updated or graph.routine(equation)))
                or (k in updated and graph.made_by(x, Broadcast))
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
            or graph.made_by(graph.unshaped(atom), Barrier)
            or (graph.unshaped(atom) in taken and not free)
        ):
            atom = fresh(atom, None)
        taken.add(graph.unshaped(atom))
        outputs.append(atom)
    return Program(graph.program.inputs, equations, outputs)
