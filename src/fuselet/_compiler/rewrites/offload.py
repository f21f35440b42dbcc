"""Chooses what to copy to the host, in a program that offloads values and fetches them back.

    saved = to_host(x.astype(float32))      =>      saved = to_host(x)
    y = to_device(saved)                            y = to_device(saved).astype(float32)

Differentiation saves many values that the compiler would never materialise. This pass offloads the
fewest bytes from which those values follow cheaply, and delays each fetch until its first use.
"""

from __future__ import annotations

from fuselet._control.barrier import Barrier
from fuselet._control.offload import SMALL_BYTES, Resident, ToDevice, ToHost, residents
from fuselet._control.scan.residuals import worth_stacking
from fuselet._core.primitive import Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.movement import Reshape, Transpose


class _RoundTrips:
    def __init__(self, program: Program) -> None:
        self.producers = program.producers
        self.origins: dict[Variable, Atom] = {}  # Maps a fetched value to the one that was sent.
        for primitive, inputs, outputs, _ in program.equations:
            if isinstance(primitive, ToDevice) and isinstance(inputs[0], Variable):
                sent = self.producers.get(inputs[0])
                if sent and isinstance(sent.primitive, ToHost):
                    self.origins[outputs[0]] = sent.inputs[0]
        self.resident = residents(program)
        self.offloaded = worth_stacking(program, list(self.origins.values()), self.resident)
        self.equations: list[Equation] = []
        self.recovered: dict[Variable, Atom] = {}

    def read(self, atom: Atom) -> Atom:
        if isinstance(atom, Variable) and atom in self.origins:
            return self.recover(self.origins[atom])
        return atom

    def recover(self, atom: Atom) -> Atom:
        """The backward pass's copy of a forward value, which is fetched or recomputed."""
        if not isinstance(atom, Variable) or atom in self.resident:
            return atom
        if atom in self.origins:
            return self.read(atom)
        if atom not in self.recovered:
            producer = self.producers[atom]
            if atom not in self.offloaded:
                self.recompute(producer)
            elif atom.type.nbytes <= SMALL_BYTES:
                # The barrier keeps readers out of its kernel, where they would fetch too early.
                self.recovered[atom] = self.move(Barrier(), atom, producer)
            elif isinstance(producer.primitive, Reshape | Transpose):  # Send the view's buffer.
                self.offloaded.update(x for x in producer.inputs if isinstance(x, Variable))
                self.recompute(producer)
            else:
                sent = self.move(ToHost(), atom, producer)
                self.recovered[atom] = self.move(ToDevice(), sent, producer)
        return self.recovered[atom]

    def recompute(self, equation: Equation) -> None:
        inputs = tuple(map(self.recover, equation.inputs))
        outputs = tuple(Variable(y.type) for y in equation.outputs)
        self.equations.append(equation._replace(inputs=inputs, outputs=outputs))
        self.recovered.update(zip(equation.outputs, outputs, strict=True))

    def move(self, primitive: Primitive, x: Variable, producer: Equation) -> Variable:
        moved = Variable(x.type)
        self.equations.append(Equation(primitive, (x,), (moved,), producer.source))
        return moved


def plan_round_trips(program: Program) -> Program:
    """The program with new round trips and no `Resident` marks. It may hold dead code."""
    if not any(isinstance(step.primitive, ToDevice | Resident) for step in program.equations):
        return program
    trips = _RoundTrips(program)
    for equation in program.equations:
        if not any(y in trips.origins for y in equation.outputs):
            inputs = tuple(map(trips.read, equation.inputs))
            if isinstance(equation.primitive, Resident):
                equation = equation._replace(primitive=Reshape(inputs[0].type.shape))
            trips.equations.append(equation._replace(inputs=inputs))
    outputs = list(map(trips.read, program.outputs))
    return Program(program.inputs, trips.equations, outputs)
