"""Estimates the time of a loop, both as one kernel and as a sequence of launches.

The second is kept low, so that a loop becomes one kernel only if that is clearly faster.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fuselet._compiler.kernel_ir.expression import Expression
from fuselet._compiler.loop_kernels.share import (
    MMA_COLUMNS,
    MMA_DEPTH,
    MMA_LINES,
    TEAM,
    WARP,
    Teams,
)
from fuselet._compiler.loop_kernels.statements import (
    ITEM,
    TERM,
    Choice,
    Fill,
    Forever,
    Multiply,
    PoolTeams,
    Reduce,
    Repeat,
    Send,
    Statement,
    unrolling,
)
from fuselet._compiler.lowering.graph import UPDATES
from fuselet._compiler.plan import CLOCKS, Target
from fuselet._control.cond import Cond
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import dtypes
from fuselet._core.flags import where_false
from fuselet._core.integers import ceiling
from fuselet._core.program import Atom, Program, Variable
from fuselet._primitives.cumulative import Cumulative
from fuselet._primitives.elementwise import Elementwise
from fuselet._primitives.matmul import Matmul
from fuselet._primitives.movement import SHORT_AXIS, Reduction, Slice, Transpose

_TRIPS = 16  # A while loop is taken to have this many steps.
_CONDITIONAL_NODE = 2.5  # The microseconds of a graph's branch, or of one turn of its loop.
_SCHEDULERS = 4  # In each SM. Each issues one instruction of a warp in a clock.
# These are clocks. The first is what an instruction takes if no other warp fills its waits.
_DEPENDENT, _NEAR_LOAD, _FAR_LOAD, _BARRIER, _SHUFFLE, _GRID_BARRIER = 4, 30, 400, 30, 28, 2500
_SEND, _SENT_BYTES_PER_CLOCK = 600, 32
_LOADS_IN_FLIGHT = 4
_L1_BYTES, _L2_BYTES_PER_CLOCK = 96 << 10, 24  # The rate is that of one SM, while all are reading.


class _Cost(NamedTuple):
    """What one team needs."""

    latency: float = 0  # The clocks from its start to its end, if it has an SM to itself.
    issued: float = 0  # The instructions of its warps.
    nbytes: float = 0  # Those that it moves to and from the GPU's memory.

    def times(self, count: float) -> _Cost:
        return _Cost(*(count * each for each in self))


def _total(costs: Sequence[_Cost]) -> _Cost:
    return _Cost(*map(sum, zip(*costs, strict=True)))


def _instructions(statement: Statement) -> int:
    """Those for one item or term."""

    def cost(x: Expression) -> int:
        if x.kind == "load":
            return 0 if x.detail.home == "registers" else 2
        slowdown = 2 if x.dtype == dtypes.float64 else 1
        return x.detail.cost * slowdown if x.kind == "apply" else 0

    return 1 + sum(map(cost, statement.expressions))


def code_size(statements: Sequence[Statement], threads: int) -> int:
    """The instructions once loops are unrolled, which decide how long compiling takes."""
    total = 0
    for statement in statements:
        inner = sum(code_size(body, threads) for body in statement.bodies())
        if isinstance(statement, Fill):
            items, terms = unrolling(statement, threads)
            total += _instructions(statement) * items * terms
        total += inner * (
            statement.count if isinstance(statement, Repeat) and statement.is_unrolled else 1
        )
    return total


def _fill_cost(fill: Fill, teams: Teams) -> _Cost:
    threads = teams.threads
    lanes, terms = (fill.lanes, fill.terms) if isinstance(fill, Reduce) else (1, 1)
    workers = 1 if fill.is_serial else threads
    rounds = ceiling(fill.items * lanes, workers) * ceiling(terms, lanes)
    busy = 1 / WARP if threads == 1 else ceiling(min(workers, fill.items * lanes), WARP)
    busy = threads / WARP if fill.items == 1 else busy
    instructions, reads = _instructions(fill) + 2 * (threads > 1), fill.items * terms
    if isinstance(fill, Multiply):
        tiles = ceiling(fill.items, MMA_LINES) * fill.parts
        busy, reads = min(tiles, threads // WARP), fill.items * fill.terms
        rounds = ceiling(tiles, threads // WARP) * ceiling(fill.terms, MMA_DEPTH * fill.parts)
        instructions = 4 * instructions * (not fill.is_held) + 8 * ceiling(
            fill.columns, MMA_COLUMNS
        )
    wait, nbytes, issued = 0.0, 0.0, busy * rounds * instructions
    for load in fill.loads:
        slot, size = load.detail, load.dtype.itemsize
        if slot.home == "registers" or load.index is None:
            continue
        is_own = slot.home == "scratch" or TEAM in load.counters
        is_far = slot.home != "shared" and (is_own or slot.nbytes > _L1_BYTES)
        wait = max(wait, _FAR_LOAD if is_far else _NEAR_LOAD)
        count = min(reads, slot.rows * slot.size) if load.counters & {ITEM, TERM} else 1
        # Teams that differ only along an axis that the operand lacks read the same bytes.
        readers = math.prod(term.high + 1 for term, _ in load.index.terms if TEAM in term.counters)
        share = 1 if slot.home == "scratch" else min(1, readers / teams.count)
        nbytes += count * size * share * (is_far and is_own)
        if threads > 1:
            along = TERM if lanes > 1 else ITEM
            is_strided = along in load.counters and not load.index.is_contiguous_in(along)
            scattered = slot.is_global and is_strided and not isinstance(fill, Multiply)
            issued += busy * rounds * _SCHEDULERS * (8 if scattered else 1)
            issued += count * size * is_far * _SCHEDULERS / _L2_BYTES_PER_CLOCK
    if fill.slot.home in ("result", "scratch"):
        nbytes += fill.items * fill.slot.dtype.itemsize
    # Unrolled items fill each other's waits.
    latency = rounds * instructions * (1 + (_DEPENDENT - 1) / min(unrolling(fill, threads)[0], 4))
    latency += (
        0 if fill.slot.is_raw else wait * ceiling(rounds, 1 if fill.is_serial else _LOADS_IN_FLIGHT)
    )
    latency += _SHUFFLE * (lanes.bit_length() - 1) * ceiling(fill.items * lanes, threads)
    latency += _BARRIER * (threads > 1 and fill.slot.home in ("shared", "scratch"))
    latency += _GRID_BARRIER * fill.items * isinstance(fill, PoolTeams)
    latency += (_SEND + fill.slot.nbytes / 2 / _SENT_BYTES_PER_CLOCK) * isinstance(fill, Send)
    return _Cost(max(latency, issued / _SCHEDULERS), issued, nbytes)


def _cost(statement: Statement, teams: Teams) -> _Cost:
    if isinstance(statement, Fill):
        return _fill_cost(statement, teams)
    bodies = [_total([_cost(each, teams) for each in body]) for body in statement.bodies()]
    if isinstance(statement, Choice):
        return max(bodies)
    if isinstance(statement, Repeat | Forever):
        return bodies[0].times(statement.count if isinstance(statement, Repeat) else _TRIPS)
    return _Cost(_instructions(statement) * _DEPENDENT)


def as_one_kernel(
    statements: Sequence[Statement], teams: Teams, resident: int, target: Target
) -> float:
    """The microseconds of a kernel, of whose teams an SM holds so many at once."""
    cost = _total([_cost(statement, teams) for statement in statements])
    # Clusters leave some of the SMs idle.
    each = ceiling(teams.count, target.sm_count if teams.cluster == 1 else target.sm_count * 7 // 8)
    clocks = max(cost.latency * ceiling(each, resident), cost.issued * each / _SCHEDULERS)
    moving = cost.nbytes * teams.count / target.memory_rate
    return target.tuning.rates.launch + math.hypot(clocks / CLOCKS, moving)


def least_time(program: Program, teams: Teams, target: Target) -> float:
    """A quick bound, which spares building the kernels that cannot win.

    Each element of a step takes an instruction, or less on the tensor cores. A matrix that does not
    fit on an SM comes from L2 at each step.
    """
    per_element = max(1 / teams.threads, ceiling(teams.count, target.sm_count) / (4 * WARP))

    def reread_bytes(x: Atom, body: Program) -> int:
        nbytes = teams.type(x).nbytes
        while isinstance(x, Variable) and (made := body.producers.get(x)):
            if not isinstance(made.primitive, Slice | Transpose):
                return 0
            x = made.inputs[0]
        return nbytes if nbytes > target.shared_bytes else 0

    def clocks(body: Program) -> float:
        total = 0.0
        for primitive, inputs, outputs, _ in body.equations:
            steps = primitive.length if isinstance(primitive, Scan) else 1
            total += steps * min(map(clocks, primitive.programs), default=0)
            each = teams.type(outputs[0]).size * per_element
            if isinstance(primitive, Matmul):
                reading = sum(reread_bytes(x, body) for x in inputs) / _L2_BYTES_PER_CLOCK
                total += max(each * inputs[0].type.shape[-1] / 8, reading)
            total += each * getattr(primitive, "cost", 0)
        return total

    return clocks(program) / CLOCKS


def _updated_in_place(program: Program) -> list[bool]:
    """For each output, whether it may be an input of which only a part changes."""
    made = (program.producers.get(y) if isinstance(y, Variable) else None for y in program.outputs)
    return [not x or bool(x.primitive.programs) or isinstance(x.primitive, UPDATES) for x in made]


def as_launches(program: Program, target: Target) -> float:
    """The microseconds of a program whose loops launch kernels at each step."""
    launches, instructions, nbytes, time = 0.0, 0, 0, 0.0
    for primitive, inputs, outputs, _ in program.equations:
        bodies, y = [as_launches(body, target) for body in primitive.programs], outputs[0].type
        if isinstance(primitive, Scan):
            time += primitive.length * bodies[0]
            _, carries, xs = primitive.parts(primitive.body.inputs)
            updated = _updated_in_place(primitive.body)
            read = [*xs, *(x for n, x in enumerate(carries) if not updated[n])]
            nbytes += primitive.length * sum(x.type.nbytes for x in read)
        elif isinstance(primitive, While):
            time += _TRIPS * (sum(bodies) + _CONDITIONAL_NODE)
        elif isinstance(primitive, Cond):
            time += max(bodies) + _CONDITIONAL_NODE
        elif isinstance(primitive, Elementwise):
            instructions += primitive.cost * y.size
            launches += primitive.cost / target.tuning.inline_max_cost
        elif isinstance(primitive, Matmul):
            depth = inputs[0].type.shape[-1]
            launches += 2 if depth > SHORT_AXIS // 2 else 0.5
            time += y.size * depth * inputs[0].type.dtype.itemsize / target.mma_rate
            nbytes += sum(x.type.nbytes for x in (*inputs, *outputs)) * (depth > SHORT_AXIS // 2)
        elif isinstance(primitive, (Reduction, Cumulative, *UPDATES)):
            is_short = (
                isinstance(primitive, Reduction) and inputs[0].type.size <= SHORT_AXIS * y.size
            )
            launches += 0.25 if is_short else 1.5
    nbytes += sum(y.type.nbytes for y in where_false(program.outputs, _updated_in_place(program)))
    computing = instructions / (target.sm_count * _SCHEDULERS * WARP * CLOCKS)
    busy = max(computing, nbytes / target.memory_rate)
    return time + max(1, launches) * target.tuning.rates.launch + busy
