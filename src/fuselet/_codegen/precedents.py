"""Keeping a program to the kernels that it has, when it comes again at another size.

Our own product takes a second to compile, and giving it up takes a new kernel for what was its
epilogue. Near the size at which it begins to pay, the two ways are tens of microseconds apart. So a
program that changes its number of rows crosses that threshold late, from either side.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from fuselet._codegen.matmul import TargetWithExceptions, fullness
from fuselet._compiler.plan import Target
from fuselet._core.config import context
from fuselet._core.program import Equation, Program
from fuselet._primitives.matmul import Matmul

# Estimated for an H100. Below the first, our tiles leave two thirds of the GPU idle. Above the
# second, a pass over the result takes more than 40 microseconds.
_LEAST_FULLNESS, _MOST_FULLNESS = 1 / 8, 4


def _equations(program: Program) -> Iterator[Equation]:
    for equation in program.equations:
        yield equation
        for body in equation.primitive.programs:
            yield from _equations(body)


def _sizes(equations: list[Equation]) -> set[tuple[int, ...]]:
    """The rows, depth and columns of the products of two matrices."""
    operands = (each.inputs for each in equations if type(each.primitive) is Matmul)
    return {(*a.type.shape, b.type.shape[1]) for a, b in operands if a.type.ndim == 2}


class Precedents:
    """On which sides of the threshold each product of each program has been planned."""

    def __init__(self) -> None:
        self._sides: defaultdict[tuple[int, ...], set[bool]] = defaultdict(set)

    def follow(self, program: Program, target: Target) -> Target:
        """The target to plan a program for. The program becomes a precedent itself."""
        if context().deterministic or not target.is_hopper:
            return target
        equations = list(_equations(program))
        # Taking one program for another costs some speed at worst.
        family = hash((target, *(type(equation.primitive) for equation in equations)))
        exceptions, taken = [], []
        for rows, depth, columns in sorted(_sizes(equations)):
            sides, filled = self._sides[family, depth, columns], fullness(rows, columns, target)
            side = filled >= 1
            if sides == {not side} and _LEAST_FULLNESS <= filled <= _MOST_FULLNESS:
                exceptions.append((rows, depth, columns))
            else:
                taken.append((sides, side))
        for sides, side in taken:  # Only now, since a program is no precedent for itself.
            sides.add(side)
        if not exceptions:
            return target
        return TargetWithExceptions(**vars(target), exceptions=tuple(exceptions))
