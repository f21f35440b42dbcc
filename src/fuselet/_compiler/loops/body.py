"""What the loop passes know about a scan's body, and how much memory they may spend on it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

from fuselet._compiler.rewrites.rewriter import rewrite
from fuselet._compiler.tuning import Tuning
from fuselet._control.scan.primitive import Scan
from fuselet._control.scan.residuals import is_cheap, is_view
from fuselet._core.array import Array
from fuselet._core.flags import split_list
from fuselet._core.interpreter import state
from fuselet._core.primitive import Axis, Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.arithmetic import Accumulate
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import Reduction
from fuselet._transforms.batch import batch, widened_to
from fuselet._transforms.edit import between, invariants, variables
from fuselet._transforms.stage import stage_closed

Reader = Callable[[Atom], Array]
Recipe = Callable[[Reader], Sequence[Array]]


def replacing(program: Program, recipes: Mapping[int, Recipe]) -> Program:
    """A program in which the equations at some positions get their results from recipes."""

    def run(*arguments: Array) -> list[Array]:
        values = dict(zip(program.inputs, arguments, strict=True))

        def read(atom: Atom) -> Array:
            return values[atom] if isinstance(atom, Variable) else atom

        outer = state.source
        try:
            for n, (primitive, inputs, outputs, state.source) in enumerate(program.equations):
                results = recipes[n](read) if n in recipes else primitive.bind(*map(read, inputs))
                values.update(zip(outputs, results, strict=True))
        finally:
            state.source = outer
        return list(map(read, program.outputs))

    return rewrite(stage_closed(run, program.input_types), ()) if recipes else program


def is_plain(primitive: Primitive) -> bool:
    """Whether doing it for all steps at once takes the same kind of kernel as for one."""
    return is_cheap(primitive) or isinstance(primitive, Elementwise | Reduction | Matmul)


class MemoryBudget:
    """The memory that is left for values that are kept for all the steps of a scan."""

    def __init__(self, scan: Scan, tuning: Tuning) -> None:
        self.tuning = tuning
        sliced = [*scan.parts(scan.body.inputs)[2], *scan.body.outputs[scan.carries :]]
        stacked = scan.length * sum(atom.type.nbytes for atom in sliced)
        self.left, self.length = (
            max(
                self.tuning.hoist_min_budget_bytes, min(stacked, self.tuning.hoist_max_budget_bytes)
            ),
            scan.length,
        )

    def fits(self, sizes: Collection[int]) -> bool:
        """Whether there is room for values with these sizes per step."""
        return (
            max(sizes, default=0) <= self.tuning.hoist_max_step_bytes
            and sum(sizes) * self.length <= self.left
        )

    def take(self, kept: Iterable[Variable], passing: Iterable[Variable] = ()) -> bool:
        """Reserve room for stacks, if it is there, with some to spare for temporaries."""
        sizes = [variable.type.nbytes for variable in kept]
        if not self.fits(sizes + [variable.type.nbytes for variable in passing]):
            return False
        self.left -= sum(sizes) * self.length
        return True


class ScanAnalysis:
    """A scan's body, with its variables sorted by what they depend on and what needs them."""

    def __init__(self, scan: Scan) -> None:
        self.program, self.length = scan.body, scan.length
        self.consts, self.carries, self.xs = scan.parts(scan.body.inputs)
        self.carries_out, self.ys = split_list(scan.body.outputs, scan.carries)
        self.producers = scan.body.producers
        self.fixed = invariants(scan.body, self.consts)

    def is_fixed(self, atom: Atom) -> bool:
        return not isinstance(atom, Variable) or atom in self.fixed

    def weights(self, equation: Equation) -> int | None:
        """Which operand of a product is the same at every step, if just one is."""
        fixed = list(map(self.is_fixed, equation.inputs))
        weighted = isinstance(equation.primitive, Matmul) and sum(fixed) == 1
        return fixed.index(True) if weighted and equation.outputs[0].type.size else None

    def is_view(self, variable: Variable) -> bool:
        return variable in self.producers and is_view(self.producers[variable].primitive)

    @cached_property
    def early(self) -> set[Variable]:
        """The variables that can be computed for all steps before the loop."""
        found = {*self.fixed, *self.xs}
        for primitive, inputs, outputs, _ in self.program.equations:
            if is_plain(primitive) and found.issuperset(variables(inputs)):
                found.update(outputs)
        return found

    @cached_property
    def accumulators(self) -> dict[int, list[Atom]]:
        """For each carry that only sums a gradient, the terms that a step adds.

        A sum that the user wrote keeps its order: in another it could cancel or overflow.
        """
        uses = self.program.use_counts
        additions = [e for e in self.program.equations if isinstance(e.primitive, Accumulate)]
        readers = {x: step for step in additions for x in variables(step.inputs)}
        found = {}
        for position, (total, end) in enumerate(zip(self.carries, self.carries_out, strict=True)):
            terms: list[Atom] = []
            while uses[total] == 1 and total in readers:
                terms += [atom for atom in readers[total].inputs if atom is not total]
                (total,) = readers[total].outputs
            if terms and total is end and uses[total] == 1:
                found[position] = terms
        return found

    @cached_property
    def recurrent(self) -> set[Variable]:
        """The variables that the next step needs, or an effect."""
        ends = [y for n, y in enumerate(self.carries_out) if n not in self.accumulators]
        effects = [step for step in self.program.equations if step.primitive.has_effects]
        ends += [atom for step in effects for atom in (*step.inputs, *step.outputs)]
        return set(made_in(between(self.program, (), ends)[0]))

    def for_all_steps(self, part: Program, arrays: Mapping[Variable, Array]) -> list[Array]:
        """Run a part of the body on consts and stacks. Its results are stacks, unless fixed."""
        mapped = [variable not in self.fixed for variable in part.inputs]
        operands = [arrays[variable] for variable in part.inputs]
        results, varying = batch(part, operands, mapped, axis := Axis(self.length))
        return widened_to(results, varying, [not self.is_fixed(y) for y in part.outputs], axis)

    def materialized(self, part: Program) -> list[Variable]:
        """The variables of a part that take memory. Cheap ones fuse, so only the largest counts."""
        made = [y for y in made_in(part) if y in self.producers and y not in self.fixed]
        fused = [y for y in made if is_cheap(self.producers[y].primitive) and not self.is_view(y)]
        dear = [y for y in made if not is_cheap(self.producers[y].primitive)]
        return dear + sorted(fused, key=lambda y: y.type.nbytes)[-1:]


def made_in(program: Program) -> list[Variable]:
    return [y for equation in program.equations for y in equation.outputs]
