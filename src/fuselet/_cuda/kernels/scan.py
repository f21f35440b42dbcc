"""Launches of running totals: one pass, or three if the other axes cannot fill the GPU.

The three total each part of the axis, scan those totals, and scan each part from its carry.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fuselet._compiler.backend import ExternKernel
from fuselet._compiler.plan import Buffer, Launch, Pointer, Scalar, Step, Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, power_of_two
from fuselet._core.types import Shape, Type
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity, register_type
from fuselet._cuda.launch import named_kernel, vector_width
from fuselet._primitives.cumulative import Cumulative
from fuselet._primitives.movement import Sum
from fuselet._primitives.reduction import Maximum, Minimum, Product

_HEADERS = ("prelude/generated.cuh", "scan.cuh")
_REDUCTIONS = {"sum": Sum, "product": Product, "max": Maximum, "min": Minimum}
_THREADS = 256  # As in `scan.cuh`.
_LINE_BYTES = 128
_BLOCKS_PER_MULTIPROCESSOR = 8

_OPTIONS = """
struct Options {{
  using T = {element};
  using Op = {functor};
  static {wide} identity() {{ return {identity}; }}
  static constexpr bool REVERSE = {reverse};
  static constexpr u32 {tile};
}};
"""

_TOTAL = """
extern "C" __global__ void __launch_bounds__(cumulative::THREADS) KERNEL(
    const Options::T* in, Wide<Options::T>* out, cumulative::Sizes sizes) {
  wait_for_predecessor();
  cumulative::total_parts<Options>(in, out, sizes);
}
"""

_SCAN = """
extern "C" __global__ void __launch_bounds__(cumulative::THREADS) KERNEL(
    const Options::T* in, Options::T* out, const Wide<Options::T>* carries,
    cumulative::Sizes sizes) {
  wait_for_predecessor();
  cumulative::scan_parts<Options>(in, out, carries, sizes);
}
"""


class _Tile(NamedTuple):
    """What a team holds at once. `scan.cuh` describes the fields."""

    along: int
    side: int
    across: int
    lanes: int
    chunks: int
    warps: int

    @property
    def length(self) -> int:
        return self.along * self.lanes * self.chunks * self.warps

    @property
    def teams_per_block(self) -> int:
        return _THREADS // (self.across * self.lanes * self.warps)


def _covering(count: int, each: int, most: int) -> int:
    """The least power of two of `each` that covers `count`, up to a limit."""
    return min(most, power_of_two(ceiling(count, each)))


def _tile(dtype: DType, length: int, inner: int, places: Sequence[Pointer]) -> _Tile:
    width = vector_width(dtype, inner if inner > 1 else length, places)
    along, side = (1, width) if inner > 1 else (width, 1)
    across = _covering(inner, side, min(32, _LINE_BYTES // (side * dtype.itemsize)))
    lanes = _covering(length, along, 32 // across)
    chunks = _covering(length, along * lanes, 4 if width * dtype.itemsize > 4 or width > 2 else 8)
    warps = _covering(length, along * lanes * chunks, _THREADS // 32)
    return _Tile(along, side, across, lanes, chunks, warps)


def _options(scan: Cumulative, dtype: DType, tile: _Tile) -> str:
    reduction = _REDUCTIONS[scan.kind]
    return _OPTIONS.format(
        element=c_type(dtype),
        functor=FUNCTORS[reduction],
        wide=register_type(dtype),
        identity=identity(reduction, dtype),
        reverse=str(bool(scan.reverse)).lower(),
        tile=", ".join(f"{name.upper()} = {size}" for name, size in tile._asdict().items()),
    )


def _span(length: int, tile: _Tile, teams: int, target: Target) -> int:
    """The length of a part, when each part takes so many teams."""
    tiles, blocks = ceiling(length, tile.length), teams / tile.teams_per_block
    if tiles <= target.tuning.scan_unsplit_tiles or 4 * blocks >= 3 * target.sm_count:
        return length
    parts = int(_BLOCKS_PER_MULTIPROCESSOR * target.sm_count / blocks)
    return ceiling(tiles, parts) * tile.length


def _scan(
    scan: Cumulative, dtype: DType, shape: Shape, x: Pointer, out: Pointer, target: Target
) -> list[Step]:
    outer, length, inner = shape
    tile = _tile(dtype, length, inner, (x, out))
    groups = ceiling(inner, tile.side * tile.across)
    span = _span(length, tile, outer * groups, target)
    parts = ceiling(length, span)
    sizes = Struct(
        (*(Scalar("Q", n) for n in (*shape, span)), Scalar("I", parts), Scalar("I", groups))
    )
    grid = (ceiling(outer * parts * groups, tile.teams_per_block), 1, 1)

    def launch(stem: str, source: str, *arguments: Pointer | Scalar) -> Launch:
        kernel = named_kernel(stem, _options(scan, dtype, tile) + source, _HEADERS)
        return Launch(kernel, grid, _THREADS, (*arguments, sizes), dependent_launch=True)

    if parts == 1:
        return [launch("scan", _SCAN, x, out, Scalar("Q", 0))]
    per_part = Type((outer, parts, inner), dtypes.widened(dtype))
    totals, carries = Pointer(Buffer(per_part)), Pointer(Buffer(per_part))
    forward = scan.replace(reverse=False)
    return [
        launch("scan_totals", _TOTAL, x, totals),
        *_scan(forward, per_part.dtype, per_part.shape, totals, carries, target),
        launch("scan", _SCAN, x, out, carries),
    ]


def _steps(
    scan: Cumulative, operands: Sequence[Strided], results: Sequence[Strided], target: Target
) -> list[Step]:
    (x,), (out,), axis = operands, results, scan.axis
    shape = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
    return _scan(scan, x.dtype, shape, x.pointer, out.pointer, target)


CUMULATIVE = ExternKernel(_steps)
