"""How a GEMM is cut into tiles, and the launch of `gemm/mainloop.cuh` that computes them.

Tiles are made of blocks of 64 x 64 elements. `benchmarks/tuning/gemm.py` times the choices.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from fuselet._compiler.plan import Argument, Launch, Struct, Target
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.launch import constants, integers, launch

BLOCK = 64
BLOCK_BYTES = 2 * BLOCK * BLOCK
HALF_FLOATS = (dtypes.bfloat16, dtypes.float16)
_BARRIER_BYTES = 1024
_MOST_STAGES = 8
_THREADS = 384


def block_k(dtype: DType) -> int:
    """How far along K one block reaches. A row of it is 128 bytes long."""
    return BLOCK_BYTES // BLOCK // dtype.itemsize


@dataclass(frozen=True)
class Work:
    """The size of a GEMM in blocks."""

    rows: int
    columns: int
    k: int


@dataclass(frozen=True)
class TileConfig:
    """A warpgroup's tile. Registers hold at most six blocks."""

    row_blocks: int
    column_blocks: int
    cluster: int = 1  # Thread blocks with neighbouring rows, which share their loads of `b`.
    splits: int = 1  # For split-K: the number of tasks that share one tile.
    group_rows: int = 16  # Rows of tiles in progress together, so that L2 holds their operands.
    shares_a: bool = False  # Whether a dense GEMM's cluster has neighbouring columns instead.

    @property
    def cluster_shape(self) -> tuple[int, int]:
        return (1, self.cluster) if self.shares_a else (self.cluster, 1)

    def grid(self, work: Work) -> tuple[int, int, int]:
        """The number of tasks along M, N and K. A task is the work of one cluster."""
        down, across = self.cluster_shape
        rows = ceiling(work.rows, self.row_blocks * down)
        return rows, ceiling(work.columns, self.column_blocks * across), self.splits

    def cost(self, work: Work, target: Target) -> float:
        """An estimate of the time. The unit is one 64 x 64 x 64 MMA."""
        rows, columns, splits = self.grid(work)
        waves = ceiling(rows * columns * splits, max(target.sm_count // self.cluster, 1))
        products = self.row_blocks * self.column_blocks
        down, across = self.cluster_shape
        loads = self.row_blocks / across + self.column_blocks / down
        # Blocks enter shared memory once. Each strip then reads its own and those of the long side.
        short, long = sorted((self.row_blocks, self.column_blocks))
        accesses = short + long + short * (1 + long)
        step = max(products, accesses / 2, loads * 5 / 4) + loads / 8
        # Nothing hides the last tile's epilogue, and partial results are stored and read again.
        ending = 4 * products if splits == 1 else 30 + 12 * products * waves
        return waves * ceiling(work.k, splits) * step + ending


def cheapest(choices: Iterable[TileConfig], work: Work, target: Target) -> TileConfig:
    return min(choices, key=lambda tiles: tiles.cost(work, target))


@dataclass(frozen=True)
class Part:
    """The `Operands` or the `Output` of a kernel: a C++ type, its header and its members."""

    type: str
    header: str
    members: tuple[Argument, ...]
    shared_bytes: int = 0
    definitions: str = ""


def launch_mainloop(
    kind: str,
    dtype: DType,
    work: Work,
    tiles: TileConfig,
    operands: Part,
    output: Part,
    target: Target,
    scheduler: Part | None = None,
) -> Launch:
    """One persistent block for each SM, with as many stages as fit in shared memory.

    `scheduler` replaces the plain tile scheduler, whose members come first in its struct.
    """
    stage_bytes = (tiles.row_blocks + tiles.column_blocks) * BLOCK_BYTES
    fixed_bytes = output.shared_bytes + _BARRIER_BYTES
    stages = min((target.shared_bytes - fixed_bytes) // stage_bytes, _MOST_STAGES)
    shared_bytes = fixed_bytes + stages * stage_bytes
    sizes = {"ROW_BLOCKS": tiles.row_blocks, "COLUMN_BLOCKS": tiles.column_blocks}
    sizes |= {"CLUSTER": tiles.cluster, "STAGES": stages, "SHARED_BYTES": shared_bytes}
    sizes |= {"SHARES_A": tiles.shares_a}
    rows, columns, splits = tiles.grid(work)
    group, steps = ceiling(tiles.group_rows, tiles.cluster_shape[0]), ceiling(work.k, splits)
    schedule = Struct(integers(rows, columns, splits, group, steps))
    parts = {
        operands.type: Struct(operands.members),
        output.type: Struct(output.members),
        scheduler.type if scheduler else "Schedule": (
            Struct((schedule, *scheduler.members)) if scheduler else schedule
        ),
    }
    clusters = min(rows * columns * splits, max(target.sm_count // tiles.cluster, 1))
    return launch(
        kind,
        [part.header for part in (operands, output, scheduler) if part],
        f"Mainloop<Tiles, {', '.join(parts)}>{{...}}.run()",
        {f"{name} part{n}": value for n, (name, value) in enumerate(parts.items())},
        clusters * tiles.cluster,
        _THREADS,
        preamble=f"using namespace gemm;\n{constants('Tiles', Element=c_type(dtype), **sizes)}"
        f"{output.definitions}\n",
        bounds=f"{_THREADS}, 1",
        waits=False,
        shared_bytes=shared_bytes,
        cluster=tiles.cluster,
        slow_to_compile=True,
    )
