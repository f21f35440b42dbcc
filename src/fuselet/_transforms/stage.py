"""Staging: call a function on tracers and record its primitives as a program.

lambda x: sin(x) * w    ->    inputs w, x; s = sin x; y = mul s w; return y    (w is captured)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuselet._core.array import Array, Literal, deleted_error, first_upload, sharing_uploads
from fuselet._core.interpreter import Interpreter, pushed, state
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.source import users_line
from fuselet._core.tracer import Tracer, check_alive
from fuselet._core.types import Type
from fuselet._primitives.constant import embedded

FlatFunction = Callable[..., Sequence[Array]]
Names = Callable[[], Sequence[str]]  # A function, since names are needed only for errors.


class StagedTracer(Tracer):
    __slots__ = ("variable",)

    _interpreter: Stager

    def __init__(self, stager: Stager, variable: Variable) -> None:
        self.type, self._interpreter, self.variable = variable.type, stager, variable

    def _origin(self) -> str:
        return self._interpreter.origin(self.variable)


class Stager(Interpreter):
    """Records every primitive. Arrays from outside are captured, to become extra inputs."""

    def __init__(self, subject: str, names: Names | None = None) -> None:
        self.subject, self.names = subject, names
        self.inputs: list[Variable] = []
        self.equations: list[Equation] = []
        self.captured: dict[int, tuple[Array, Variable]] = {}

    def input(self, type: Type) -> StagedTracer:
        self.inputs.append(Variable(type))
        return StagedTracer(self, self.inputs[-1])

    def atom(self, array: Array) -> Atom:
        if isinstance(array, StagedTracer) and array._interpreter is self:
            return array.variable
        if isinstance(array, Tracer):
            check_alive(array)
        elif array._data is None:  # type: ignore[attr-defined]
            raise deleted_error(array)
        elif isinstance(array, Literal):
            return array
        array = first_upload(array)
        if id(array) not in self.captured:
            self.captured[id(array)] = array, Variable(array.type)
        return self.captured[id(array)][1]

    def record(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        primitive, operands = primitive.staged(operands)
        outputs = tuple(map(Variable, primitive.types(*[operand.type for operand in operands])))
        inputs = tuple(map(self.atom, operands))
        self.equations.append(Equation(primitive, inputs, outputs, state.source or users_line()))
        return [StagedTracer(self, variable) for variable in outputs]

    def apply(self, primitive: Primitive, operands: Sequence[Array]) -> Sequence[Array]:
        return self.remembered(primitive, operands, self.record(primitive, operands))

    def finish(self, results: Sequence[Array]) -> tuple[Program, list[Array]]:
        """The program, and the captured arrays, which are its first inputs."""
        outputs = [self.atom(result) for result in results]
        captured, self.captured = self.captured.values(), {}
        self.names = None  # It refers to the arguments, which a kept tracer would keep alive.
        inputs = [variable for _, variable in captured] + self.inputs
        return Program(inputs, self.equations, outputs), [array for array, _ in captured]

    def origin(self, variable: Variable) -> str:
        """Name the arguments that a value depends on, or else the line where it began."""
        needed, first = {variable}, None
        for equation in reversed(self.equations):
            if not needed.isdisjoint(equation.outputs):
                needed.update(atom for atom in equation.inputs if isinstance(atom, Variable))
                first = equation.source
        names = self.names() if self.names else [f"#{n}" for n in range(len(self.inputs))]
        found = [f"`{name}`" for name, v in zip(names, self.inputs, strict=False) if v in needed]
        if found:
            return f"It depends on the argument {', '.join(found[:3])}, traced by {self.subject}."
        return f"It was made at {first}, inside {self.subject}, where every array is traced."


def stage(
    function: FlatFunction,
    types: Sequence[Type],
    subject: str = "a transformation",
    names: Names | None = None,
) -> tuple[Program, list[Array]]:
    """Trace a function. The program takes the captured arrays first, then the arguments."""
    with sharing_uploads(), pushed(Stager(subject, names)) as stager:
        return stager.finish(function(*map(stager.input, types)))


def stage_closed(function: FlatFunction, types: Sequence[Type]) -> Program:
    """Trace a function that uses no arrays but its arguments."""
    program, captured = stage(function, types)
    if captured:  # Only a user's derivative rule does this.
        return stage_closed(lambda *xs: program(*map(embedded, captured), *xs), types)
    return program


def single_equation(primitive: Primitive, types: Sequence[Type]) -> Program:
    return stage_closed(primitive.bind, types)
