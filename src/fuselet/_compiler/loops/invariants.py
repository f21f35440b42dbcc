"""Work that can be done before a loop: what never changes, and what depends on no earlier step."""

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
from fuselet._primitives.elementwise import Convert, convert
from fuselet._primitives.host import OnHost
from fuselet._primitives.movement import Broadcast, Iota, Reduction, iota, reverse
from fuselet._transforms.dce import without_dead_code
from fuselet._transforms.edit import between, fresh, rewired, variables


def _taking(program: Program, inputs: Sequence[Variable], moved: Collection[Variable]) -> Program:
    """A program with new inputs, among which are some variables that it used to compute."""
    equations = [
        step._replace(outputs=tuple(Variable(y.type) if y in moved else y for y in step.outputs))
        for step in program.equations
    ]
    return without_dead_code(Program(inputs, equations, program.outputs))


def hoist_invariants(
    programs: Sequence[Program], operands: list[Array], consts: int, tuning: Tuning
) -> tuple[tuple[Program, ...], list[Array], int]:
    """Make what a loop's programs compute from its consts alone into more consts, put first."""
    chosen = [_worth_hoisting(program, consts, tuning) for program in programs]
    values: list[Array] = []
    rewritten = []
    for program, own in zip(programs, chosen, strict=True):
        values += rewired(between(program, (), own)[0], program.inputs[:consts])(*operands[:consts])
        added = [x for xs in chosen for x in (xs if xs is own else fresh(v.type for v in xs))]
        rewritten.append(
            _taking(program, [*added, *program.inputs], set(own)) if added else program
        )
    return tuple(rewritten), values + operands, len(values) + consts


def _worth_hoisting(program: Program, consts: int, tuning: Tuning) -> list[Variable]:
    """The invariants that the rest reads, but for those that cost nothing inside the loop."""
    fixed = set(program.inputs[:consts])
    thin: set[Variable] = set()
    free: set[Variable] = set()
    read = dict.fromkeys(variables(program.outputs))
    for primitive, inputs, outputs, _ in program.equations:
        # A loop may run no steps at all, and then these must not fail or spin.
        pinned = primitive.programs or isinstance(primitive, Barrier | OnHost)
        if pinned or primitive.has_effects or not fixed.issuperset(variables(inputs)):
            read.update(dict.fromkeys(variables(inputs)))
            continue
        fixed.update(outputs)
        # Masks and stretched rows are computed faster than they would be loaded.
        stretched = is_cheap(primitive) and thin.issuperset(variables(inputs))
        if stretched or isinstance(primitive, Broadcast | Iota):
            thin.update(outputs)
        # A value that has been widened takes longer to load than the narrow one does to convert.
        widens = isinstance(primitive, Convert) and outputs[0].type.nbytes > inputs[0].type.nbytes
        if stretched or widens or is_view(primitive):
            free.update(outputs)
    given = fixed - free
    _, bases = between(program, given, [variable for variable in read if variable in fixed])
    left = max(
        tuning.hoist_min_budget_bytes, sum(type.nbytes for type in program.input_types[:consts])
    )
    chosen = []
    for variable in bases:
        if variable not in program.inputs and variable.type.nbytes <= left:
            left -= variable.type.nbytes
            chosen.append(variable)
    return chosen


def hoist_counters(
    scan: Scan, operands: list[Array], room: MemoryBudget
) -> tuple[Scan, list[Array], Callable[[Sequence[Array]], list[Array]]]:
    """Make carries that only count into xs, so that what they index is known before the loop.

    The function that is returned puts their final values back among the results.
    """
    body = ScanAnalysis(scan)
    consts, carries, xs = scan.parts(operands)
    counting, sliced, finals = [], [], []
    for before, after, start in zip(body.carries, body.carries_out, carries, strict=True):
        step = _increment(body, before, after)
        counting.append(step is not None and room.take([before]))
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
    """The literal that each step adds to an integer scalar, if that is all it does to it."""
    maker = body.producers.get(after) if isinstance(after, Variable) else None
    if maker is None or not isinstance(maker.primitive, Add):
        return None
    rest = [atom for atom in maker.inputs if atom is not before]
    counts = not before.type.shape and before.type.dtype in dtypes.INTEGERS
    return rest[0] if counts and len(rest) == 1 and isinstance(rest[0], Literal) else None


def hoist_matmuls(
    scan: Scan, operands: list[Array], room: MemoryBudget
) -> tuple[Scan, list[Array]]:
    """Compute early reductions, and products of a const by something early, for all steps."""
    body = ScanAnalysis(scan)
    chosen: list[Variable] = []
    needed = set(variables(scan.body.outputs))
    for step in reversed(scan.body.equations):
        primitive, inputs, outputs, _ = step
        if needed.isdisjoint(outputs) and not primitive.has_effects:
            continue
        launches = body.weights(step) is not None or isinstance(primitive, Reduction)
        if launches and outputs[0] in body.early and not body.is_fixed(outputs[0]):
            upstream = body.materialized(between(scan.body, (), inputs)[0])
            if room.take(outputs, upstream):
                chosen += outputs
                continue
        needed.update(variables(inputs))
    if not chosen:
        return scan, operands
    arrays = dict(zip(scan.body.inputs, operands, strict=True))
    stacks = body.for_all_steps(between(scan.body, (), chosen)[0], arrays)
    program = _taking(scan.body, [*scan.body.inputs, *chosen], set(chosen))
    return scan.replace(body=program), operands + stacks
