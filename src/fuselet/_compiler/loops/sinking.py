"""Work that can wait until a scan has ended, and is then done once for all the steps.

That is a product by a const that no later step needs, and a carry that only adds up the gradient
of a weight or a bias. The loop stacks their operands instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from fuselet._compiler.loops.body import MemoryBudget, ScanAnalysis, is_plain, made_in
from fuselet._compiler.loops.gradient_sums import Sums
from fuselet._control.barrier import Barrier
from fuselet._control.scan.primitive import Scan
from fuselet._core.array import Array
from fuselet._core.flags import merged, split_list, where_false, where_true
from fuselet._core.program import Atom, Variable
from fuselet._primitives.arithmetic import accumulate
from fuselet._primitives.movement import Sum
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.edit import between, rewired, variables

Runner = Callable[[Scan, list[Array]], Sequence[Array]]


class _Postponed:
    """Chooses the sums and the ys to compute after the loop, and what to stack for them."""

    def __init__(self, body: ScanAnalysis, room: MemoryBudget) -> None:
        self.body, self.room, self.sums = body, room, Sums(body)
        self.late = self._late()
        repeated = self.late | body.early | set(filter(body.is_view, body.producers))
        self.given = {*body.carries, *body.producers} - repeated
        self.stacked = {*body.consts, *body.xs}
        self.kept: list[Variable] = []
        self.totals = {
            position: terms
            for position, terms in body.accumulators.items()
            if any(self.sums.is_absorbed(term) or term in self.late for term in variables(terms))
            and self._accept([atom for term in terms for atom in self.sums.operands(term)])
        }
        self.ys = [
            isinstance(y, Variable) and y in self.late and self._accept([y]) for y in body.ys
        ]

    def _late(self) -> set[Variable]:
        """What no later step needs of the products by consts and the gradients of biases, and what
        follows plainly from those."""
        body, late = self.body, set[Variable]()
        terms = [term for terms in body.accumulators.values() for term in terms]
        summed = set(made_in(between(body.program, set(self.sums.absorbing), terms)[0]))
        for step in body.program.equations:
            primitive, inputs, outputs, _ = step
            launches = body.weights(step) is not None or (
                isinstance(primitive, Sum) and outputs[0] in summed
            )
            follows = is_plain(primitive) and not late.isdisjoint(variables(inputs))
            if (launches or follows) and body.recurrent.isdisjoint(outputs):
                late.update(outputs)
        return late

    def _accept(self, atoms: Sequence[Atom]) -> bool:
        part, inputs = between(self.body.program, self.given, atoms)
        new = [variable for variable in inputs if variable not in self.stacked]
        is_y = set(variables(self.body.ys))
        if not self.room.take([v for v in new if v not in is_y], self.body.materialized(part)):
            return False
        self.stacked.update(new)
        self.kept += new
        return True


def sink_out_of_scan(
    scan: Scan, operands: list[Array], room: MemoryBudget, run: Runner
) -> list[Array]:
    """The results of a scan, of which `run` executes only the part that cannot wait."""
    # A barrier marks a checkpoint, whose point is that the steps' values are not kept.
    if any(isinstance(step.primitive, Barrier) for step in scan.body.equations):
        return list(run(scan, operands))
    body = ScanAnalysis(scan)
    plan = _Postponed(body, room)
    consts, carries, xs = scan.parts(operands)
    summed = [position in plan.totals for position in range(scan.carries)]
    staying = where_false(body.ys, plan.ys)
    ys = staying + [v for v in plan.kept if v not in set(variables(staying))]
    inputs = body.consts + where_false(body.carries, summed) + body.xs
    core = without_dead_code(rewired(scan.body, inputs, where_false(body.carries_out, summed) + ys))
    results = run(
        scan.replace(body=core, carries=summed.count(False)),
        consts + where_false(carries, summed) + xs,
    )
    moved, stacks = split_list(results, summed.count(False))
    arrays = dict(zip(scan.body.inputs, operands, strict=True))
    kept = [isinstance(y, Variable) and y in plan.given for y in ys]
    arrays.update(zip(variables(where_true(ys, kept)), where_true(stacks, kept), strict=True))
    late_ys = where_true(body.ys, plan.ys)
    wanted = [x for terms in plan.totals.values() for t in terms for x in plan.sums.operands(t)]
    values = body.for_all_steps(between(scan.body, plan.given, late_ys + wanted)[0], arrays)
    by_id = dict(zip(map(id, late_ys + wanted), values, strict=True))
    totals = [
        reduce(accumulate, [plan.sums.total(t, by_id, carries[n].dtype) for t in terms], carries[n])
        for n, terms in plan.totals.items()
    ]
    return merged(summed, totals, moved) + merged(plan.ys, values, stacks)
