"""How a product is cut into tiles, and the launch of `gemm/mainloop.cuh` that works on them.

Tiles are made of blocks of 64 x 64 elements. `benchmarks/product_tuning.py` times the choices.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from fuselet._compiler.plan import Argument, Launch, Scalar, Struct, Target
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.launch import named_kernel

BLOCK = 64
BLOCK_BYTES = 2 * BLOCK * BLOCK
ELEMENTS = {dtypes.bfloat16: "bf16", dtypes.float16: "f16"}
_BARRIER_BYTES = 1024
_MOST_STAGES = 8
_THREADS = 384

_KERNEL = """
struct Tiles {{
  using Element = {element};
  static constexpr int ROW_BLOCKS = {tiles.row_blocks}, COLUMN_BLOCKS = {tiles.column_blocks};
  static constexpr int CLUSTER = {tiles.cluster}, STAGES = {stages}, SHARED_BYTES = {shared_bytes};
}};
{definitions}
using Operands = product::{operands.type};
using Output = product::{output.type};
using Tasks = product::{tasks};
extern "C" __global__ void __launch_bounds__({threads}, 1) KERNEL(
    const __grid_constant__ Operands operands, const __grid_constant__ Output output,
    const __grid_constant__ Tasks schedule) {{
  product::Product<Tiles, Operands, Output, Tasks>{{operands, output, schedule}}.run();
}}
"""


def depth_of(dtype: DType) -> int:
    """The elements in a line of a block."""
    return BLOCK_BYTES // BLOCK // dtype.itemsize


def integers(*values: int) -> tuple[Scalar, ...]:
    return tuple(Scalar("i", value) for value in values)


@dataclass(frozen=True)
class Work:
    """The size of a product in blocks."""

    rows: int
    columns: int
    depth: int


@dataclass(frozen=True)
class TileConfig:
    """A warpgroup's tile. Registers hold at most six blocks."""

    row_blocks: int
    column_blocks: int
    cluster: int = 1  # Thread blocks with neighbouring rows, which share their loads of `b`.
    splits: int = 1  # Tasks that share the depth of one tile.
    band: int = 16  # Rows of tiles that are under way together, so that L2 holds their operands.

    def grid(self, work: Work) -> tuple[int, int, int]:
        """The tasks of clusters along rows, columns and depth."""
        rows = ceiling(work.rows, self.row_blocks * self.cluster)
        return rows, ceiling(work.columns, self.column_blocks), self.splits

    def cost(self, work: Work, target: Target) -> float:
        """An estimate of the time, in products of two blocks, from the rates of the data paths."""
        rows, columns, splits = self.grid(work)
        waves = ceiling(rows * columns * splits, max(target.sm_count // self.cluster, 1))
        products = self.row_blocks * self.column_blocks
        loads = self.row_blocks + self.column_blocks / self.cluster
        # Blocks enter shared memory once. Each strip then reads its own and those of the long side.
        short, long = sorted((self.row_blocks, self.column_blocks))
        accesses = short + long + short * (1 + long)
        step = max(products, accesses / 2, loads * 5 / 4) + loads / 8
        # Nothing hides the last tile's epilogue, and partial results are stored and read again.
        ending = 4 * products if splits == 1 else 30 + 12 * products * waves
        return waves * ceiling(work.depth, splits) * step + ending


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


def launch(
    stem: str,
    dtype: DType,
    work: Work,
    tiles: TileConfig,
    operands: Part,
    output: Part,
    target: Target,
    tasks: Part | None = None,
) -> Launch:
    """One persistent block for each multiprocessor, with as many stages as fit.

    `tasks` is a schedule of another kind, whose members follow those of the plain one.
    """
    stage_bytes = (tiles.row_blocks + tiles.column_blocks) * BLOCK_BYTES
    fixed_bytes = output.shared_bytes + _BARRIER_BYTES
    stages = min((target.shared_bytes - fixed_bytes) // stage_bytes, _MOST_STAGES)
    shared_bytes = fixed_bytes + stages * stage_bytes
    source = _KERNEL.format(
        element=c_type(dtype),
        tiles=tiles,
        stages=stages,
        shared_bytes=shared_bytes,
        definitions=output.definitions,
        operands=operands,
        output=output,
        tasks=tasks.type if tasks else "Schedule",
        threads=_THREADS,
    )
    kernel = named_kernel(stem, source, (operands.header, output.header), slow_to_compile=True)
    rows, columns, splits = tiles.grid(work)
    band, depth = ceiling(tiles.band, tiles.cluster), ceiling(work.depth, splits)
    schedule = Struct(integers(rows, columns, splits, band, depth))
    if tasks:
        schedule = Struct((schedule, *tasks.members))
    clusters = min(rows * columns * splits, max(target.sm_count // tiles.cluster, 1))
    return Launch(
        kernel,
        (clusters * tiles.cluster, 1, 1),
        _THREADS,
        (Struct(operands.members), Struct(output.members), schedule),
        shared_bytes,
        tiles.cluster,
        dependent_launch=True,
    )
