"""What the loop passes know about a scan's body, and how much memory they may spend on it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from fuselet._compiler.tuning import Tuning
from fuselet._control.scan.primitive import Scan
from fuselet._control.scan.residuals import is_cheap, is_view
from fuselet._core.array import Array
from fuselet._core.flags import split_list
from fuselet._core.primitive import Axis, Primitive
from fuselet._core.program import Atom, Equation, Program, Variable
from fuselet._primitives.arithmetic import Accumulate
from fuselet._primitives.cumulative import Cumulative
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import SHORT_AXIS, Reduction
from fuselet._transforms.batch import batch, to_mapped
from fuselet._transforms.edit import between, invariants, variables


def batches_well(primitive: Primitive) -> bool:
    """Whether a primitive needs the same kind of kernel for all steps at once as for one."""
    return is_cheap(primitive) or isinstance(
        primitive, Elementwise | Reduction | Cumulative | Matmul
    )


class MemoryBudget:
    """The memory that is left for stacks, which hold a value for every step of a scan."""

    def __init__(self, scan: Scan, tuning: Tuning) -> None:
        sliced = [*scan.parts(scan.body.inputs)[2], *scan.body.outputs[scan.carries :]]
        stacked = scan.length * sum(atom.type.nbytes for atom in sliced)
        self.left = max(tuning.hoist_min_budget_bytes, min(stacked, tuning.hoist_max_budget_bytes))
        self.length, self.max_step_bytes = scan.length, tuning.hoist_max_step_bytes

    def fits(self, sizes: Collection[int]) -> bool:
        """Whether there is room for values with these sizes per step."""
        is_small = max(sizes, default=0) <= self.max_step_bytes
        return is_small and sum(sizes) * self.length <= self.left

    def take(self, stacks: Iterable[Variable], temporaries: Iterable[Variable] = ()) -> bool:
        """Reserve room for stacks, if they fit together with the temporaries that they need."""
        sizes = [variable.type.nbytes for variable in stacks]
        if not self.fits(sizes + [variable.type.nbytes for variable in temporaries]):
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
        self.invariant = invariants(scan.body, self.consts)

    def is_invariant(self, atom: Atom) -> bool:
        return not isinstance(atom, Variable) or atom in self.invariant

    def weight_position(self, equation: Equation) -> int | None:
        """Which operand of a matmul is loop-invariant, if exactly one is."""
        invariant = list(map(self.is_invariant, equation.inputs))
        weighted = isinstance(equation.primitive, Matmul) and sum(invariant) == 1
        return invariant.index(True) if weighted and equation.outputs[0].type.size else None

    def is_gemm(self, equation: Equation) -> bool:
        """Whether it is a matmul with weights, or one too deep to fuse with its neighbours."""
        primitive, inputs, outputs, _ = equation
        is_deep = isinstance(primitive, Matmul) and inputs[0].type.shape[-1] > SHORT_AXIS
        varies = is_deep and outputs[0] not in self.invariant and outputs[0].type.size > 0
        return varies or self.weight_position(equation) is not None

    def is_view(self, variable: Variable) -> bool:
        return variable in self.producers and is_view(self.producers[variable].primitive)

    @cached_property
    def precomputable(self) -> set[Variable]:
        """The variables that can be computed for all steps before the loop."""
        found = {*self.invariant, *self.xs}
        for primitive, inputs, outputs, _ in self.program.equations:
            if batches_well(primitive) and found.issuperset(variables(inputs)):
                found.update(outputs)
        return found

    @cached_property
    def accumulators(self) -> dict[int, list[Atom]]:
        """Maps each carry that only accumulates a gradient to the terms that one step adds.

        A sum that the user wrote is left alone, since another order could cancel or overflow.
        """
        uses = self.program.use_counts
        additions = [e for e in self.program.equations if isinstance(e.primitive, Accumulate)]
        readers = {x: step for step in additions for x in variables(step.inputs)}
        found = {}
        for position, (carry, end) in enumerate(zip(self.carries, self.carries_out, strict=True)):
            terms: list[Atom] = []
            while uses[carry] == 1 and carry in readers:
                terms += [atom for atom in readers[carry].inputs if atom is not carry]
                (carry,) = readers[carry].outputs
            if terms and carry is end and uses[carry] == 1:
                found[position] = terms
        return found

    @cached_property
    def recurrent(self) -> set[Variable]:
        """The variables that must stay in the loop, as the next step or an effect needs them."""
        ends = [y for n, y in enumerate(self.carries_out) if n not in self.accumulators]
        effects = [step for step in self.program.equations if step.primitive.has_effects]
        ends += [atom for step in effects for atom in (*step.inputs, *step.outputs)]
        return set(computed_in(between(self.program, (), ends)[0]))

    def for_all_steps(self, part: Program, arrays: Mapping[Variable, Array]) -> list[Array]:
        """Run a part of the body on consts and stacks. Its results are stacks, unless invariant."""
        mapped = [variable not in self.invariant for variable in part.inputs]
        operands = [arrays[variable] for variable in part.inputs]
        results, varying = batch(part, operands, mapped, axis := Axis(self.length))
        return to_mapped(results, varying, [not self.is_invariant(y) for y in part.outputs], axis)

    def materialized(self, part: Program) -> list[Variable]:
        """The variables of a part that need memory. Cheap ones fuse, so only the largest counts."""
        computed = [y for y in computed_in(part) if y in self.producers and y not in self.invariant]
        cheap = dict.fromkeys(y for y in computed if is_cheap(self.producers[y].primitive))
        fused = sorted((y for y in cheap if not self.is_view(y)), key=lambda y: y.type.nbytes)
        return [y for y in computed if y not in cheap] + fused[-1:]


def computed_in(program: Program) -> list[Variable]:
    return [y for equation in program.equations for y in equation.outputs]
