"""Takes a rewritten program, and gives an equal one whose loops do less work at each step.

A step keeps only what depends on the step before. For an RNN cell, that is one small matmul and one
pointwise kernel in each direction. The input must hold no calls, custom rules or `Split`s.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from fuselet._compiler.loops.as_while import unroll_limit
from fuselet._compiler.loops.body import MemoryBudget
from fuselet._compiler.loops.invariants import hoist_counters, hoist_invariants, hoist_matmuls
from fuselet._compiler.loops.sinking import sink_out_of_scan
from fuselet._compiler.loops.split_matmul import narrow_matmuls, split_matmuls
from fuselet._compiler.rewrites.recipes import Reader, replacing
from fuselet._compiler.rewrites.rewriter import Images
from fuselet._compiler.tuning import Tuning
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core.array import Array
from fuselet._core.program import Equation, Program

__all__ = ["optimize_loops", "unroll_limit"]


def optimize_loops(program: Program, tuning: Tuning, images: Images | None = None) -> Program:
    recipes = {
        position: partial(_optimized, equation, tuning)
        for position, equation in enumerate(program.equations)
        if isinstance(equation.primitive, Scan | While | Cond)
    }
    return replacing(program, recipes, images)


def _optimized(equation: Equation, tuning: Tuning, read: Reader) -> Sequence[Array]:
    primitive, operands = equation.primitive, list(map(read, equation.inputs))
    programs = tuple(optimize_loops(body, tuning) for body in primitive.programs)
    if isinstance(primitive, Scan):
        return _optimized_scan(primitive.replace(body=programs[0]), operands, tuning)
    if isinstance(primitive, While):
        programs, operands, consts = hoist_invariants(programs, operands, primitive.consts, tuning)
        return While(programs[0], programs[1], consts).bind(*operands)
    return Cond(programs).bind(*operands)


def _optimized_scan(scan: Scan, operands: list[Array], tuning: Tuning) -> Sequence[Array]:
    if scan.length < 2:
        return scan.bind(*operands)
    budget = MemoryBudget(scan, tuning)
    scan, operands, restore = hoist_counters(scan, operands, budget)
    body = narrow_matmuls(scan.replace(body=split_matmuls(scan, budget)))
    (body,), operands, consts = hoist_invariants((body,), operands, scan.consts, tuning)

    def run(core: Scan, operands: list[Array]) -> Sequence[Array]:
        core, operands = hoist_matmuls(core, operands, budget)
        results, sliced = list(core.bind(*operands)), core.parts(range(len(operands)))[2]
        stacks = {id(core.body.inputs[k]): operands[k] for k in sliced}
        for n, y in enumerate(core.body.outputs[core.carries :], core.carries):
            results[n] = stacks.get(id(y), results[n])  # A y that is an x is stacked already.
        return results

    return restore(sink_out_of_scan(scan.replace(body=body, consts=consts), operands, budget, run))
