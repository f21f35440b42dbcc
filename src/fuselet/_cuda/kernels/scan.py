"""Prefix scans, such as `cumsum`: one launch, or three if the other axes cannot fill the GPU.

The three launches cut the axis into parts. They reduce each part, scan those partial results, and
then scan each part starting from its carry. A pointwise producer may run as the scan loads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.kernel_ir.expression import KernelBody
from fuselet._compiler.kernel_ir.vectors import LANE, VECTOR, at_any_length
from fuselet._compiler.plan import Pointer, Step, Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, power_of_two
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity, register_type
from fuselet._cuda.codegen.vectorize import Vectorized, vector_type
from fuselet._cuda.codegen.writer import Writer
from fuselet._cuda.launch import Arguments, constants, integers, launch, scratch, vector_width
from fuselet._primitives.cumulative import Cumulative
from fuselet._primitives.movement import Sum
from fuselet._primitives.reduction import Maximum, Minimum, Product

_REDUCTIONS = {"sum": Sum, "product": Product, "max": Maximum, "min": Minimum}
_THREADS = 256  # As in `scan.cuh`.
_LINE_BYTES = 128
_BLOCKS_PER_SM = 8


class _Tile(NamedTuple):
    """The elements that a team of threads holds at once. `scan.cuh` describes the fields."""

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
    """How many times `each` covers `count`, as a power of two no greater than `most`."""
    return min(most, power_of_two(ceiling(count, each)))


def _tile(dtype: DType, length: int, inner: int, pointers: Sequence[Pointer]) -> _Tile:
    width = vector_width(dtype, inner if inner > 1 else length, pointers)
    along, side = (1, width) if inner > 1 else (width, 1)
    across = _covering(inner, side, min(32, _LINE_BYTES // (side * dtype.itemsize)))
    lanes = _covering(length, along, 32 // across)
    chunks = _covering(length, along * lanes, 4 if width * dtype.itemsize > 4 or width > 2 else 8)
    warps = _covering(length, along * lanes * chunks, _THREADS // 32)
    return _Tile(along, side, across, lanes, chunks, warps)


def _options(scan: Cumulative, dtype: DType, tile: _Tile, length: int) -> str:
    reduction, sizes = _REDUCTIONS[scan.kind], {k.upper(): n for k, n in tile._asdict().items()}
    flags = {"REVERSE": bool(scan.reverse), "LOOPS": length > tile.length}
    tile_source = constants("Tile", Op=FUNCTORS[reduction], **flags, **sizes)
    method = f"static {register_type(dtype)} identity() {{ return {identity(reduction, dtype)}; }}"
    return f"{tile_source}struct Options : Tile {{ {method} }};\n"


def _span(length: int, tile: _Tile, teams: int, target: Target) -> int:
    """The length of one part of the axis. `teams` is the number of teams for each part."""
    tiles, blocks = ceiling(length, tile.length), teams / tile.teams_per_block
    if tiles <= target.tuning.scan_unsplit_tiles or 4 * blocks >= 3 * target.sm_count:
        return length
    parts = int(_BLOCKS_PER_SM * target.sm_count / blocks)
    return ceiling(tiles, parts) * tile.length


@lru_cache(128)
def _computed(body: KernelBody, width: int) -> str:
    """The source of a struct like `scan::Stored`, whose vectors are those that a body stores."""
    code = Vectorized(body, width)
    (store,), writer = code.stores, Writer(code.offset_type, VECTOR)
    dtype = store.parameter.dtype
    writer.line(f"{register_type(dtype)} values[{width}];")
    with writer.block(f"for (u32 lane = 0; lane < {width}; ++lane)", LANE, unroll=0):
        writer.line(f"values[lane] = {writer.value(store.value)};")
    writer.line(f"return {vector_type(dtype, width)}::of(values);")
    members = "".join(f"  {parameter};\n" for parameter in code.parameters())
    method = f"  auto operator()({code.offset_type} vector) const {{\n{writer.text(2)}\n  }}\n"
    return f"struct Source {{\n{members}{method}}};\n"


def launch_scan(
    scan: Cumulative,
    prologue: KernelBody | None,
    pointers: Sequence[Pointer],
    out: Strided,
    target: Target,
) -> list[Step]:
    """Scan what a pointwise body would store, given its `pointers`, or else the one array there."""
    dtype, axis = out.dtype, scan.axis
    shape = math.prod(out.shape[:axis]), out.shape[axis], math.prod(out.shape[axis + 1 :])
    outer, length, inner = shape
    tile = _tile(dtype, length, inner, [out.pointer] if prologue else [out.pointer, *pointers])
    groups, width = ceiling(inner, tile.side * tile.across), tile.along * tile.side
    span = _span(length, tile, outer * groups, target)
    parts = ceiling(length, span)
    sizes = Struct((*integers(*shape, span, of="u64"), *integers(parts, groups, of="u32")))
    blocks = ceiling(outer * parts * groups, tile.teams_per_block)
    element, wide = c_type(dtype), register_type(dtype)
    preamble = _options(scan, dtype, tile, length)
    if prologue:
        preamble += _computed(at_any_length(prologue) or prologue, width)
    else:
        preamble += f"using Source = scan::Stored<{element}, {width}>;\n"

    def step(kind: str, function: str, outputs: Arguments) -> Step:
        source = Struct(tuple(pointers))
        arguments = {"Source source": source, **outputs, "scan::Sizes sizes": sizes}
        call = f"scan::{function}<Options, {element}>(...)"
        return launch(kind, "scan.cuh", call, arguments, blocks, _THREADS, preamble=preamble)

    def scan_from(carries: Pointer | None) -> Step:
        outputs = {f"{element}* out": out.pointer, f"{wide}* carries": carries}
        return step("scan", "scan_parts", outputs)

    if parts == 1:
        return [scan_from(None)]
    partials, carries = (scratch((outer, parts, inner), dtypes.widened(dtype)) for _ in range(2))
    return [
        step("scan_partials", "reduce_parts", {f"{wide}* out": partials.pointer}),
        *_steps(Cumulative(scan.kind, 1), [partials], [carries], target),
        scan_from(carries.pointer),
    ]


def _steps(scan: Cumulative, operands: Views, results: Views, target: Target) -> list[Step]:
    return launch_scan(scan, None, [operands[0].pointer], results[0], target)


CUMULATIVE = ExternKernel(_steps, fuses_prologue=True)
