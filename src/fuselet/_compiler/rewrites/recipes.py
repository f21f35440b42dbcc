"""Replaces chosen equations of a program, for passes that look ahead before they change any."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count

from fuselet._compiler.rewrites.rewriter import Images, follow, rewrite
from fuselet._core.array import Array
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._transforms.stage import stage_closed

Reader = Callable[[Atom], Array]
Recipe = Callable[[Reader], Sequence[Array]]


def replacing(
    program: Program, recipes: Mapping[int, Recipe], images: Images | None = None
) -> Program:
    """The program with some equations replaced by recipes, which may read any earlier value."""
    if not recipes:
        return program
    values: dict[Variable, Array] = {}

    def run(*arguments: Array) -> list[Array]:
        values.update(zip(program.inputs, arguments, strict=True))
        positions = count()

        def read(atom: Atom) -> Array:
            return values[atom] if isinstance(atom, Variable) else atom

        def apply(equation: Equation, operands: list[Array]) -> Sequence[Array]:
            recipe = recipes.get(next(positions))
            results = recipe(read) if recipe else equation.primitive.bind(*operands)
            values.update(zip(equation.outputs, results, strict=True))
            return results

        return program.interpret(arguments, apply)

    replaced = stage_closed(run, program.input_types)
    follow(images or {}, values, replaced)
    return rewrite(replaced, (), images)
