"""The tiles of the `mma.sync` convolutions, and the estimate of time that chooses one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

from fuselet._compiler.plan import Target
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.kernels.gemm.conv.sm80.patches import CHUNK_BYTES, Patches, Problem, best_box

_REGISTERS = 1 << 16
_BLOCK_OVERHEAD_BYTES = 1024
_MOST_CHUNKS = 16
# An SM's cycles for one `mma.sync`, by the GPU's peak rate. Other GPUs count as consumer cards.
_MMA_CYCLES = {(8, 0): 1.6, (9, 0): 1.25, (10, 0): 1.25}
_CONSUMER_MMA_CYCLES = 5.0


class Warps(NamedTuple):
    """A block's warps, and each one's tiles of 16 x 8 sums."""

    down: int
    across: int
    rows: int
    columns: int

    @property
    def number(self) -> int:
        return self.down * self.across

    @property
    def height(self) -> int:
        return 16 * self.rows * self.down

    @property
    def width(self) -> int:
        return 8 * self.columns * self.across

    def lanes(self, itemsize: int) -> int:
        """The neighbouring output channels that a thread stores together, in the forward kernel."""
        return min(2 * self.columns, CHUNK_BYTES // itemsize)

    @property
    def most_blocks(self) -> int:
        """How many blocks an SM's registers hold."""
        registers = 4 * self.rows * self.columns + 6 * self.rows + 4 * self.columns + 56
        return max(_REGISTERS // (32 * self.number * rounded_up(registers, 8)), 1)


_FORWARD_WARPS = [
    Warps(8, 1, 4, 1),
    Warps(4, 1, 4, 2),
    Warps(4, 1, 1, 4),
    Warps(4, 1, 4, 4),
    Warps(8, 1, 4, 4),
    Warps(8, 1, 2, 8),
    Warps(8, 1, 4, 8),
    Warps(4, 2, 4, 8),
]
# Odd numbers of rows suit the 9, 27 and 49 taps of common filters.
_GRADIENT_WARPS = [
    Warps(4, 1, 5, 2),
    Warps(4, 1, 5, 4),
    Warps(4, 1, 7, 4),
    Warps(8, 1, 7, 4),
    Warps(2, 2, 3, 4),
    Warps(4, 1, 4, 8),
    Warps(4, 1, 5, 8),
    Warps(4, 2, 7, 4),
    Warps(2, 2, 3, 8),
    Warps(4, 2, 3, 8),
    Warps(4, 2, 5, 8),
]


class Buffers(NamedTuple):
    """The places in shared memory, as in `patches.cuh`."""

    patch_bytes: int
    first_other: int
    other_bytes: int  # This is 0 if all stages read the same buffer.
    zeros: int


class _Work(NamedTuple):
    """What a block does."""

    stages: int
    steps: float  # In each stage.
    copies: float  # The chunks of the second operand, in all.
    store_cycles: float


@dataclass(frozen=True)
class Schedule:
    problem: Problem
    warps: Warps
    patches: Patches
    share: int = 2  # The boxes that one block takes.

    @property
    def boxes(self) -> int:
        return math.prod(self.patches.tiles)

    @property
    def parts(self) -> int:
        """How many blocks divide the boxes among them."""
        return ceiling(self.boxes, self.share)

    @property
    def depth(self) -> int:
        """How many patches cover all the taps and input channels."""
        return ceiling(self.problem.chunks, self.patches.chunks) * self.patches.tap_groups

    @property
    def column_blocks(self) -> int:
        return self.problem.groups * ceiling(self.problem.outputs, self.warps.width)

    @property
    def blocks(self) -> int:
        raise NotImplementedError

    @property
    def buffers(self) -> Buffers:
        raise NotImplementedError

    @property
    def work(self) -> _Work:
        raise NotImplementedError

    def _buffers(self, patches: int, others: int, other_bytes: int) -> Buffers:
        first = patches * self.patches.nbytes
        zeros = first + others * other_bytes
        return Buffers(self.patches.nbytes, first, other_bytes * (others - 1), zeros)

    @property
    def shared_bytes(self) -> int:
        return self.buffers.zeros + CHUNK_BYTES

    def resident(self, target: Target) -> int:
        """How many blocks an SM holds."""
        room, each = (n + _BLOCK_OVERHEAD_BYTES for n in (target.shared_bytes, self.shared_bytes))
        return min(room // each, self.warps.most_blocks)

    def filling(self, target: Target) -> Self:
        """The same with just enough blocks to fill the GPU once."""
        parts = self.resident(target) * target.sm_count // (self.blocks // self.parts)
        return replace(self, share=ceiling(self.boxes, max(parts, 1)))

    def cost(self, target: Target) -> float:
        """An estimate of the time in cycles, fitted to 4,000 schedules of 30 layers on an H200."""
        warps, patches, work = self.warps, self.patches, self.work
        mma = warps.rows * warps.columns * _MMA_CYCLES.get(target.capability, _CONSUMER_MMA_CYCLES)
        fragments = warps.rows * patches.conflicts + ceiling(warps.columns, 2)
        multiplying = work.stages * work.steps * warps.number * math.hypot(mma, 2.8 * fragments)
        copying = 0.5 * work.stages * patches.copies + 0.3 * work.copies + work.store_cycles
        queue, resident = ceiling(self.blocks, target.sm_count), self.resident(target)
        stalls = 1 + 2 / (min(queue, resident) * warps.number)  # Few warps hide little latency.
        waiting = ceiling(queue, resident) * (2000 + 950 * work.stages)
        return queue * (multiplying + copying) * stalls + waiting


class Forward(Schedule):
    @property
    def blocks(self) -> int:
        return self.parts * self.problem.phases * self.column_blocks

    @property
    def buffers(self) -> Buffers:
        slots = self.patches.slots + 1
        weights = self.warps.width * (slots | 1) * CHUNK_BYTES
        offsets = rounded_up(4 * (slots + 1), CHUNK_BYTES)
        return self._buffers(min(self.share * self.depth, 2), min(self.depth, 2), weights + offsets)

    @property
    def work(self) -> _Work:
        warps, patches, stages = self.warps, self.patches, self.share * self.depth
        slots = math.prod(line.taps for line in self.problem.lines) * patches.chunks
        copies = patches.slots * warps.width * (stages if self.depth > 1 else 1)
        stored = self.share * warps.height * warps.width * self.problem.itemsize
        return _Work(stages, math.ceil(slots / patches.tap_groups / 2), copies, stored / 20)


class Gradient(Schedule):
    @property
    def lines(self) -> int:
        """A box's pixels, in whole steps."""
        return rounded_up(math.prod(self.patches.box), 2 * CHUNK_BYTES // self.problem.itemsize)

    @property
    def row_chunks(self) -> int:
        return self.warps.width * self.problem.itemsize // CHUNK_BYTES

    @property
    def blocks(self) -> int:
        return self.parts * self.column_blocks * self.depth

    @property
    def buffers(self) -> Buffers:
        count, line = min(self.share, 2), (self.row_chunks | 1) * CHUNK_BYTES + 4
        return self._buffers(count, count, self.lines * line)

    @property
    def work(self) -> _Work:
        steps = self.lines * self.problem.itemsize // (2 * CHUNK_BYTES)
        rows = self.patches.slots * CHUNK_BYTES // self.problem.itemsize
        copies = self.share * self.lines * self.row_chunks
        return _Work(self.share, steps, copies, rows * self.warps.width / 9)


def _fitting(choices: list[Warps], problem: Problem) -> Iterator[Warps]:
    """Those that are neither far wider nor far narrower than the output channels."""
    wanted = min(max(problem.outputs, min(x.width for x in choices)), 128)
    return (x for x in choices if wanted / 4 <= x.width < 2 * wanted)


def _depths(problem: Problem) -> set[int]:
    limits = (1 << n for n in range(_MOST_CHUNKS.bit_length()))
    return {ceiling(problem.chunks, ceiling(problem.chunks, limit)) for limit in limits}


def forward_choices(problem: Problem, target: Target) -> Iterator[Forward]:
    for warps in _fitting(_FORWARD_WARPS, problem):
        box = best_box(problem.lines, warps.height)
        for taps in problem.tap_groups():
            for chunks in _depths(problem):
                choice = Forward(problem, warps, Patches(problem.lines, box, taps, chunks))
                # Phases differ in their work, which only many short blocks balance.
                if problem.phases == 1 and choice.resident(target):
                    yield choice.filling(target)
                if (single := replace(choice, share=1)).resident(target):
                    yield single


def gradient_choices(problem: Problem, target: Target) -> Iterator[Gradient]:
    for warps in _fitting(_GRADIENT_WARPS, problem):
        room = warps.height * problem.itemsize // CHUNK_BYTES
        for taps in problem.tap_groups():
            if not (most := min(room // math.prod(taps), problem.chunks)):
                continue
            depth = ceiling(problem.chunks, ceiling(problem.chunks, most))
            for pixels in (32, 64, 128, 256):
                patches = Patches(problem.lines, best_box(problem.lines, pixels), taps, depth)
                if (choice := Gradient(problem, warps, patches)).resident(target):
                    yield choice.filling(target)


@lru_cache(1024)
def forward_schedule(problem: Problem, target: Target) -> Forward:
    return min(forward_choices(problem, target), key=lambda choice: choice.cost(target))


@lru_cache(1024)
def gradient_schedule(problem: Problem, target: Target) -> Gradient:
    return min(gradient_choices(problem, target), key=lambda choice: choice.cost(target))
