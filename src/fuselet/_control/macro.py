"""Primitives that transformations see whole, and that stand for a program when they run.

A library's own primitives are of this kind. They hold Python objects, so they are expanded before a
program is planned, and the cache of plans sees only fuselet's primitives.
"""

from __future__ import annotations

from collections.abc import Sequence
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


def expanded(program: Program) -> Program:
    """The same function without macros."""

    def inside(field: Any) -> Any:
        if isinstance(field, Program):
            return expanded(field)
        return tuple(map(inside, field)) if type(field) is tuple else field

    def apply(equation: Equation, operands: list[Array]) -> Sequence[Array]:
        primitive = equation.primitive
        if isinstance(primitive, Macro):
            return expanded(primitive.expansion())(*operands)
        if primitive.programs:
            primitive = primitive.replace(**{k: inside(x) for k, x in primitive.parameters.items()})
        return primitive.bind(*operands)

    def make() -> Program:
        whole = stage_closed(lambda *xs: program.interpret(xs, apply), program.input_types)
        return without_dead_code(whole)

    return program.derive("expanded", make) if holds(program, Macro) else program
