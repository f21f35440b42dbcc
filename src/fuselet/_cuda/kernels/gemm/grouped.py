"""Grouped GEMMs for Hopper, as in a mixture of experts: the launches of `gemm/grouped.cuh`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Step, Strided, Target, TensorMap
from fuselet._composite.ragged import Ragged, RaggedMatmul, RaggedOuter
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._core.types import Type
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm.dense import Epilogue, epilogue_output
from fuselet._cuda.kernels.gemm.mainloop import (
    BLOCK,
    HALF_FLOATS,
    Part,
    TileConfig,
    Work,
    cheapest,
    launch_mainloop,
)
from fuselet._cuda.launch import Arguments, integers, launch, scratch, tensor_map

_HEADER = "gemm/grouped.cuh"
_TILES = [TileConfig(2, width, cluster) for width in (3, 2, 1) for cluster in (1, 2)]
_LISTING_THREADS = 128
_MOST_ROWS = 1 << 28  # Rows count in 32 bits, with those that pad the tiles.


def grouped_kernel(
    primitive: Ragged, operands: Sequence[Type], target: Target
) -> ExternKernel | None:
    """The kernel for 16-bit operands and results whose rows are whole 16-byte vectors."""
    (a, b, spans), result = operands, primitive.type(*operands)
    suits = (
        target.is_hopper
        and a.dtype == b.dtype == result.dtype
        and result.dtype in HALF_FLOATS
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
    return tensor_map(view, range(len(view.shape))[::-1], (BLOCK, lines))


def _window_map(view: Strided, lines: int) -> TensorMap:
    """A dense matrix, seen as a window of 64 rows that starts at each of its rows."""
    rows, columns = view.shape
    windows = replace(view, shape=(rows, BLOCK, columns), strides=(columns, columns, 1))
    return _stack_map(windows, lines)


def multiply(
    primitive: RaggedMatmul,
    operands: Views,
    results: Views,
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
    listed, count = (scratch(shape, dtypes.int32).pointer for shape in ((most, 4), ()))
    arguments: Arguments = {"gemm::RowTile* tiles": listed, "u32* count": count}
    arguments = {**arguments, "int* edges": spans.pointer, "int groups": groups, "int rows": rows}
    call, blocks = f"gemm::list_tiles(..., {height})", ceiling(most, _LISTING_THREADS)
    listing = launch("grouped_gemm_tiles", _HEADER, call, arguments, blocks, _LISTING_THREADS)
    factors = Part(
        f"GroupedAlongM<Tiles, {int(not primitive.transposed)}>",
        _HEADER,
        (_stack_map(a, BLOCK), _stack_map(b, BLOCK // tiles.cluster), listed),
    )
    epilogue = Epilogue(
        "using Epilogue = gemm::StoreRows<Tiles>;", (out.pointer, listed, *integers(columns))
    )
    output = epilogue_output(epilogue, most * height, columns, tiles)
    schedule, whole = Part("ListedRows", _HEADER, (count,)), work(most * height)
    return [
        listing,
        launch_mainloop("grouped_gemm", a.dtype, whole, tiles, factors, output, target, schedule),
    ]


def sum_outer(
    primitive: RaggedOuter,
    operands: Views,
    results: Views,
    target: Target,
    tiles: TileConfig | None = None,
) -> list[Step]:
    """Each tile of each group's result is one task, whose K is the group's length."""
    (a, b, spans), (out,) = operands, results
    groups, inputs, outputs = out.shape
    work = Work(ceiling(inputs, BLOCK), ceiling(outputs, BLOCK), ceiling(a.shape[0], BLOCK))
    mean = Work(groups * work.rows, work.columns, ceiling(work.k, groups))
    shape = tiles or cheapest(_TILES, mean, target)
    tiles = TileConfig(shape.row_blocks, shape.column_blocks, shape.cluster, splits=groups)
    blocks = tiles.grid(work)[0] * _height(tiles) // BLOCK
    maps = _window_map(a, BLOCK), _window_map(b, BLOCK // tiles.cluster)
    factors = Part("GroupedAlongK<Tiles>", _HEADER, (*maps, spans.pointer, *integers(blocks)))
    epilogue = Epilogue(
        f"using Epilogue = gemm::StoreFilter<{c_type(out.dtype)}>;",
        (out.pointer, *integers(blocks, inputs, outputs)),
    )
    output = epilogue_output(epilogue, groups * blocks * BLOCK, outputs, tiles)
    schedule = Part("ByGroup", _HEADER, (spans.pointer,))
    return [
        launch_mainloop(
            "grouped_gemm_outer", a.dtype, work, tiles, factors, output, target, schedule
        )
    ]
