"""Chooses the tiles of `direct.cuh`, and launches it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.backend import Views
from fuselet._compiler.plan import Launch, Strided, Target
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.kernels.depthwise.problem import Axis, Problem, even_piece
from fuselet._cuda.kernels.gemm.dense import Fused
from fuselet._cuda.launch import launch

_HEADER = "depthwise/direct.cuh"
_RESIDENT_THREADS = 512  # On an SM. Each then has 128 registers.
_SECTOR_BYTES, _LINE_BYTES = 32, 128


class Tile(NamedTuple):
    """Some places along an inner axis. The header's `Unrolled` explains the gap and the slots."""

    axis: Axis
    size: int

    @property
    def number(self) -> int:
        """How many such tiles cover the axis."""
        w = self.axis.window
        gap = 1 if w.spread > 1 else w.dilation // math.gcd(w.dilation, w.stride)
        return ceiling(self.axis.places, gap * self.size) * gap

    @property
    def slots(self) -> int:
        w = self.axis.window
        if w.spread > 1:
            return ceiling((self.size - 1) * w.stride + w.reach, w.spread)
        return (self.size - 1) * w.stride // math.gcd(w.dilation, w.stride) + w.size

    @property
    def taps(self) -> int:
        return self.axis.window.size


@lru_cache(64)
def _tiles(axis: Axis, most: int) -> Iterable[Tile]:
    """The smallest tile for each number of tiles. All must meet the gaps at the same taps."""
    period = axis.window.spread // math.gcd(axis.window.spread, axis.window.stride)
    tiles = (Tile(axis, size) for size in range(max(most // period, 1) * period, 0, -period))
    return {tile.number: tile for tile in tiles}.values()


class Direct(NamedTuple):
    """How the work is shared out. The header explains each part."""

    problem: Problem
    depth: Axis
    rows: Axis
    height: Tile
    width: Tile
    lanes: int
    chunk: int

    @property
    def threads(self) -> int:
        """A block's, before rounding down to whole teams. Larger blocks store fewer parts."""
        return 128 if self.problem.is_forward else 256

    @property
    def vectors(self) -> int:
        return self.problem.groups * self.problem.outputs // self.lanes

    @property
    def across(self) -> int:
        """The width of a slab, in whole sectors, that leaves the fewest threads idle."""
        if (vectors := self.vectors) <= 32:
            return vectors
        sector = ceiling(_SECTOR_BYTES, self.lanes * self.problem.dtype.itemsize)
        return min(range(32, 15, -sector), key=lambda width: rounded_up(vectors, width))

    @property
    def tiles(self) -> int:
        outer = self.problem.batch * self.depth.places * self.rows.places
        return outer * self.height.number * self.width.number

    @property
    def turns(self) -> int:
        return self.depth.window.size * self.rows.window.size * self.problem.inputs // self.chunk

    @property
    def read(self) -> int:
        """The channels of a pixel that a thread loads."""
        return ceiling(self.lanes, self.problem.outputs) * self.chunk

    @property
    def registers(self) -> int:
        """The sums, a row of pixels, and the rows of the other operand that later rows reuse.

        The filter's gradient also keeps the state of its loop over tiles.
        """
        height, width, live = self.height, self.width, min(self.height.taps, self.height.size)
        if self.problem.is_forward:
            held = height.size * width.size + (live > 1) * live * width.taps * self.chunk
        else:
            held = height.taps * width.taps * self.chunk + live * width.size
        return held * self.lanes + width.slots * self.read + 8 * (not self.problem.is_forward)

    @property
    def multiplies(self) -> float:
        """Those of one thread in one turn."""
        sides = (x.size * x.taps / x.axis.window.spread for x in (self.height, self.width))
        return math.prod(sides) * self.chunk * self.lanes

    @property
    def lines(self) -> float:
        """The lines of L1 that a warp's load of pixels touches, at least one for each team."""
        problem, teams = self.problem, 32 / self.across
        nested = self.height, Tile(self.rows, 1), self.width
        axis, size = next((x for x in nested if x.axis.number is not None), self.width)
        if axis != problem.axes[-1]:
            return teams
        step = size * axis.window.stride * problem.groups * problem.inputs * problem.dtype.itemsize
        return max(teams * min(step / _LINE_BYTES, 1), 1)

    def cost(self, target: Target) -> float:
        """The instructions that are issued, or the time in L1 in the same unit if that is more."""
        problem, tuning, height, width = self.problem, target.tuning, self.height, self.width
        size, lines, turns = problem.dtype.itemsize, self.lines, self.turns
        weights = height.taps * width.taps * self.chunk, self.lanes, 1.0
        cotangents = height.size * width.size, self.lanes, lines
        issued, moved = self.multiplies + tuning.depthwise_turn_cost * (1 + 1 / turns), 0.0
        pixels = height.slots * width.slots, self.read, lines
        for count, length, touched in pixels, weights if problem.is_forward else cotangents:
            pieces = length // math.gcd(length, 16 // size)
            issued += count * (tuning.depthwise_load_cost * pieces + length * (size == 2))
            moved += count * max(length * size, 4 * touched * pieces)
        threads = self.tiles * rounded_up(self.vectors, self.across)
        return max(threads, _RESIDENT_THREADS * target.sm_count) * turns * max(issued, moved)

    def parts(self, target: Target) -> int:
        resident = _RESIDENT_THREADS // self.threads * target.sm_count
        each = ceiling(self.vectors, self.across) * self.turns
        return even_piece(ceiling(self.tiles, self.threads // self.across), resident // each)

    def launch(self, operands: Views, out: Strided, target: Target, fused: Fused | None) -> Launch:
        problem, across, teams = self.problem, self.across, self.threads // self.across
        outer = {"Depth": (self.depth, 1), "Rows": (self.rows, 1)}
        axes = {**outer, "Height": self.height, "Width": self.width}
        sizes = {"LANES": self.lanes, "CHUNK": self.chunk, "ACROSS": across, "TEAMS": teams}
        kind = "depthwise" if problem.is_forward else "depthwise_filter"
        method = "convolve" if problem.is_forward else "filter_gradient"
        blocks = ceiling(self.tiles, teams) if problem.is_forward else self.turns * out.shape[0]
        epilogue = fused.make(blocks, self.lanes) if fused else None
        source, arguments = problem.interface(axes, operands, out, epilogue, **sizes)
        return launch(
            kind,
            _HEADER,
            f"depthwise::Direct<Shape>::{method}(...)",
            {**arguments, "u32 tiles": self.tiles},
            ceiling(self.vectors, across) * blocks,
            across * teams,
            preamble=source,
            bounds=f"{across * teams}, {_RESIDENT_THREADS // self.threads}",
            slow_to_compile=True,
        )


def _candidates(problem: Problem) -> Iterator[Direct]:
    (depth, height, width), inputs, outputs = problem.axes, problem.inputs, problem.outputs
    nestings = [
        (Axis(), depth, height, width),
        (depth, height, Axis(), width),  # The loop over a large filter's rows is not unrolled.
        (depth, width, Axis(), height),  # With few channels, a warp reads along a row of pixels.
    ]
    for lanes in (8, 4, 2, 1):
        fits = lanes * problem.dtype.itemsize <= 16 and problem.groups * outputs % lanes == 0
        if not fits or (lanes % outputs and outputs % lanes):
            continue
        chunks = {inputs} if lanes > outputs else {math.gcd(inputs, n) for n in (2, 4, 8)}
        for (a, b, c, d), chunk in itertools.product(dict.fromkeys(nestings), sorted(chunks)):
            for tall, wide in itertools.product(_tiles(c, 8), _tiles(d, 16)):
                yield Direct(problem, a, b, tall, wide, lanes, chunk)


@lru_cache(256)
def direct(problem: Problem, target: Target) -> Direct | None:
    fitting = (
        x
        for x in _candidates(problem)
        if x.registers <= target.tuning.depthwise_max_registers
        and x.multiplies <= target.tuning.depthwise_max_multiplies
    )
    return min(fitting, key=lambda x: x.cost(target), default=None)
