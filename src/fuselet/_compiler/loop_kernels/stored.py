"""Chooses which values of a loop's body get a slot, and when a slot may be overwritten.

A value is computed in place of its use, if one statement needs each of its elements once.
"""

from __future__ import annotations

import math
from collections.abc import Hashable

from fuselet._compiler.loop_kernels.share import AllGather, Numbers, Pool, TensorProduct
from fuselet._compiler.lowering.graph import PLAIN_VIEWS, UPDATES
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.elementwise import Convert, Elementwise
from fuselet._primitives.indexing import DynamicSlice, Gather
from fuselet._primitives.movement import Broadcast, Concatenate, Iota, Reduction, Reshape, Slice
from fuselet._transforms.edit import variables

_MANY = object()
_MOST_INLINED_TERMS = 4
_MAX_DEPTH = 40  # This keeps lowering well inside Python's recursion limit.


def term_count(equation: Equation) -> int:
    assert isinstance(equation.primitive, Reduction)
    return math.prod(equation.inputs[0].type.shape[axis] for axis in equation.primitive.axes)


def is_long_reduction(equation: Equation) -> bool:
    return isinstance(equation.primitive, Reduction) and term_count(equation) > _MOST_INLINED_TERMS


def _repeats(equation: Equation, position: int) -> bool:
    """Whether an equation reads the elements of an operand more than once."""
    primitive, x, y = equation.primitive, equation.inputs[position], equation.outputs[0]
    if isinstance(primitive, Scan | While):
        return position < primitive.consts
    if isinstance(primitive, Broadcast | Elementwise):
        return x.type.size < y.type.size
    return isinstance(primitive, Cond | TensorProduct | Gather | DynamicSlice)


class Stored:
    def __init__(self, program: Program) -> None:
        self.program, self.values = program, set[Variable]()
        self._choose()
        # For each value, the inputs and stored values that reading it would load.
        self.sources: dict[Variable, frozenset[Variable]] = {}
        self.last_read: dict[Variable, int] = {}
        for position, (_, inputs, outputs, _) in enumerate(program.equations):
            read = frozenset[Variable]().union(*map(self.loaded_for, inputs))
            if outputs[0] in self.values:
                self.last_read.update(dict.fromkeys(read, position))
            else:
                self.sources[outputs[0]] = read
        for y in program.outputs:
            self.last_read.update(dict.fromkeys(self.loaded_for(y), len(program.equations)))

    def loaded_for(self, x: Atom) -> frozenset[Variable]:
        return self.sources.get(x, frozenset([x])) if isinstance(x, Variable) else frozenset()

    def unshaped(self, x: Atom) -> Atom:
        while isinstance(x, Variable) and x in self.sources:
            primitive, inputs, _, _ = self.program.producers[x]
            if not isinstance(primitive, Reshape):
                break
            (x,) = inputs
        return x

    def dies_at(self, position: int, operand: int) -> Variable | None:
        """The value behind an operand, if neither another operand nor a later equation reads it."""
        inputs = self.program.equations[position].inputs
        x = self.unshaped(inputs[operand])
        others = (self.loaded_for(y) for k, y in enumerate(inputs) if k != operand)
        if not isinstance(x, Variable) or any(x in each for each in others):
            return None
        return x if self.last_read.get(x) == position else None

    def _choose(self) -> None:
        program = self.program
        # The one statement and chain of views through which a value is read, and how deep it lies.
        readers: dict[Variable, Hashable] = {}
        depths: dict[Variable, int] = {}

        def read(x: Variable, reader: Hashable, depth: int) -> None:
            readers[x] = reader if readers.get(x, reader) == reader else _MANY
            depths[x] = max(depths.get(x, 0), depth)

        for n, y in enumerate(program.outputs):
            if isinstance(y, Variable):
                read(y, ("output", n), 0)
        sent = {e.outputs[0] for e in program.equations if isinstance(e.primitive, AllGather)}
        updates = [e.inputs for e in program.equations if isinstance(e.primitive, UPDATES)]
        updated = set(variables([inputs[0] for inputs in updates]))
        given = set(variables([x for inputs in updates for x in inputs[1:]]))
        for position, equation in reversed(list(enumerate(program.equations))):
            primitive, inputs, outputs, _ = equation
            y = outputs[0]
            reader, depth = readers.get(y), depths.get(y, 0)
            is_free = isinstance(primitive, (*PLAIN_VIEWS, Iota, Numbers)) or (
                isinstance(primitive, Convert)
                and (inputs[0] in program.inputs or inputs[0] in sent)
            )
            # A small read comes early, so that it does not keep an update from running in place.
            is_early = isinstance(primitive, Gather | DynamicSlice | Slice) and (
                2 * y.type.size <= inputs[0].type.size
                and (inputs[0] in updated or not isinstance(primitive, Slice))
            )
            if (
                primitive.programs
                or isinstance(primitive, (*UPDATES, AllGather, Pool, TensorProduct))
                or is_long_reduction(equation)
                or is_early
                or (isinstance(primitive, Concatenate) and len(inputs) > 2)
                or depth > _MAX_DEPTH
                or (not is_free and (reader is _MANY or y in given))
            ):
                self.values.update(outputs)
                reader, depth = position, 0
            keeps_order = isinstance(primitive, Elementwise | Reshape)
            for k, x in enumerate(inputs):
                if isinstance(x, Variable):
                    own = reader if keeps_order else (reader, position, k)
                    is_many = reader is _MANY or _repeats(equation, k)
                    read(x, _MANY if is_many else own, depth + 1)
