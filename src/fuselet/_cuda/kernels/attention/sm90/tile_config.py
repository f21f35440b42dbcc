"""The tile sizes of Hopper's attention kernels, which registers and shared memory bound.

Each class becomes the `Tiles` struct of its kernel. `benchmarks/tuning/attention.py` times others.
"""

from __future__ import annotations

from dataclasses import dataclass

from fuselet._core.integers import rounded_up
from fuselet._cuda.kernels.attention.problem import Problem

PANEL = 64  # The 16-bit channels in one swizzled row of shared memory.
_BARRIER_BYTES = 1024
_WARP_STAGING_BYTES = 2048


@dataclass(frozen=True)
class ForwardTiles:
    warpgroups: int = 2  # Of 64 queries each.
    keys: int = 128
    stages: int = 2
    query_stages: int = 2

    @property
    def queries(self) -> int:
        return 64 * self.warpgroups

    def shared_bytes(self, problem: Problem) -> int:
        def tile(rows: int, columns: int) -> int:
            return rows * rounded_up(columns * problem.operands.q.dtype.itemsize, 2 * PANEL)

        depth, width = problem.head_size, rounded_up(problem.value_size, 16)
        values = tile(width, self.keys) if problem.is_fp8 else tile(self.keys, width)
        tiles = self.query_stages * tile(self.queries, depth)
        tiles += self.stages * (tile(self.keys, depth) + values)
        return tiles + 4 * self.warpgroups * _WARP_STAGING_BYTES + _BARRIER_BYTES


@dataclass(frozen=True)
class BackwardTiles:
    channels: int
    queries: int = 64
    keys: int = 128
    stages: int = 2
    key_stages: int = 1
    dq_columns: int = 64

    @property
    def shared_bytes(self) -> int:
        rows = self.key_stages * self.keys + self.stages * self.queries
        halves = 2 * rows * self.channels + 2 * self.keys * self.queries
        floats = 2 * 64 * self.dq_columns + 2 * self.stages * self.queries
        return rounded_up(2 * halves + 4 * floats + _BARRIER_BYTES // 2, 1024)


def forward_tiles(problem: Problem) -> ForwardTiles:
    channels = max(problem.head_size, problem.value_size)
    if channels > 128 and not problem.is_fp8:
        return ForwardTiles(keys=64, query_stages=1)
    # Options that work on each pair need registers, and take long to compile for wide tiles.
    bias = problem.tables.get("bias")
    if problem.options.dropout or (bias and bias.dtype.itemsize * channels > 2 * PANEL):
        return ForwardTiles(keys=64, stages=3)
    return ForwardTiles(stages=3 if channels <= PANEL or problem.is_fp8 else 2)


def backward_tiles(problem: Problem) -> BackwardTiles:
    channels = max(problem.head_size, problem.value_size)
    if channels > 128:
        return BackwardTiles(256, keys=64, dq_columns=32)
    if channels > PANEL:
        return BackwardTiles(128, stages=3)
    return BackwardTiles(PANEL, queries=128, key_stages=2)
