"""What travels, when one program both offloads values and fetches them back.

Differentiation saves many values that the compiler would never store, such as float32 copies. So
the round trips are moved to the fewest bytes from which those values follow cheaply, and each is
put off until its first use.
"""

from __future__ import annotations

from fuselet._control.barrier import Barrier
from fuselet._control.offload import SMALL_BYTES, Resident, ToDevice, ToHost, residents
from fuselet._control.scan.residuals import worth_stacking
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.movement import Reshape, Transpose


class _Trips:
    def __init__(self, program: Program) -> None:
        self.producers = program.producers
        self.origins: dict[Variable, Atom] = {}  # What each fetched value was before it left.
        for primitive, inputs, outputs, _ in program.equations:
            if isinstance(primitive, ToDevice) and isinstance(inputs[0], Variable):
                sent = self.producers.get(inputs[0])
                if sent and isinstance(sent.primitive, ToHost):
                    self.origins[outputs[0]] = sent.inputs[0]
        self.staying = residents(program)
        self.travelling = worth_stacking(program, list(self.origins.values()), self.staying)
        self.equations: list[Equation] = []
        self.again: dict[Variable, Atom] = {}

    def read(self, atom: Atom) -> Atom:
        if isinstance(atom, Variable) and atom in self.origins:
            return self.recover(self.origins[atom])
        return atom

    def recover(self, atom: Atom) -> Atom:
        """A forward value, as the backward pass gets it."""
        if not isinstance(atom, Variable) or atom in self.staying:
            return atom
        if atom in self.origins:
            return self.read(atom)
        if atom not in self.again:
            maker = self.producers[atom]
            if atom not in self.travelling:
                self.repeat(maker)
            elif atom.type.nbytes <= SMALL_BYTES:
                # Or its readers could join its kernel, and so fetch their operands far too early.
                self.again[atom] = self.move(Barrier(), atom, maker)
            elif isinstance(maker.primitive, Reshape | Transpose):  # Send what is in memory.
                self.travelling.update(x for x in maker.inputs if isinstance(x, Variable))
                self.repeat(maker)
            else:
                self.again[atom] = self.move(ToDevice(), self.move(ToHost(), atom, maker), maker)
        return self.again[atom]

    def repeat(self, equation: Equation) -> None:
        inputs = tuple(map(self.recover, equation.inputs))
        outputs = tuple(Variable(y.type) for y in equation.outputs)
        self.equations.append(equation._replace(inputs=inputs, outputs=outputs))
        self.again.update(zip(equation.outputs, outputs, strict=True))

    def move(self, primitive: Primitive, x: Variable, maker: Equation) -> Variable:
        moved = Variable(x.type)
        self.equations.append(Equation(primitive, (x,), (moved,), maker.source))
        return moved


def plan_round_trips(program: Program) -> Program:
    """The program with its round trips chosen anew, and without marks. It may have dead code."""
    if not any(isinstance(step.primitive, ToDevice | Resident) for step in program.equations):
        return program
    trips = _Trips(program)
    for equation in program.equations:
        if not any(y in trips.origins for y in equation.outputs):
            inputs = tuple(map(trips.read, equation.inputs))
            if isinstance(equation.primitive, Resident):
                equation = equation._replace(primitive=Reshape(inputs[0].type.shape))
            trips.equations.append(equation._replace(inputs=inputs))
    outputs = list(map(trips.read, program.outputs))
    return Program(program.inputs, trips.equations, outputs)
