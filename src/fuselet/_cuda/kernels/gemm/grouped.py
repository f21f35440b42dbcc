"""The ragged products on Hopper's tensor cores: the launches of `gemm/grouped.cuh`."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.backend import ExternKernel
from fuselet._compiler.plan import Buffer, Launch, Pointer, Step, Strided, Target, TensorMap
from fuselet._composite.ragged import Ragged, RaggedMatmul, RaggedOuter
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._core.types import Type
from fuselet._cuda.kernels.gemm.dense import Epilogue, through
from fuselet._cuda.kernels.gemm.mainloop import (
    BLOCK,
    ELEMENTS,
    Part,
    TileConfig,
    Work,
    cheapest,
    integers,
    launch,
)
from fuselet._cuda.launch import named_kernel

_HEADER = "gemm/grouped.cuh"
_TILES = [TileConfig(2, width, cluster) for width in (3, 2, 1) for cluster in (1, 2)]
_LISTING_THREADS = 128
_MOST_ROWS = 1 << 28  # Rows count in 32 bits, with those that pad the tiles.

_LIST_TILES = """
extern "C" __global__ void KERNEL(product::RowTile* tiles, u32* count, const int* edges,
                                  int groups, int rows) {{
  wait_for_predecessor();
  product::list_tiles(tiles, count, edges, groups, rows, {height});
}}
"""


def grouped_kernel(
    primitive: Ragged, operands: Sequence[Type], target: Target
) -> ExternKernel | None:
    """The routine for 16-bit operands and results whose rows are whole 16-byte vectors."""
    (a, b, spans), result = operands, primitive.type(*operands)
    suits = (
        target.is_hopper
        and a.dtype == b.dtype == result.dtype
        and result.dtype in ELEMENTS
        and all(x.size and x.shape[-1] % 8 == 0 for x in (a, b, result))
        and a.shape[0] + spans.shape[0] * (a.shape[1] + 8 * BLOCK) < _MOST_ROWS
    )
    if not suits:
        return None
    return ExternKernel(multiply if isinstance(primitive, RaggedMatmul) else sum_outer)


def _height(tiles: TileConfig) -> int:
    return BLOCK * tiles.row_blocks * tiles.cluster


def _stack_map(view: Strided, lines: int) -> TensorMap:
    """A dense matrix, or a stack of them."""
    columns, rows, count = (*view.shape[::-1], 1)[:3]
    strides = 2 * columns, 2 * columns * rows, 2 * columns
    sizes = columns, rows, count, 1
    return TensorMap(view.pointer, view.dtype, sizes, strides, (BLOCK, lines, 1, 1))


def _window_map(view: Strided, lines: int) -> TensorMap:
    """A dense matrix as a window of one block's height at each row."""
    rows, columns = view.shape
    sizes, strides = (columns, BLOCK, rows, 1), (2 * columns,) * 3
    return TensorMap(view.pointer, view.dtype, sizes, strides, (BLOCK, lines, 1, 1))


def multiply(
    primitive: RaggedMatmul,
    operands: Sequence[Strided],
    results: Sequence[Strided],
    target: Target,
    tiles: TileConfig | None = None,
) -> list[Step]:
    """List the tiles, and multiply each by its group's matrix."""
    (a, b, spans), (out,) = operands, results
    (rows, depth), groups, columns = a.shape, b.shape[0], out.shape[1]

    def work(padded_rows: int) -> Work:
        return Work(ceiling(padded_rows, BLOCK), ceiling(columns, BLOCK), ceiling(depth, BLOCK))

    # On average, half of each group's last tile is wasted.
    tiles = tiles or min(
        _TILES, key=lambda t: t.cost(work(rows + groups * _height(t) // 2), target)
    )
    height = _height(tiles)
    most = min(rows // height + 2 * groups + 1, rows)
    listed, count = (Pointer(Buffer(Type(shape, dtypes.int32))) for shape in ((most, 4), ()))
    listing = Launch(
        named_kernel("grouped_gemm_tiles", _LIST_TILES.format(height=height), (_HEADER,)),
        (ceiling(most, _LISTING_THREADS), 1, 1),
        _LISTING_THREADS,
        (listed, count, spans.pointer, *integers(groups, rows)),
        dependent_launch=True,
    )
    factors = Part(
        f"RaggedRows<Tiles, {int(not primitive.transposed)}>",
        _HEADER,
        (_stack_map(a, BLOCK), _stack_map(b, BLOCK // tiles.cluster), listed),
    )
    epilogue = Epilogue(
        "using Epilogue = product::StoreRows<Tiles>;", (out.pointer, listed, *integers(columns))
    )
    output = through(epilogue, most * height, columns, tiles)
    schedule, whole = Part("ListedRows", _HEADER, (count,)), work(most * height)
    return [
        listing,
        launch("grouped_gemm", a.dtype, whole, tiles, factors, output, target, schedule),
    ]


def sum_outer(
    primitive: RaggedOuter,
    operands: Sequence[Strided],
    results: Sequence[Strided],
    target: Target,
    tiles: TileConfig | None = None,
) -> list[Step]:
    """Each tile of each group's result is one task, as deep as the group is long."""
    (a, b, spans), (out,) = operands, results
    groups, inputs, outputs = out.shape
    work = Work(ceiling(inputs, BLOCK), ceiling(outputs, BLOCK), ceiling(a.shape[0], BLOCK))
    mean = Work(groups * work.rows, work.columns, ceiling(work.depth, groups))
    shape = tiles or cheapest(_TILES, mean, target)
    tiles = TileConfig(shape.row_blocks, shape.column_blocks, shape.cluster, splits=groups)
    blocks = tiles.grid(work)[0] * _height(tiles) // BLOCK
    maps = _window_map(a, BLOCK), _window_map(b, BLOCK // tiles.cluster)
    factors = Part("RaggedDepth<Tiles>", _HEADER, (*maps, spans.pointer, *integers(blocks)))
    epilogue = Epilogue(
        f"using Epilogue = product::StoreFilter<{ELEMENTS[out.dtype]}>;",
        (out.pointer, *integers(blocks, inputs, outputs)),
    )
    output = through(epilogue, groups * blocks * BLOCK, outputs, tiles)
    schedule = Part("ByGroup", _HEADER, (spans.pointer,))
    return [launch("grouped_gemm_outer", a.dtype, work, tiles, factors, output, target, schedule)]
