"""A call of a program: what `jit` leaves in a trace. Transforming it transforms the program."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuselet._control.sharing import run_compiled
from fuselet._core.array import Array
from fuselet._core.flags import merged, split_list, where_false, where_true
from fuselet._core.primitive import Axis, Batched, Linear, Primitive, Tangents
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._core.source import Source
from fuselet._core.tangents import fill_nones, known_arrays, linearity, presence, present
from fuselet._core.types import Type
from fuselet._transforms.batch import batch_program
from fuselet._transforms.edit import Forwarding, fresh, pruned, stage_whole
from fuselet._transforms.jvp import jvp_program
from fuselet._transforms.partial_eval import partial_eval_program
from fuselet._transforms.transpose import transpose_program


class Call(Primitive):
    """Run a program on the operands."""

    program: Program
    label: str = "call"

    @property
    def programs(self) -> Sequence[Program]:
        return (self.program,)

    def types(self, *operands: Type) -> Sequence[Type]:
        return self.program.output_types

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return self.program.run(*operands)

    def evaluate(self, operands: Sequence[Array]) -> Sequence[Array]:
        return run_compiled(self.program, operands)

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return self.program(*operands)

    def jvp(self, primals: Sequence[Array], tangents: Tangents) -> tuple[Sequence[Array], Tangents]:
        program, nonzero = jvp_program(self.program, presence(tangents))
        both = self.replace(program=program).bind(*primals, *present(tangents))
        results, outgoing = split_list(both, len(nonzero))
        return results, fill_nones(nonzero, outgoing)

    def known_and_later(self, unknown: Sequence[bool]) -> tuple[Program, Primitive, list[bool]]:
        """The program to run now, the primitive to stage, and which results the latter gives."""
        known, later, is_later = partial_eval_program(self.program, unknown)
        return known, self.replace(program=later), is_later

    def partial_eval(self, operands: Sequence[Array], unknown: Sequence[bool]) -> Sequence[Array]:
        known, later, is_later = self.known_and_later(unknown)
        now = call_forwarding(known, where_false(operands, unknown), self.label)
        results, residuals = split_list(now, is_later.count(False))
        staged = stage_whole(later, residuals + where_true(operands, unknown))
        return merged(is_later, staged, results)

    def transpose(self, cotangents: Tangents, operands: Linear) -> Tangents:
        program, nonzero = transpose_program(
            self.program, linearity(operands), presence(cotangents)
        )
        results = self.replace(program=program).bind(*known_arrays(operands), *present(cotangents))
        return fill_nones(nonzero, results)

    def batch(self, operands: Sequence[Array], mapped: Sequence[bool], axis: Axis) -> Batched:
        program, varying = batch_program(self.program, mapped, axis)
        return self.replace(program=program).bind(*operands), varying

    def prune(self, used: Sequence[bool]) -> tuple[Primitive, Sequence[bool], Sequence[bool]]:
        program, needed = pruned(self.program, used)
        return self if program is self.program else self.replace(program=program), needed, used


def call_forwarding(program: Program, operands: Sequence[Array], label: str) -> list[Array]:
    """Call a program. Operands that it returns unchanged are forwarded without a copy."""
    forwarding = program.derive("forwarding", lambda: Forwarding.of(program))
    if not forwarding.program.equations:
        return forwarding.restore(operands, [])
    return forwarding.restore(operands, Call(forwarding.program, label).bind(*operands))


def inlined(program: Program) -> Program:
    """The same function, with the equations of every plain call in the call's place."""
    equations: list[Equation] = []

    def add(body: Program, operands: Sequence[Atom], line: Source | None) -> list[Atom]:
        values = dict(zip(body.inputs, operands, strict=True))
        for primitive, inputs, outputs, source in body.equations:
            read = tuple([values[x] if isinstance(x, Variable) else x for x in inputs])
            if type(primitive) is Call:
                results: Sequence[Atom] = add(primitive.program, read, source or line)
            else:
                results = made = tuple([Variable(y.type) for y in outputs])
                equations.append(Equation(primitive, read, made, source or line))
            values.update(zip(outputs, results, strict=True))
        return [values[y] if isinstance(y, Variable) else y for y in body.outputs]

    def make() -> Program:
        inputs = fresh(program.input_types)
        outputs = add(program, inputs, None)
        return Program(inputs, equations, outputs)

    has_calls = any(type(equation.primitive) is Call for equation in program.equations)
    return program.derive("inlined", make) if has_calls else program
