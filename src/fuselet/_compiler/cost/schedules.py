"""The ways in which a body can be dealt out to threads, for the cost model to choose from.

The usual schedule comes first. It depends as little as possible on the number of rows, so that a
new sequence length needs no new kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product
from typing import Literal, NamedTuple

from fuselet._compiler.kernel_ir.expression import COLUMN, ROW, KernelBody
from fuselet._compiler.kernel_ir.index import counter
from fuselet._compiler.kernel_ir.split import can_split_rows
from fuselet._compiler.kernel_ir.tiles import folded, tiled
from fuselet._compiler.kernel_ir.vectors import (
    LANE,
    VECTOR,
    VectorBody,
    at_any_length,
    load_bytes,
    peeled,
    vector_width,
    vectorized,
)
from fuselet._compiler.plan import Target
from fuselet._compiler.tuning import Tuning
from fuselet._core.integers import ceiling, power_of_two, rounded_up

BLOCK = 256  # The threads of a block, unless one row needs more.
REGISTERS = 1 << 16  # Of an SM.
SLOT_BYTES = 8  # For one warp's partial result.
_REGISTERS_IN_FLIGHT, _MOST_REGISTERS = 32, 200
_SQUEEZED = 0.8  # ptxas fits a kernel that hoists into this share of its estimate, without spills.
_COSTLY = 100  # A vector of elements with so many instructions takes longer than a launch.
_FEW_VECTORS = 1 << 17
_LONG_ROW_THREADS, _SHORTEST_PITCH = 512, 3
_CLUSTERS = 2, 4, 8  # Larger ones are not portable.
_SYSTEM_SHARED_BYTES = 2 << 10  # The driver's share of each block, and the alignment of a row.


class Schedule(NamedTuple):
    """A block is `down` teams of `across` threads, which take neighbouring vectors of one row."""

    kind: Literal["pointwise", "tiles", "rows", "columns"]
    width: int  # The elements of a vector.
    across: int = BLOCK
    down: int = 1
    steps: int = 1  # A thread loads this many vectors before it uses the first.
    # The blocks that share a reduction. In a row kernel that sums columns too, that is all blocks.
    parts: int = 1
    home: Literal["registers", "shared", "cache"] = "registers"  # Of a row, between its passes.
    resident: int = 1  # An SM must have room for this many blocks.
    pitch: int = 0  # If not 0, a pointwise body runs as rows of this length.
    prefetches: bool = False  # Whether it fills L2 while the kernel before it still runs.
    chunks: int = 1  # A thread of a column kernel has this many vectors, which share a row's work.
    clustered: bool = False  # Whether the parts of a row are a cluster, and need no second kernel.
    hoists: bool = False  # Whether a block loops over rows, and keeps what is the same for all.

    @property
    def threads(self) -> int:
        return self.across * self.down


def is_split(body: KernelBody, schedule: Schedule) -> bool:
    """Whether a second kernel must combine the results of the parts."""
    reduces = (schedule.kind == "rows" and not schedule.hoists) or body.has("column")
    return reduces and schedule.parts > 1 and not schedule.clustered


def _widths(body: KernelBody) -> Iterator[VectorBody]:
    """The body with its widest vectors. If some accesses are no vectors, or vectors are too few to
    fill the GPU, also with scalars, which are coalesced at any alignment."""
    yield (code := vectorized(body, vector_width(body)))
    stores = code.at("element")
    is_whole = all(code.whole(x.parameter, x.offset, x.guard) for x in stores)
    if code.width > 1 and (
        code.loads(LANE) or not is_whole or code.rows * code.vectors < _FEW_VECTORS
    ):
        narrower = (vectorized(body, n) for n in (4, 2) if n < code.width and code.loads(LANE))
        yield from islice((x for x in narrower if len(x.loads(LANE)) < len(code.loads(LANE))), 1)
        yield vectorized(body, 1)


def _most_steps(code: VectorBody, counter: str) -> int:
    """The most steps along a counter whose loads fit in a thread's registers, as a power of two."""
    steps = _REGISTERS_IN_FLIGHT // max(code.registers(code.loads(counter)), code.width)
    return min(8, power_of_two(max(steps, 1) + 1) // 2)


def _pitches(body: KernelBody) -> list[int]:
    """The lengths of rows that a pointwise body's indices divide by, the longest first.

    Run as such rows, it loads only once what repeats along either axis, and does not divide.
    """
    indices = [x.index for x in body.expressions() if x.index] + [x.offset for x in body.stores]
    column = counter(COLUMN, body.columns)
    sizes = {term.size for index in indices for term, _ in index.terms if term.base is column}
    return sorted(
        (n for n in sizes if n >= _SHORTEST_PITCH and body.columns % n == 0), reverse=True
    )


def _pointwise(body: KernelBody, target: Target) -> Iterator[Schedule]:
    # A cheap body that works at any length shares its kernel with the long ones.
    cost = sum(x.detail.cost for x in body.expressions() if x.kind == "apply")
    is_shared = cost < _COSTLY and at_any_length(body)
    if body.columns <= target.tuning.scalar_pointwise_max_elements and not is_shared:
        yield Schedule("pointwise", 1, prefetches=True)
    for code in _widths(body):
        most = _most_steps(code, VECTOR)
        yield from (Schedule("pointwise", code.width, steps=n) for n in (1, 2, 4, 8) if n <= most)
    if any(store.combiner for store in body.stores):  # A scatter's kernel has a loop of its own.
        return
    for pitch in _pitches(body)[:2]:
        for code in _widths(folded(body, pitch)):
            # A window's guards fill the predicate registers if a loop keeps them.
            if sum(any(VECTOR in y.counters for y in x.operands) for x in code.loads(ROW)) > 2:
                break
            for across in {min(n, power_of_two(code.vectors)): None for n in (32, BLOCK)}:
                for schedule in _with_chunks(code, across, target):
                    yield schedule._replace(pitch=pitch)
            yield from (x._replace(pitch=pitch) for x in _in_whole_rows(code, target))
    if tiled(body):
        yield from (Schedule("tiles", most) for most in (8, 1))


def tile_width(body: KernelBody, tile: tuple[int, int], most: int) -> int:
    """The width of the vectors of one half of a tiled kernel."""
    width = min(vector_width(body), most)
    return min(width, tile[1] & -tile[1])


def _team(vectors: int, chunks: int) -> int:
    """A power of two, or whole warps."""
    threads = ceiling(vectors, chunks)
    return power_of_two(threads) if threads <= 32 else ceiling(threads, 32) * 32


def _fits_in_registers(code: VectorBody, chunks: int, tuning: Tuning) -> bool:
    held = chunks * load_bytes(code.row_loads)
    return chunks == 1 or (chunks * code.width <= 32 and held <= tuning.row_max_held_bytes)


def _in_flight(code: VectorBody, tuning: Tuning) -> int:
    return max(
        1, min(tuning.row_held_bytes // max(load_bytes(code.row_loads), 1), 32 // code.width, 8)
    )


def row_schedule(
    code: VectorBody, team: int, teams: int, tuning: Tuning, parts: int = 1
) -> Schedule:
    """The row stays in registers if it fits, and is otherwise loaded again in each pass."""
    chunks = ceiling(code.vectors, team * parts)
    schedule = Schedule("rows", code.width, team, teams, chunks, parts)
    fits = _fits_in_registers(code, chunks, tuning)
    return schedule if fits else schedule._replace(steps=_most_steps(code, VECTOR), home="cache")


def _in_shared_memory(code: VectorBody, team: int, target: Target) -> Schedule | None:
    # Each reduction has two sets of 32 slots, for the warps' partial results.
    slots = sum(64 * max(x.dtype.itemsize, 4) for phase in code.phases for x in phase)
    needed = code.vectors * load_bytes(code.reread_loads) + slots + _SYSTEM_SHARED_BYTES
    if not code.reread_loads or needed > target.shared_bytes:
        return None
    # With two blocks on an SM, one loads while the other computes.
    paired = 2 * needed <= target.shared_bytes
    team, resident = (team, 1 + (team <= 512)) if paired else (1024, 1)
    return Schedule("rows", code.width, team, 1, 4, 1, "shared", resident)


def _in_clusters(code: VectorBody, target: Target) -> Iterator[Schedule]:
    """Together, the blocks of a cluster hold a row that is too long for one, or fill more SMs."""
    if target.capability < (9, 0) or not code.phases:
        return
    for parts, team in product(_CLUSTERS, (BLOCK, 2 * BLOCK, 4 * BLOCK)):
        if code.vectors >= 2 * parts * team:
            schedule = row_schedule(code, team, 1, target.tuning, parts)._replace(clustered=True)
            yield schedule
            held = schedule._replace(home="shared", steps=max(4, _most_steps(code, VECTOR)))
            fits = sum(shared_memory(code, held)) + _SYSTEM_SHARED_BYTES <= target.shared_bytes
            if schedule.home == "cache" and code.reread_loads and fits:
                yield held


def shared_memory(code: VectorBody, schedule: Schedule) -> tuple[int, int]:
    """A row kernel's dynamic bytes: for its cluster's partial results, and for its row."""
    warps = schedule.parts * schedule.across // 32 * schedule.clustered
    vectors = (
        code.vectors
        if schedule.parts == 1
        else rounded_up(ceiling(code.vectors, schedule.parts), schedule.across)
    )
    row = vectors * load_bytes(code.reread_loads) if schedule.home == "shared" else 0
    return SLOT_BYTES * warps * sum(map(len, code.phases)), row


def usual_rows(code: VectorBody, target: Target) -> Schedule:
    # Within one warp, a reduction needs no barrier.
    chunks = ceiling(code.vectors, 32)
    fits_a_warp = chunks <= 16 and _fits_in_registers(code, chunks, target.tuning)
    few = code.rows <= target.tuning.few_rows if fits_a_warp else code.rows < target.sm_count
    chunks = 1 if few else chunks if fits_a_warp else _in_flight(code, target.tuning)
    most = 1024 if code.rows == 1 else _LONG_ROW_THREADS
    team = _team(code.vectors, max(chunks, ceiling(code.vectors, most)))
    schedule = row_schedule(code, team, max(1, (32 if few else BLOCK) // team), target.tuning)
    return (schedule.home == "cache" and _in_shared_memory(code, team, target)) or schedule


def _registers(code: VectorBody, team: int, hoists: bool = False) -> int:
    """An estimate for a row kernel that loops over rows."""
    sums, loaded = len(code.at("column")) * code.width, code.registers(code.row_loads)
    chunks, scalars = ceiling(code.vectors, team), code.registers(code.row_scalars)
    if not hoists:
        by_lane = code.registers(code.loads(LANE))
        return 20 + chunks * (sums + by_lane + 7 * loaded // 2) + 7 * scalars // 2
    values = (code.column_values + max(code.carried, 1)) * code.width
    return 32 + chunks * (sums + values + 2 * loaded) + 2 * scalars


def spare_registers(code: VectorBody, schedule: Schedule) -> int:
    """What a thread of a row kernel has left for values that it could also compute again."""
    sums = len(code.at("column")) * code.width * schedule.steps
    ahead = 2 * code.registers(code.row_loads) * schedule.steps if sums else 0
    return max(0, REGISTERS // (schedule.threads * schedule.resident) - 32 - sums - ahead)


def _looping_rows(code: VectorBody, team: int, target: Target, hoists: bool = False) -> Schedule:
    """Each block loops over rows, with one row loaded ahead, and keeps its column sums."""
    chunks, teams = ceiling(code.vectors, team), max(1, BLOCK // team)
    needed = int(_registers(code, team, hoists) * (_SQUEEZED if hoists else 1))
    granted = rounded_up(needed + 1, 8)  # Registers come in eights.
    resident = max(1, REGISTERS // (granted * team * teams))
    blocks = ceiling(code.rows, teams)
    blocks = ceiling(blocks, ceiling(blocks, resident * target.sm_count))
    schedule = Schedule("rows", code.width, team, teams, chunks, blocks, resident=resident)
    return schedule._replace(hoists=hoists)


def _hoisting(code: VectorBody, target: Target) -> Iterator[Schedule]:
    for team in dict.fromkeys(_team(code.vectors, n) for n in (1, 2, 3, 4, 6, 8, 12, 16)):
        most = min(_MOST_REGISTERS, REGISTERS // team)
        if team <= 1024 and _registers(code, team, hoists=True) < most and code.rows > 1:
            yield _looping_rows(code, team, target, hoists=True)


def _rows(body: KernelBody, target: Target) -> Iterator[Schedule]:
    code = vectorized(body, vector_width(body))
    if code.at("column"):
        usual = _team(code.vectors, ceiling(code.vectors, _LONG_ROW_THREADS))
        for team in dict.fromkeys([usual, *(_team(code.vectors, n) for n in (2, 3, 4, 8, 12))]):
            if team == usual or (team < usual and _registers(code, team) <= _MOST_REGISTERS):
                yield _looping_rows(code, team, target)
        yield from _hoisting(code, target) if code.column_loads else ()
        return
    wider = peeled(body)
    yield usual_rows(wider or code, target)
    if wider:
        yield usual_rows(code, target)
    yield from _hoisting(code, target)
    for code in filter(None, (wider, *_widths(body))):
        yield from _in_clusters(code, target)
        for team in (1 << bits for bits in range(11) if code.edge <= 1 << bits < 2 * code.vectors):
            yield (schedule := row_schedule(code, team, max(1, BLOCK // team), target.tuning))
            if schedule.home == "cache" and team >= 128 and team != 1024:
                yield from filter(None, [_in_shared_memory(code, team, target)])
            wanted = (
                target.tuning.split_blocks_per_sm
                * target.sm_count
                // ceiling(code.rows, schedule.down)
            )
            parts = min(wanted, code.vectors // (team * _in_flight(code, target.tuning)))
            if parts > 1 and team in (1, 8, 32, BLOCK) and can_split_rows(body):
                parts = ceiling(code.vectors, team * ceiling(code.vectors, team * parts))
                yield row_schedule(code, team, schedule.down, target.tuning, parts)


def _column_schedule(code: VectorBody, across: int, teams: int, parts: int) -> Schedule:
    most = 4 if code.registers(code.loads(ROW)) >= 4 else 8
    steps = min(most, _most_steps(code, ROW), power_of_two(ceiling(code.rows, teams * parts)))
    return Schedule("columns", code.width, across, teams, steps, parts)


def _in_parts(code: VectorBody, across: int, target: Target, chunks: int = 1) -> Schedule:
    teams, blocks = round(BLOCK / across), ceiling(code.vectors, across * chunks)
    wanted = ceiling(target.tuning.split_blocks_per_sm * target.sm_count, blocks)
    parts = min(wanted, ceiling(code.rows, teams * target.tuning.column_min_steps))
    schedule = _column_schedule(code, across, teams, parts)
    own = [x for x in code.loads(ROW) if VECTOR in x.counters]
    steps = schedule.steps // chunks if own else min(schedule.steps, 16 // chunks // code.width)
    return schedule._replace(chunks=chunks, steps=max(1, steps)) if chunks > 1 else schedule


def _with_chunks(code: VectorBody, across: int, target: Target) -> Iterator[Schedule]:
    """Where vectors are narrow, a thread may take several, as it would take the lanes of one."""
    yield _in_parts(code, across, target)
    for chunks in (4 // code.width, 8 // code.width):
        if chunks > 1 and across >= 32 and code.vectors > across * (chunks // 2):
            yield _in_parts(code, across, target, chunks)


def _in_whole_rows(code: VectorBody, target: Target) -> Iterator[Schedule]:
    """Teams as wide as a short row leave no thread idle, and a warp's accesses are contiguous."""
    if code.vectors <= BLOCK and code.vectors != power_of_two(code.vectors):
        yield _in_parts(code, code.vectors, target)


def one_pass_columns(code: VectorBody, target: Target) -> Schedule:
    """Blocks are as narrow as it takes to give each SM one, and each sums whole columns."""
    across = min(32, power_of_two(code.vectors))
    while across * code.width > 16 and ceiling(code.vectors, across) < target.sm_count:
        across //= 2
    teams = min(512 // across, power_of_two(ceiling(code.rows, 4)))
    return _column_schedule(code, across, max(teams, 32 // across), 1)


def _columns(body: KernelBody, target: Target) -> Iterator[Schedule]:
    code = vectorized(body, vector_width(body))
    usual = one_pass_columns(code, target)
    if code.rows * usual.across * code.width <= target.tuning.column_one_pass_elements:
        yield usual
    # Blocks that cut unaligned rows would each store a part of the sectors between them.
    if code.at("element") and code.vectors > 32 and body.columns % 8:
        yield from _in_whole_rows(code, target)
    yield _in_parts(code, min(32, power_of_two(code.vectors)), target)
    for code in _widths(body):
        for across in (1 << bits for bits in range(9) if 1 << bits < 2 * code.vectors):
            if (teams := BLOCK // across) < 2 * code.rows or across * 2 >= code.vectors:
                yield _column_schedule(code, across, teams, 1)
                yield from islice(_with_chunks(code, across, target), 3 if across == 32 else 1)
        yield from _in_whole_rows(code, target)


def candidates(body: KernelBody, target: Target) -> Iterator[Schedule]:
    needs_rows = body.has("row") or vectorized(body, vector_width(body)).phases
    if body.has("column") and not needs_rows:
        return _columns(body, target)
    return _rows(body, target) if needs_rows or body.rows > 1 else _pointwise(body, target)
