"""Dead code elimination, which also prunes the bodies of calls, loops and branches.

y = sin a; z = cos b; return y, z    ->    y = sin a; return y    (if z is unused; b goes too)
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from fuselet._core.primitive import Primitive
from fuselet._core.program import Equation, Program, Variable


def prune(
    program: Program, used: Sequence[bool], kept: Sequence[bool] | None = None
) -> tuple[Program, list[bool]]:
    """The program of the `used` outputs, and which inputs remain: the needed and the `kept`."""
    outputs = list(compress(program.outputs, used))
    needed = {atom for atom in outputs if isinstance(atom, Variable)}
    equations = []
    for equation in reversed(program.equations):
        if not needed.isdisjoint(equation.outputs) or equation.primitive.has_effects:
            if type(equation.primitive).prune is not Primitive.prune:
                equation = _narrowed(equation, [x in needed for x in equation.outputs])
            equations.append(equation)
            needed.update([atom for atom in equation.inputs if isinstance(atom, Variable)])
    needed.update(compress(program.inputs, kept or ()))
    flags = [variable in needed for variable in program.inputs]
    return Program(list(compress(program.inputs, flags)), equations[::-1], outputs), flags


def without_dead_code(program: Program) -> Program:
    """The same function, without the equations that nothing needs."""
    return prune(program, [True] * len(program.outputs), [True] * len(program.inputs))[0]


def _narrowed(equation: Equation, wanted: Sequence[bool]) -> Equation:
    narrower = equation.primitive.prune(wanted)
    if narrower is None or (narrower[0] is equation.primitive and all((*narrower[1], *wanted))):
        return equation
    primitive, operands, results = narrower
    inputs, outputs = compress(equation.inputs, operands), compress(equation.outputs, results)
    return Equation(primitive, tuple(inputs), tuple(outputs), equation.source)
