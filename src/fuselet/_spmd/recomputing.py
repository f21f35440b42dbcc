"""Under FSDP, computes a product's large pointwise operand again instead of keeping it.

    h = gelu u; y = h @ w; ...; dw = h.T @ dy    ->    ...; v = barrier u; dw = (gelu v).T @ dy

The backward pass keeps `u` anyway, for the derivative of `gelu`. One more pass over it costs little
beside the product, and a model whose weights have to be gathered is short of memory.
"""

from __future__ import annotations

from itertools import accumulate

from fuselet._control.barrier import Barrier
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.movement import Reshape, Split, Transpose, View
from fuselet._spmd.collectives import Prefetch
from fuselet._spmd.ordering import is_product
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.edit import variables

LARGE_BYTES = 1 << 23
_NEAR_PRODUCTS = 4  # With no more than these between its uses, a value is soon freed anyway.
_LONGEST_CHAIN = 32


def _large(atoms: tuple[Atom, ...]) -> list[Variable]:
    return [x for x in variables(atoms) if x.type.nbytes >= LARGE_BYTES]


def _is_light(equation: Equation) -> bool:
    return isinstance(equation.primitive, Elementwise | View | Split)


class _Recomputer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.positions = {y: n for n, step in enumerate(program.equations) for y in step.outputs}
        self.products = list(accumulate(map(is_product, program.equations), initial=0))
        # The compiler keeps a value's origin, and recomputes what is a function of that alone.
        self.origins: dict[Variable, Variable | None] = {x: x for x in program.inputs}
        self.last_read: dict[Variable | None, int] = {}  # By pointwise work, for each origin.
        for position, equation in enumerate(program.equations):
            found = {self.origins[x] for x in _large(equation.inputs)} - {None}
            if isinstance(equation.primitive, Elementwise):
                self.last_read.update(dict.fromkeys(found, position))
            is_own = not _is_light(equation) or len(found) > 1
            self.origins.update(
                (y, y if is_own else next(iter(found), None)) for y in equation.outputs
            )
        self.copies: dict[Variable, Variable] = {}  # The recomputed form of each value.

    def unviewed(self, x: Variable) -> Variable:
        while (made := self.program.producers.get(x)) and isinstance(
            made.primitive, Reshape | Transpose
        ):
            if not isinstance(made.inputs[0], Variable):
                break
            x = made.inputs[0]
        return x

    def chain(self, x: Variable, position: int) -> tuple[list[Variable], list[Equation]] | None:
        """The values that outlive a position, and the equations that give `x` from them."""
        kept: dict[Variable, None] = {}
        steps: dict[int, Equation] = {}
        pending = [x]
        while pending:
            y = pending.pop()
            made = self.program.producers.get(y)
            if self.origins[y] is y and self.last_read.get(y, -1) > position:
                kept[y] = None
            elif made is None or not _is_light(made) or len(steps) > _LONGEST_CHAIN:
                return None
            elif self.positions[y] not in steps:
                steps[self.positions[y]] = made
                pending += _large(made.inputs)
        return list(kept), [steps[position] for position in sorted(steps)]

    def again(self, x: Variable, position: int) -> list[Equation]:
        """Equations that put a copy of a product's operand into `copies`, if that saves memory."""
        root = self.unviewed(x)
        age = self.products[position] - self.products[self.positions.get(root, position)]
        if age <= _NEAR_PRODUCTS or not (found := self.chain(x, position)) or root in found[0]:
            return []
        kept, steps = found
        # Small operands are hidden too, or the copy would fuse with the kernel that gave them.
        small = (y for step in steps for y in variables(step.inputs) if not _large((y,)))
        made_here = {y for step in steps for y in step.outputs}
        fresh = [
            y for y in dict.fromkeys([*kept, *small]) if y not in self.copies and y not in made_here
        ]
        hidden = tuple(self.copies.setdefault(y, Variable(y.type)) for y in fresh)
        made = [Equation(Barrier(), tuple(fresh), hidden, steps[0].source)] if fresh else []
        for step in (step for step in steps if step.outputs[0] not in self.copies):
            outputs = tuple(self.copies.setdefault(y, Variable(y.type)) for y in step.outputs)
            made.append(self.renamed(step)._replace(outputs=outputs))
        return made

    def renamed(self, equation: Equation) -> Equation:
        inputs = (self.copies.get(x, x) if isinstance(x, Variable) else x for x in equation.inputs)
        return equation._replace(inputs=tuple(inputs))


def with_recomputed_operands(program: Program) -> Program:
    if not any(isinstance(x.primitive, Prefetch) and _large(x.outputs) for x in program.equations):
        return program
    recomputer, equations = _Recomputer(program), []
    for position, equation in enumerate(program.equations):
        if is_product(equation) and not equation.primitive.programs:
            for x in _large(equation.inputs):
                equations += recomputer.again(x, position)
            equation = recomputer.renamed(equation)
        equations.append(equation)
    return without_dead_code(Program(program.inputs, equations, program.outputs))
