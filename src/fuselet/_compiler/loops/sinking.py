"""Sinks work out of a scan, if no later step needs it. The scan stacks its operands instead.

    for t in range(n):                      for t in range(n):
        h = tanh(h @ u)           =>            hs[t] = h = tanh(h @ u)
        ys[t] = h @ w                       ys = hs @ w

That applies to matmuls with weights, and to carries that only accumulate a gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from fuselet._compiler.loops.body import MemoryBudget, ScanAnalysis, batches_well, computed_in
from fuselet._compiler.loops.gradient_sums import GradientSums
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


class _SinkingPlan:
    """Chooses the sums and the ys to compute after the loop, and what to stack for them."""

    def __init__(self, body: ScanAnalysis, budget: MemoryBudget) -> None:
        self.body, self.budget, self.sums = body, budget, GradientSums(body)
        self.sinkable = self._sinkable()
        repeated = self.sinkable | body.precomputable | set(filter(body.is_view, body.producers))
        self.given = {*body.carries, *body.producers} - repeated
        self.stacked = {*body.consts, *body.xs}
        self.new_stacks: list[Variable] = []
        self.sunk_sums = {
            position: terms
            for position, terms in body.accumulators.items()
            if any(self.sums.is_absorbed(x) or x in self.sinkable for x in variables(terms))
            and self._accept([atom for term in terms for atom in self.sums.operands(term)])
        }
        self.ys = [
            isinstance(y, Variable) and y in self.sinkable and self._accept([y]) for y in body.ys
        ]

    def _sinkable(self) -> set[Variable]:
        """The matmuls with weights, bias gradients and their readers that no later step needs."""
        body, sinkable = self.body, set[Variable]()
        terms = [term for terms in body.accumulators.values() for term in terms]
        summed = set(computed_in(between(body.program, set(self.sums.absorbing), terms)[0]))
        for step in body.program.equations:
            primitive, inputs, outputs, _ = step
            needs_kernel = body.is_gemm(step) or (
                isinstance(primitive, Sum) and outputs[0] in summed
            )
            follows = batches_well(primitive) and not sinkable.isdisjoint(variables(inputs))
            if (needs_kernel or follows) and body.recurrent.isdisjoint(outputs):
                sinkable.update(outputs)
        return sinkable

    def _accept(self, atoms: Sequence[Atom]) -> bool:
        part, inputs = between(self.body.program, self.given, atoms)
        new = [variable for variable in inputs if variable not in self.stacked]
        is_y = set(variables(self.body.ys))
        stacks = [variable for variable in new if variable not in is_y]
        if not self.budget.take(stacks, self.body.materialized(part)):
            return False
        self.stacked.update(new)
        self.new_stacks += new
        return True


def sink_out_of_scan(
    scan: Scan, operands: list[Array], budget: MemoryBudget, run: Runner
) -> list[Array]:
    """The results of a scan, of which `run` executes only the part that cannot wait."""
    # A barrier marks a checkpoint, whose purpose is not to keep the values of every step.
    if any(isinstance(step.primitive, Barrier) for step in scan.body.equations):
        return list(run(scan, operands))
    body = ScanAnalysis(scan)
    plan = _SinkingPlan(body, budget)
    consts, carries, xs = scan.parts(operands)
    summed = [position in plan.sunk_sums for position in range(scan.carries)]
    staying = where_false(body.ys, plan.ys)
    ys = staying + [v for v in plan.new_stacks if v not in set(variables(staying))]
    inputs = body.consts + where_false(body.carries, summed) + body.xs
    core = without_dead_code(rewired(scan.body, inputs, where_false(body.carries_out, summed) + ys))
    core_scan = scan.replace(body=core, carries=summed.count(False))
    results = run(core_scan, consts + where_false(carries, summed) + xs)
    moved, stacks = split_list(results, summed.count(False))
    arrays = dict(zip(scan.body.inputs, operands, strict=True))
    kept = [isinstance(y, Variable) and y in plan.given for y in ys]
    arrays.update(zip(variables(where_true(ys, kept)), where_true(stacks, kept), strict=True))
    sunk_ys = where_true(body.ys, plan.ys)
    wanted = [x for terms in plan.sunk_sums.values() for t in terms for x in plan.sums.operands(t)]
    values = body.for_all_steps(between(scan.body, plan.given, sunk_ys + wanted)[0], arrays)
    by_id = dict(zip(map(id, sunk_ys + wanted), values, strict=True))
    sums = []
    for n, terms in plan.sunk_sums.items():
        parts = [plan.sums.over_steps(term, by_id, carries[n].dtype) for term in terms]
        sums.append(reduce(accumulate, parts, carries[n]))
    return merged(summed, sums, moved) + merged(plan.ys, values, stacks)
