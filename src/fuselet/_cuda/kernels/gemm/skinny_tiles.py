"""How a matmul with few rows is cut among blocks, warps and lanes.

A block has eight warps and a *panel* of 128 columns. A narrower panel would read more of the rows
from L2 than of the matrix from memory. Where there are too few panels, K is split.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fuselet._compiler.plan import Target
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, power_of_two, rounded_up

VECTOR_BYTES = 16
_WARPS, _PANEL = 8, 128
_MOST_TILES = 8  # Of eight rows each. More rows go to further blocks.
_LIGHT_TILES = 2  # With no more, an SM has the registers for two blocks.
_LEAST_SPLIT_K = 256  # Starting and ending a block takes about as long as this much of K.
_STAGED = 64  # This many chunks of tiles, twice over, fit in the shared memory of any GPU.
_MOST_ELEMENTS = 128  # More of them at a step, with their scales, outgrow the registers.
_LOADS = 8  # Of whole vectors, by each lane at each step.


class Tiles(NamedTuple):
    lines: int  # A lane's columns.
    run: int  # A lane's neighbours along K,
    runs: int  # and how many such runs it takes at each step.
    strips: int  # The warps of a block along N,
    slabs: int  # along K,
    stacked: int = 1  # and along the batch.

    @property
    def panel(self) -> int:
        return 8 * self.lines * self.strips

    @property
    def depth(self) -> int:
        """The part of K that a block takes at each step."""
        return 4 * self.run * self.runs * self.slabs


def row_tiles(rows: int) -> tuple[int, int]:
    """The blocks that the rows need, and the tiles of each."""
    groups = ceiling(rows, 8 * _MOST_TILES)
    return groups, ceiling(rows, 8 * groups)


def blocks_per_sm(rows: int) -> int:
    return 2 if row_tiles(rows)[1] <= _LIGHT_TILES else 1


def may_stream(sizes: tuple[int, int, int, int], dtype: DType, target: Target) -> bool:
    """Whether it is one matrix of weights, for which a block takes a whole SM and has a ring."""
    batch, _, n, k = sizes
    is_large = min(n, k) >= target.tuning.skinny_ring_min_side
    return target.is_hopper and batch == 1 and dtype in dtypes.NARROW_FLOATS and is_large


def streaming_tiles(k_major: bool, unit: int, chunk: int, target: Target) -> Tiles:
    """The tiles for a ring. `unit` is the elements of the matrix in a vector of its bytes."""
    tuning = target.tuning
    lines, run = (2, max(unit, chunk)) if k_major else (4, chunk)
    strips = tuning.skinny_ring_panel // (8 * lines)
    elements = min(tuning.skinny_ring_loads * unit, tuning.skinny_ring_max_elements)
    return Tiles(
        lines, run, max(1, elements // (lines * run)), strips, tuning.skinny_ring_warps // strips
    )


def splits_for(sizes: tuple[int, int, int, int], dtype: DType, target: Target) -> int:
    """Into how many parts K is cut, for a batch, M, N and K."""
    (batch, m, n, k), streams = sizes, may_stream(sizes, dtype, target)
    room = (target.tuning.skinny_ring_blocks if streams else blocks_per_sm(m)) * target.sm_count
    panels = (
        batch * row_tiles(m)[0] * ceiling(n, target.tuning.skinny_ring_panel if streams else _PANEL)
    )

    def cost(splits: int) -> float:
        waves = panels * splits / room  # A last wave that is not full is a little faster.
        partials = 0.05 + 4 * splits * m / k if splits > 1 else 0
        share = rounded_up(ceiling(k, splits), _LEAST_SPLIT_K) if streams else k / splits
        return (waves + math.ceil(waves)) * (share + _LEAST_SPLIT_K) * (1 + partials)

    return min(range(1, max(1, min(k // _LEAST_SPLIT_K, max(4, room // panels))) + 1), key=cost)


def choose_tiles(
    sizes: tuple[int, int, int, int], splits: int, chunk: int, by_n: float, by_k: float
) -> Tiles:
    """`by_n` and `by_k` are the bytes that an element of the matrix loads along either axis.

    A `chunk` is the number of elements in four words of an MMA's operand.
    """
    batch, m, n, k = sizes
    vector = min(32, power_of_two(int(VECTOR_BYTES / max(by_k, by_n, 0.5))))
    tiles = row_tiles(m)[1]
    # An odd size leaves only narrow loads, each of which takes a register.
    aligned = math.gcd(vector, n if by_n > by_k else k)
    elements = min(_LOADS * vector, 4 * _LOADS * aligned, _MOST_ELEMENTS)
    if by_n > by_k:
        lines, run = min(vector, 8 if tiles <= 4 else 4, 4 * aligned), chunk
        if tiles == _LIGHT_TILES:  # The sums leave less room, if two blocks are to fit.
            elements = min(elements, _MOST_ELEMENTS // 2)
    else:
        lines, run = 2 if tiles <= _LIGHT_TILES else 4, max(chunk, min(vector, 4 * aligned))
    lines = max(2, min(lines, power_of_two(ceiling(n, 8))))
    # With little K, a block is short, and an SM needs several to hide their first loads.
    is_short = k <= _LEAST_SPLIT_K
    warps = _WARPS // 2 if is_short else _WARPS
    strips = min(warps if is_short else _PANEL // (8 * lines), power_of_two(ceiling(n, 8 * lines)))
    # The rows that a lane loads take registers too.
    most_runs = _LOADS // blocks_per_sm(m) * strips * chunk // (tiles * run)
    runs = max(1, min(elements // (lines * run), most_runs, ceiling(k, 4 * run)))
    teams = min(warps // strips, power_of_two(_STAGED // (tiles * run * runs // chunk) + 1) // 2)
    if is_short:
        return Tiles(lines, run, runs, strips, 1, min(batch, teams))
    slabs = min(teams, power_of_two(ceiling(k // splits, 8 * run * runs)))
    return Tiles(lines, run, runs, strips, slabs)
