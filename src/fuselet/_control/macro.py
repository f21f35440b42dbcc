"""Primitives that transformations see whole, and that stand for a program when they run.

A library's own primitives are of this kind. They hold Python objects, so they are expanded before a
program is planned, and the cache of plans sees only fuselet's primitives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuselet._core.array import Array
from fuselet._core.primitive import Primitive
from fuselet._core.program import Equation, Program
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.stage import stage_closed


class Macro(Primitive):
    def expansion(self) -> Program:
        raise NotImplementedError

    def decompose(self, *operands: Array) -> Sequence[Array]:
        return self.expansion()(*operands)

    def run(self, *operands: np.ndarray) -> Sequence[np.ndarray]:
        return self.expansion().run(*operands)


def holds(program: Program, kind: type[Primitive]) -> bool:
    """Whether a program, or a body in it, has a primitive of some class."""

    def search() -> bool:
        primitives = (equation.primitive for equation in program.equations)
        return any(
            isinstance(each, kind) or any(holds(body, kind) for body in each.programs)
            for each in primitives
        )

    return program.derive(("holds", id(kind)), search)


def replaced(
    program: Program, kind: type[Primitive], rule: Callable[..., Sequence[Array]]
) -> Program:
    """The program with `rule(primitive, *operands)` for each primitive of a class, at any depth."""
    made: dict[Program, Program] = {}

    def inside(field: Any) -> Any:
        if not isinstance(field, Program):
            return tuple(map(inside, field)) if type(field) is tuple else field
        if field not in made and holds(field, kind):
            whole = stage_closed(lambda *xs: field.interpret(xs, apply), field.input_types)
            made[field] = without_dead_code(whole)
        return made.get(field, field)

    def apply(equation: Equation, operands: list[Array]) -> Sequence[Array]:
        primitive = equation.primitive
        if isinstance(primitive, kind):
            return rule(primitive, *operands)
        if primitive.programs:
            primitive = primitive.replace(**{k: inside(x) for k, x in primitive.parameters.items()})
        return primitive.bind(*operands)

    result: Program = inside(program)
    return result


def expanded(program: Program) -> Program:
    """The same function without macros."""

    def make() -> Program:
        return replaced(program, Macro, lambda macro, *xs: expanded(macro.expansion())(*xs))

    return program.derive("expanded", make) if holds(program, Macro) else program
