"""Hoists work out of a loop, if it is loop-invariant or depends on no earlier step.

    for x in xs:                                    v, ps = exp(u), xs @ w
        h = tanh(h @ exp(u) + x @ w)      =>        for p in ps:
                                                        h = tanh(h @ v + p)

One matmul for all steps fills the device far better than one small matmul per step.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from fuselet._compiler.loops.body import MemoryBudget, ScanAnalysis
from fuselet._compiler.tuning import Tuning
from fuselet._control.barrier import Barrier
from fuselet._control.scan.primitive import Scan
from fuselet._control.scan.residuals import is_cheap, is_view
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.flags import merged, split_list, where_false
from fuselet._core.program import Program, Variable
from fuselet._primitives.arithmetic import Add, add, mul
from fuselet._primitives.cumulative import Cumulative
from fuselet._primitives.elementwise import Convert, convert
from fuselet._primitives.host import OnHost
from fuselet._primitives.movement import Broadcast, Iota, Reduction, iota, reverse
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.edit import between, fresh, rewired, variables


def _with_inputs(
    program: Program, inputs: Sequence[Variable], moved: Collection[Variable]
) -> Program:
    """The program with new inputs, which include the `moved` variables that it computed."""
    equations = [
        step._replace(outputs=tuple(Variable(y.type) if y in moved else y for y in step.outputs))
        for step in program.equations
    ]
    return without_dead_code(Program(inputs, equations, program.outputs))


def hoist_invariants(
    programs: Sequence[Program], operands: list[Array], consts: int, tuning: Tuning
) -> tuple[tuple[Program, ...], list[Array], int]:
    """Turn what a loop's programs compute from its consts alone into new, leading consts."""
    chosen = [_worth_hoisting(program, consts, tuning) for program in programs]
    values: list[Array] = []
    rewritten = []
    for program, own in zip(programs, chosen, strict=True):
        values += rewired(between(program, (), own)[0], program.inputs[:consts])(*operands[:consts])
        added = [x for xs in chosen for x in (xs if xs is own else fresh(v.type for v in xs))]
        inputs = [*added, *program.inputs]
        rewritten.append(_with_inputs(program, inputs, set(own)) if added else program)
    return tuple(rewritten), values + operands, len(values) + consts


def _worth_hoisting(program: Program, consts: int, tuning: Tuning) -> list[Variable]:
    """The invariants that the rest of the loop reads, except those that are free to recompute."""
    invariant = set(program.inputs[:consts])
    broadcasts: set[Variable] = set()
    free: set[Variable] = set()
    read = dict.fromkeys(variables(program.outputs))
    for primitive, inputs, outputs, _ in program.equations:
        # These could fail or never end, so they must not run if the loop takes no steps.
        must_stay = primitive.programs or isinstance(primitive, Barrier | OnHost)
        if must_stay or primitive.has_effects or not invariant.issuperset(variables(inputs)):
            read.update(dict.fromkeys(variables(inputs)))
            continue
        invariant.update(outputs)
        # Masks and broadcast rows are faster to compute than to load.
        is_broadcast = is_cheap(primitive) and broadcasts.issuperset(variables(inputs))
        if is_broadcast or isinstance(primitive, Broadcast | Iota):
            broadcasts.update(outputs)
        # Converting a narrow value is faster than loading its widened copy.
        widens = isinstance(primitive, Convert) and outputs[0].type.nbytes > inputs[0].type.nbytes
        if is_broadcast or widens or is_view(primitive):
            free.update(outputs)
    given = invariant - free
    _, bases = between(program, given, [variable for variable in read if variable in invariant])
    const_bytes = sum(type.nbytes for type in program.input_types[:consts])
    left = max(tuning.hoist_min_budget_bytes, const_bytes)
    chosen = []
    for variable in bases:
        if variable not in program.inputs and variable.type.nbytes <= left:
            left -= variable.type.nbytes
            chosen.append(variable)
    return chosen


def hoist_counters(
    scan: Scan, operands: list[Array], budget: MemoryBudget
) -> tuple[Scan, list[Array], Callable[[Sequence[Array]], list[Array]]]:
    """Turn step counters from carries into xs, so that what they index is known before the loop.

    The returned function puts the counters' final values back among the results.
    """
    body = ScanAnalysis(scan)
    consts, carries, xs = scan.parts(operands)
    counting, sliced, finals = [], [], []
    for before, after, start in zip(body.carries, body.carries_out, carries, strict=True):
        step = _increment(body, before, after)
        counting.append(step is not None and budget.take([before]))
        if counting[-1]:
            each, last = iota(dtypes.int32, (scan.length,)), Literal(scan.length, dtypes.int32)
            counts, final = (add(start, mul(convert(n, start.dtype), step)) for n in (each, last))
            xs.append(reverse(counts, [0] if scan.reverse else []))
            finals.append(final)
            sliced.append(before)
    inputs = body.consts + where_false(body.carries, counting) + body.xs + sliced
    program = rewired(scan.body, inputs, where_false(body.carries_out, counting) + body.ys)

    def restore(results: Sequence[Array]) -> list[Array]:
        moved, ys = split_list(results, counting.count(False))
        return merged(counting, finals, moved) + ys

    scan = scan.replace(body=without_dead_code(program), carries=counting.count(False))
    return scan, consts + where_false(carries, counting) + xs, restore


def _increment(body: ScanAnalysis, before: Variable, after: object) -> Literal | None:
    """The literal that each step adds to an integer scalar, if nothing else changes the scalar."""
    producer = body.producers.get(after) if isinstance(after, Variable) else None
    if producer is None or not isinstance(producer.primitive, Add):
        return None
    rest = [atom for atom in producer.inputs if atom is not before]
    counts = not before.type.shape and before.type.dtype in dtypes.INTEGERS
    return rest[0] if counts and len(rest) == 1 and isinstance(rest[0], Literal) else None


def hoist_matmuls(
    scan: Scan, operands: list[Array], budget: MemoryBudget
) -> tuple[Scan, list[Array]]:
    """Compute the precomputable reductions, prefix sums and matmuls for all steps at once."""
    body = ScanAnalysis(scan)
    chosen: list[Variable] = []
    needed = set(variables(scan.body.outputs))
    for step in reversed(scan.body.equations):
        primitive, inputs, outputs, _ = step
        if needed.isdisjoint(outputs) and not primitive.has_effects:
            continue
        needs_kernel = body.is_gemm(step) or isinstance(primitive, Reduction | Cumulative)
        if needs_kernel and outputs[0] in body.precomputable and not body.is_invariant(outputs[0]):
            upstream = body.materialized(between(scan.body, (), inputs)[0])
            if budget.take(outputs, upstream):
                chosen += outputs
                continue
        needed.update(variables(inputs))
    if not chosen:
        return scan, operands
    arrays = dict(zip(scan.body.inputs, operands, strict=True))
    stacks = body.for_all_steps(between(scan.body, (), chosen)[0], arrays)
    program = _with_inputs(scan.body, [*scan.body.inputs, *chosen], set(chosen))
    return scan.replace(body=program), operands + stacks
