"""Estimates the time of a body under a schedule, and picks the fastest schedule.

A kernel loads several parts of the GPU at once: the memory, L2, each SM's L1 and its instruction
issue. It also waits, whenever too few threads are resident to hide a load's latency. Each of these
gives a time, and the estimate is a soft maximum of them. `benchmarks/tuning/cost_model.py` fits the
rates to measured kernels.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.cost.schedules import (
    BLOCK,
    REGISTERS,
    Schedule,
    candidates,
    is_split,
    shared_memory,
    tile_width,
)
from fuselet._compiler.cost.workload import SECTOR, Patch, Region, Stream, Workload, workload
from fuselet._compiler.kernel_ir.expression import ROW, KernelBody
from fuselet._compiler.kernel_ir.tiles import folded, tiled
from fuselet._compiler.kernel_ir.vectors import LANE, VECTOR
from fuselet._compiler.plan import CLOCKS, Target
from fuselet._compiler.tuning import Rates
from fuselet._core.integers import ceiling

_WARP, _BURST, _LINE, _PAGE = 32, 64, 128, 512
_SM_THREADS, _SM_BLOCKS = 2048, 32
_SCHEDULED_THREADS = 512  # An SM can issue for so many threads as fast as for one.
_SHUFFLE_INSTRUCTIONS, _THREAD_INSTRUCTIONS, _STEP_INSTRUCTIONS = 3, 10, 3
_PEAK_INSTRUCTIONS = 128 * CLOCKS  # An SM has 128 lanes.
_COMBINED_UPDATES = 6
_RISK = 1.2  # The estimates for clusters and for folded loops are the least certain.
_IDLE_SHARE = 0.025  # For each further block of a cluster.
_NEAR_FLOOR = 1.3  # No schedule is sought beyond one that takes this multiple of the floor.
_MARGIN, _LEAST_GAIN = 1.12, 2.0  # Another must beat the usual by this factor, and microseconds.


class Demand(NamedTuple):
    """What a kernel asks of each part of the GPU. `busiest` amounts are those of the busiest SM."""

    memory_bytes: float
    memory_pages: float  # How often a block opens a page, which costs more the less it uses.
    l2_bytes: float
    partial_writes: float  # Of less than a sector.
    atomics: float
    blocks: float
    warps: float
    busiest_l2_bytes: float
    busiest_l1_accesses: float
    busiest_l1_lines: float
    busiest_instructions: float  # Of warps, as are the next three.
    busiest_logic: float
    busiest_special: float
    busiest_spills: float
    # These happen one after another, in the blocks that follow each other on an SM.
    serial_loads: float
    serial_repeats: float  # Of a block that loops over rows, and has loaded the next one ahead.
    serial_shuffles: float
    serial_barriers: float
    serial_cluster_barriers: float
    serial_instructions: float
    serial_bytes: float  # A block that reduces a row computes nothing while it loads or stores.
    launches: float = 1

    def __add__(self, other: Demand) -> Demand:  # type: ignore[override]
        return Demand(*(a + b for a, b in zip(self, other, strict=True)))

    def microseconds(self, rates: Rates, memory_rate: float) -> float:
        times = (
            self.memory_bytes * rates.memory_share / memory_rate + self.memory_pages * rates.page,
            self.l2_bytes * rates.l2_byte
            + self.partial_writes * rates.partial_write
            + self.atomics * rates.atomic,
            self.blocks * rates.block + self.warps * rates.warp,
            self.busiest_l2_bytes * rates.sm_byte,
            self.busiest_l1_accesses * rates.l1_access + self.busiest_l1_lines * rates.l1_line,
            self.busiest_instructions * rates.instruction,
            self.busiest_logic * rates.logic,
            self.busiest_special * rates.special,
            self.serial_loads * rates.load_latency
            + self.serial_repeats * rates.repeat
            + self.serial_shuffles * rates.shuffles
            + self.serial_barriers * rates.barrier
            + self.serial_cluster_barriers * rates.cluster_barrier
            + self.serial_bytes * rates.serial_byte
            + self.serial_instructions * rates.instruction_latency,
        )
        overlapped = sum(time**rates.overlap for time in times) ** (1 / rates.overlap)
        return self.launches * rates.launch + overlapped + self.busiest_spills * rates.spill


class _Loop(NamedTuple):
    """How the blocks of a kernel go through a body."""

    blocks: int
    threads: int
    warp: tuple[float, int]  # The rows and vectors of one instruction.
    tile: tuple[int, int]  # Those that a block has in flight.
    serial: str  # The counter that a thread's steps advance.
    steps: int  # In flight.
    rounds: int = 1  # Of so many steps.
    repeats: int = 1  # Of the whole body, by a block that loops over rows.
    holds: bool = True  # Whether a row's loads stay on chip between passes.
    recomputes: bool = False  # Whether each pass over a row starts again from its loads.
    overhead: float = 0  # The instructions with which a thread combines its results with others.
    barriers: int = 0
    registers: int = 0  # Beside those for loads in flight.
    held: int = 0  # The registers of a row's loads, if all of them come before its first pass.
    shared_bytes: int = 0
    chunks: int = 1  # The vectors that a thread keeps through all its steps.
    cluster: int = 1
    least_resident: int = 1  # The compiler leaves room for so many blocks.
    hoists: bool = False  # Whether what is the same for all rows runs before the repeats.


def _warp(across: int) -> tuple[float, int]:
    return max(1, _WARP / across), min(across, _WARP)


def _shuffles(threads: int) -> float:
    return _SHUFFLE_INSTRUCTIONS * math.log2(max(threads, 1))


def _row_loop(work: Workload, schedule: Schedule) -> _Loop:
    code, (_, width, team, teams, steps, parts, home, *_) = work.code, schedule
    blocks, sums = ceiling(code.rows, teams), len(code.at("column"))
    loops = bool(sums) or schedule.hoists
    repeats = ceiling(blocks, parts) if loops else 1
    rounds = ceiling(code.vectors, team * steps * (1 if loops else parts))
    loaded = code.registers(code.row_loads)
    kept = sums * width + loaded * loops + code.column_values * width * schedule.hoists
    kept += max(0, code.carried * width - loaded) * (home == "registers")
    reductions = sum(map(len, code.phases))
    return _Loop(
        parts if loops else blocks * parts,
        schedule.threads,
        _warp(team),
        (teams, team * steps),
        VECTOR,
        steps,
        rounds,
        repeats,
        holds=home != "cache",
        recomputes=home != "registers",
        overhead=reductions * (_shuffles(team) + 6 * (team > _WARP)),
        barriers=len(code.phases) * (team > _WARP),
        registers=steps * kept + 2 * code.registers(code.row_scalars) * loops,
        held=steps * code.registers(code.loads(VECTOR)) * (home == "registers"),
        hoists=schedule.hoists,
        least_resident=schedule.resident,
        shared_bytes=sum(shared_memory(code, schedule)),
        cluster=parts if schedule.clustered else 1,
    )


def _column_loop(work: Workload, schedule: Schedule) -> _Loop:
    code, (_, width, across, teams, steps, parts, *_) = work.code, schedule
    sums, length = len(code.at("column")) * width * schedule.chunks, across * schedule.chunks
    return _Loop(
        ceiling(code.vectors, length) * parts,
        schedule.threads,
        _warp(across),
        (teams * steps, length),
        ROW,
        steps,
        ceiling(code.rows, teams * steps * parts),
        overhead=sums * (_shuffles(_WARP // across) + 4 * (teams > 1)),
        barriers=2 * len(code.at("column")) * (teams > 1),
        registers=sums,
        chunks=schedule.chunks,
        least_resident=max(1, 512 // schedule.threads),
    )


def _window(work: Workload, loop: _Loop, concurrent: float, tiles: float) -> Patch:
    """The part of the loop that runs in the time of so many tiles."""
    code, (height, length) = work.code, loop.tile
    sizes, sides = [code.rows, code.vectors], [height, length]
    serial = int(loop.serial == VECTOR)
    patch = [0.0, 0.0]
    patch[1 - serial] = min(sizes[1 - serial], sides[1 - serial] * min(concurrent, tiles))
    patch[serial] = min(sizes[serial], tiles * height * length / patch[1 - serial])
    patch[1 - serial] = min(sizes[1 - serial], tiles * height * length / patch[serial])
    return patch[0], patch[1], code.width


def _demand(work: Workload, loop: _Loop, target: Target) -> Demand:
    # A cluster must fit in one group of SMs, which leaves some of them idle.
    code, sms = work.code, int(target.sm_count * (1 - _IDLE_SHARE * (loop.cluster - 1)))
    everything: Patch = code.rows, code.vectors, code.width
    tile: Patch = min(loop.tile[0], code.rows), min(loop.tile[1], code.vectors), code.width
    warp: Patch = min(loop.warp[0], code.rows), min(loop.warp[1], code.vectors), 1

    def runs(counters: frozenset[str]) -> int:
        """How often one thread runs something that depends on these counters."""
        is_serial = loop.serial in counters or (loop.serial == VECTOR and LANE in counters)
        lanes = (code.width if LANE in counters else 1) * (loop.chunks if VECTOR in counters else 1)
        repeats = 1 if loop.hoists and ROW not in counters else loop.repeats
        return lanes * (loop.steps * loop.rounds if is_serial else 1) * repeats

    def passes(stream: Stream) -> int:
        return 1 if loop.holds and LANE not in stream.counters else stream.passes

    in_flight = sum(
        x.members
        * max(x.width, 4)
        * (code.width if LANE in x.counters else 1)
        * loop.steps
        * (loop.chunks if VECTOR in x.counters else 1)
        for x in work.streams
        if not x.is_store and loop.serial in x.counters and (ROW in x.counters or not loop.hoists)
    )
    hoisted = sum(n * runs(counters) for counters, n in work.invariants(loop.serial).items())
    wanted = 20 + loop.registers + hoisted // loop.repeats + in_flight // 4
    registers = min(wanted, 255, REGISTERS // (loop.threads * loop.least_resident))
    # Loads in flight can be made later instead, but not those of a row that is held.
    spilled = max(0, 20 + max(loop.registers, loop.held) - registers)
    room = (_SM_THREADS // loop.threads, _SM_BLOCKS, REGISTERS // (registers * loop.threads))
    resident = max(1, min(*room, target.shared_bytes // max(loop.shared_bytes, 1)))
    warps = loop.blocks * ceiling(loop.threads, _WARP)
    tiles = math.prod(everything) / math.prod(tile)

    reads = writes = partial_writes = accesses = lines = atomics = pages = 0.0
    distinct, sizes = [], dict(zip((ROW, VECTOR, LANE), everything, strict=True))
    for stream, touched in zip(work.streams, work.touched, strict=True):
        # A guard keeps a load within its array, although its address would go further.
        share = min(1, stream.array_bytes / touched)
        distinct.append(touched * share)
        issued = warps * runs(stream.counters) * stream.members * passes(stream)
        accesses += issued
        lines += issued * share * stream.granules(warp, _LINE, members=False)
        if distinct[-1] > target.cache_bytes // 4:
            pages += share * stream.granules(tile, _PAGE) * tiles
        if stream.is_atomic:
            # A scatter's own kernel combines the updates of a small table before its atomics.
            is_combined = code.rows == 1 and stream.array_bytes <= math.prod(everything)
            atomics += math.prod(everything) / (_COMBINED_UPDATES if is_combined else 1)
        elif stream.is_store:  # L1 writes through, so it merges nothing between instructions.
            sectors = stream.granules(warp, SECTOR, members=False) * SECTOR
            visits = math.prod(sizes[name] for name in stream.counters if name in sizes)
            written = max(distinct[-1], visits * sectors / max(1, math.prod(warp)))
            writes += written
            partial_writes += max(0, written - visits * stream.width) / SECTOR
        else:
            is_serial = loop.serial in stream.counters
            fetched = stream.granules(tile, SECTOR) * SECTOR * share
            fetched *= (tiles if is_serial else loop.blocks) * (1 if loop.holds else stream.passes)
            fits_l1 = distinct[-1] <= target.shared_bytes // 4
            reads += min(fetched, sms * distinct[-1]) if fits_l1 else fetched
    shared = warps * sum(n * runs(counters) for counters, n in work.shared_accesses.items())

    # What is used again within the window comes from L2, and not from memory.
    cached_tiles = max(1, target.cache_bytes * tiles / max(reads + writes, 1))
    window = _window(work, loop, max(1, sms * resident / loop.cluster), cached_tiles)
    memory = 0.0
    for stream, touched, nbytes in zip(work.streams, work.touched, distinct, strict=True):
        if nbytes > target.cache_bytes // 3:
            windows = math.prod(everything) / math.prod(window)
            fetched = stream.granules(window, _BURST) * _BURST * windows
            nbytes *= max(1, fetched / touched)
            nbytes *= stream.passes if not loop.holds and window[1] < code.vectors else 1
        memory += nbytes

    def total(counts: Mapping[frozenset[str], int]) -> int:
        return sum(n * runs(counters) for counters, n in counts.items())

    once = total(work.instructions)
    instructions: float = once + total(work.repeated) * loop.recomputes
    repetition = instructions / max(once, 1)
    instructions += loop.repeats * (_THREAD_INSTRUCTIONS + loop.overhead)
    instructions += _STEP_INSTRUCTIONS * runs(frozenset([loop.serial]))
    instructions += len(code.at("column")) * runs(frozenset([ROW, VECTOR, LANE]))
    instructions += sum(map(len, code.phases)) * runs(frozenset([ROW, VECTOR, LANE]))
    busiest = ceiling(loop.blocks, sms)
    waves, share = max(1, busiest / resident), busiest / loop.blocks
    trips = max([passes(x) for x in work.streams], default=1) * loop.rounds
    return Demand(
        memory,
        pages,
        reads + writes,
        partial_writes,
        atomics,
        loop.blocks,
        warps,
        (reads + writes) * share,
        (accesses + shared) * share,
        (lines + shared) * share,
        instructions * warps * share,
        total(work.logic) * repetition * warps * share,
        total(work.special) * repetition * warps * share,
        spilled * loop.repeats * warps * share,
        waves * (trips * work.depth + (loop.repeats - 1) * max(work.depth - 1, 0)),
        waves * (loop.repeats - 1),
        waves * loop.repeats * len(code.phases) * (loop.warp[1] > 1),
        waves * loop.repeats * loop.barriers,
        waves * (loop.barriers + 1) * (loop.cluster > 1),
        waves * instructions * max(1, loop.threads / _SCHEDULED_THREADS * bool(code.phases)),
        (reads + writes) * share / min(resident, busiest) * bool(code.phases) / loop.repeats,
    )


def _tiles_demand(body: KernelBody, regions: Sequence[Region], most: int, target: Target) -> Demand:
    both = tiled(body)
    assert both is not None
    halves = []
    for half, (rows, columns) in (
        (both.loading, both.loading_tile),
        (both.storing, both.storing_tile),
    ):
        width = tile_width(half, (rows, columns), most)
        vectors = columns // width
        loop = _Loop(
            math.prod(both.grid),
            BLOCK,
            _warp(vectors),
            (rows, vectors),
            VECTOR,
            ceiling(rows * vectors, BLOCK),
            barriers=half is both.loading,
        )
        halves.append(_demand(workload(half, regions, width), loop, target))
    return ((first := halves[0]) + halves[1])._replace(
        launches=1, blocks=first.blocks, warps=first.warps
    )


def demand(
    body: KernelBody, regions: Sequence[Region], schedule: Schedule, target: Target
) -> Demand:
    """Of the kernel, and of the one that combines its partial results if it has any."""
    if schedule.kind == "tiles":
        return _tiles_demand(body, regions, schedule.width, target)
    body = folded(body, schedule.pitch) if schedule.pitch else body
    work = workload(body, regions, schedule.width)
    if schedule.kind == "pointwise":
        length = BLOCK * schedule.steps
        blocks = ceiling(work.code.vectors, length)
        loop = _Loop(blocks, BLOCK, (1, _WARP), (1, length), VECTOR, schedule.steps)
    else:
        loop = (_row_loop if schedule.kind == "rows" else _column_loop)(work, schedule)
    found = _demand(work, loop, target)
    if not is_split(body, schedule):
        return found
    sums = len(work.code.at("column")) * body.columns
    partial_bytes = 4 * schedule.parts * (sums or body.rows * len(work.code.phases[0]))
    return found._replace(memory_bytes=found.memory_bytes + partial_bytes, launches=2)


def estimate(
    body: KernelBody, regions: Sequence[Region], schedule: Schedule, target: Target
) -> float:
    """In microseconds."""
    found = demand(body, regions, schedule, target)
    return found.microseconds(target.tuning.rates, target.memory_rate)


class Choice(NamedTuple):
    schedule: Schedule
    microseconds: float
    floor: float  # No schedule takes less time.
    arithmetic: float  # The microseconds that its arithmetic alone would take.

    def is_within(self, factor: float) -> bool:
        """Whether it is so near its floor that another way is not worth the planning time."""
        return self.microseconds <= factor * self.floor + _LEAST_GAIN


@lru_cache(1024)
def usual(body: KernelBody, regions: tuple[Region, ...], target: Target) -> Choice:
    schedule = next(candidates(body, target))
    work = workload(body, regions, schedule.width)
    arithmetic = work.operations / (_PEAK_INSTRUCTIONS * target.sm_count)
    floor = target.tuning.rates.launch + max(work.least_bytes / target.memory_rate, arithmetic)
    return Choice(schedule, estimate(body, regions, schedule, target), floor, arithmetic)


@lru_cache(1024)
def cheapest(body: KernelBody, regions: tuple[Region, ...], target: Target) -> Choice:
    best = first = usual(body, regions, target)
    if first.is_within(_NEAR_FLOOR):
        return first
    limit = min(first.microseconds / _MARGIN, first.microseconds - _LEAST_GAIN)
    for schedule in dict.fromkeys(candidates(body, target)):
        risk = _RISK if schedule.pitch or schedule.clustered else 1
        if (time := risk * estimate(body, regions, schedule, target)) < min(
            limit, best.microseconds
        ):
            best = best._replace(schedule=schedule, microseconds=time)
    return best
