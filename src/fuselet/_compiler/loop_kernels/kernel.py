"""Builds the kernel of a loop for one choice of teams, from its operands to its results."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from fuselet._compiler.kernel_ir.expression import Expression, Substitution, load, ordered
from fuselet._compiler.kernel_ir.index import Index, counter
from fuselet._compiler.loop_kernels.examples import nested_equations
from fuselet._compiler.loop_kernels.lowering import Builder, Reader, Scope, read
from fuselet._compiler.loop_kernels.share import MMA_DEPTH, MMA_LINES, TEAM, WARP, Teams, share_of
from fuselet._compiler.loop_kernels.statements import (
    ITEM,
    TERM,
    UNROLLED_ITEMS,
    Fill,
    Multiply,
    Slot,
    Statement,
    walk,
)
from fuselet._compiler.loop_kernels.storage import Storage, assign_homes
from fuselet._compiler.loop_kernels.timing import as_one_kernel, code_size
from fuselet._compiler.lowering.elements import Place
from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.algebra import ALGEBRA
from fuselet._compiler.rewrites.rewriter import Rules, rewrite_deeply
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, power_of_two
from fuselet._core.program import Program

_REGISTERS, _RESIDENT_BLOCKS = 1 << 16, 32  # In one SM.
_MOST_SCRATCH_BYTES = 1 << 30
# A thread has at most so many registers, and needs about so many beside the weights that it holds.
_MOST_REGISTERS, _WORKING_REGISTERS = 255, 80


@dataclass(frozen=True, eq=False)
class LoopKernel:
    teams: Teams
    statements: Sequence[Statement]
    storage: Storage
    threads: int  # In a block, which holds one team or a team for each thread.
    largest: int  # The elements of the largest array that it addresses.
    time: float


def _block_threads(teams: Teams, target: Target) -> int:
    """Few threads go to as many SMs as they can. A grid that pools must be resident all at once."""
    if teams.threads > 1:
        return teams.threads
    each = max(WARP, power_of_two(ceiling(teams.count, target.sm_count)))
    if teams.pools:
        return max(each, min(4 * WARP, power_of_two(teams.count)))
    return WARP if each <= 4 * WARP else 4 * WARP


def _hold_weights(
    statements: Sequence[Statement], staged: Mapping[Slot, Fill], threads: int
) -> int:
    """Keep the operands of the tensor cores that never change in registers, as far as those go.

    It returns how many registers that takes in each thread.
    """

    def unstaged(slot: Slot, dtype: DType, at: Index, guard: Expression) -> Expression:
        return (
            Substitution({ITEM: at})(staged[slot].value)
            if slot in staged
            else load(slot, dtype, at, guard)
        )

    held, room = 0, min(_MOST_REGISTERS, _REGISTERS // threads) - _WORKING_REGISTERS
    for each in dict.fromkeys(walk(statements)):
        if isinstance(each, Multiply) and each.value.counters <= {ITEM, TERM, TEAM}:
            loads = [x for x in ordered([each.value]) if x.kind == "load"]
            is_fixed = all(
                x.detail.home == "operand" or (x.detail in staged and not x.operands) for x in loads
            )
            tiles = ceiling(ceiling(each.items, MMA_LINES) * each.parts, threads // WARP)
            registers = 4 * tiles * ceiling(each.terms, MMA_DEPTH * each.parts)
            if is_fixed and held + registers <= room:
                held += registers
                each.hold(Substitution({}, unstaged)(each.value))
    return held


def build(
    program: Program, operands: Program, teams: Teams, rules: Rules, target: Target
) -> LoopKernel | None:
    threads = _block_threads(teams, target)
    blocks = ceiling(teams.count * teams.threads, threads)
    if blocks >= 2**31 or (teams.pools and (blocks > target.sm_count or threads > 1024)):
        return None
    wanted = min(ceiling(blocks, target.sm_count), max(1, 256 // threads))
    room = (target.shared_bytes // wanted - 2048) // (threads // teams.threads)
    share = rewrite_deeply(share_of(program, teams), (*ALGEBRA, *rules))
    loop, results = program.equations[0].primitive, program.equations[0].outputs
    assert isinstance(loop, Scan | While)
    builder = Builder(teams, target)
    loaded = [Slot(x.dtype, x.size, 1, "operand", k) for k, x in enumerate(operands.input_types)]
    outside = Scope(operands, [partial(read, slot) for slot in loaded], target)

    def operand(k: int, at: Place) -> Expression:
        whole = teams.offset(program.inputs[k], at.offset)
        return outside.element(operands.outputs[k], Place(whole, at.guard))

    def write(n: int, offset: Index, value: Expression, items: int) -> None:
        y = results[n]
        slot = Slot(y.type.dtype, y.type.size, 1, "result", n)
        builder.statements.append(Fill(slot, items, teams.offset(y, offset), value, teams.leads(y)))

    given: list[Reader | Slot] = [partial(operand, k) for k in range(len(program.inputs))]
    left = room * 2 // 3 if teams.threads > 1 else 8 * UNROLLED_ITEMS
    for k in sorted(range(loop.consts), key=lambda k: share.input_types[k].size):
        type, is_own = share.input_types[k], share.input_types[k] != program.input_types[k]
        fits = teams.threads > 1 or type.size <= (UNROLLED_ITEMS if is_own else 4)
        if fits and type.nbytes <= left:
            left -= type.nbytes
            given[k] = builder.fill(builder.slot(type), partial(operand, k))
    staged = {fill.slot: fill for fill in builder.statements if isinstance(fill, Fill)}
    carries = loop.carries if isinstance(loop, Scan) else len(results)
    stacks = {n: partial(write, n) for n in range(carries, len(results))}
    scope, _ = builder.program(share, given, stacks)
    for n, y in enumerate(share.outputs[:carries]):
        item = counter(ITEM, y.type.size)
        write(n, item, scope.element(y, Place(item)), y.type.size)

    registers = _WORKING_REGISTERS + _hold_weights(builder.statements, staged, teams.threads)
    is_read = {x.detail for statement in walk(builder.statements) for x in statement.loads}
    unread = [fill for slot, fill in staged.items() if slot not in is_read]
    statements = [statement for statement in builder.statements if statement not in unread]
    storage = assign_homes(statements, teams.threads, room)
    if any(x.is_sent and (x.home, x.dtype.itemsize) != ("shared", 4) for x in storage.slots):
        return None
    too_long = code_size(statements, teams.threads) > target.tuning.loop_max_instructions
    if too_long or storage.scratch_bytes * teams.count > _MOST_SCRATCH_BYTES:
        return None
    shared = storage.shared_bytes * threads // teams.threads + 1024
    resident = min(
        _REGISTERS // (registers * threads), _RESIDENT_BLOCKS, target.shared_bytes // shared
    )
    time = as_one_kernel(statements, teams, max(resident, 1) * threads // teams.threads, target)
    arrays = itertools.chain(program.inputs, operands.inputs, operands.producers)
    inner = (y for equation in nested_equations(program) for y in equation.outputs)
    largest = max(x.type.size for x in itertools.chain(arrays, inner))
    return LoopKernel(teams, statements, storage, threads, largest, time)
