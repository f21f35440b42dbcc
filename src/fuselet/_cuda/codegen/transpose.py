"""Pointwise kernels that store bytes transposed, as quantisers do, 8 x 8 of them per thread.

It loads 8 vectors, one from each of 8 lines, and so has whole vectors to store both along the lines
and across them. A warp uses whole sectors on every side, and a block whole cache lines.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from fuselet._compiler.kernel_ir.expression import (
    COLUMN,
    FALSE,
    TRUE,
    Expression,
    KernelBody,
    Store,
    Substitution,
)
from fuselet._compiler.kernel_ir.index import Index, counter, unflatten
from fuselet._compiler.kernel_ir.vectors import LANE, VECTOR, load_bytes
from fuselet._compiler.lowering.nodes import TILE
from fuselet._compiler.plan import Kernel, Launch, Pointer
from fuselet._core.integers import ceiling
from fuselet._cuda.codegen.vectorize import Vectorized, finish_kernel, load_type, vector_type
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._primitives.elementwise import Select

_THREADS = 256
_HELD_BYTES = 128  # What a thread loads before it uses any.
_THREAD, _FIRST, _LINE = "thread", "first", "line"


def _line_length(body: KernelBody) -> int | None:
    """How many elements lie between two that some store of bytes puts side by side."""
    for store in body.stores:
        for term, weight in store.offset.terms if store.parameter.dtype.itemsize == 1 else ():
            digit = term.base.sole_term if term.kind == "remainder" else term
            if weight == 1 and digit and digit.kind == "quotient":
                return digit.size
    return None


def _corner(tile_rows: int, across: int) -> Index:
    """The first vector of each thread. A warp is 8 across and 4 down, and a block 16 by 16."""
    down, along = math.gcd(tile_rows, 16), math.gcd(across, 16)
    near = math.gcd(along, 8)
    sizes = (tile_rows // down, across // along, along // near, down, near)
    tile_row, tile, step, row, place = unflatten(counter(_THREAD, tile_rows * across), sizes)
    return (tile_row * down + row) * (TILE * across) + tile * along + step * near + place


def _vector(tile_rows: int, across: int) -> Index:
    """Any vector, told by the thread that has it and by which of that thread's lines it is in."""
    row = counter("tile_row", tile_rows) * TILE + counter(_LINE, TILE)
    return row * across + counter("place", across)


def _is_transposed(store: Store, tile_rows: int, across: int) -> bool:
    """Whether a lane's elements from a thread's lines make one aligned vector."""
    start = Substitution({VECTOR: _vector(tile_rows, across)}).index(store.offset)
    start -= counter(_LINE, TILE)
    plain = store.guard is TRUE and not store.combiner and store.parameter.dtype.itemsize == 1
    return plain and _LINE not in start.counters and start.is_multiple_of(TILE)


def _fork(body: KernelBody, tile_rows: int, across: int) -> Expression | None:
    """A condition that is the same for a thread's whole tile, such as its part of a concatenation.

    One branch on it saves loading and computing both sides for every element.
    """
    place = Substitution({COLUMN: _vector(tile_rows, across) * TILE + counter(LANE, TILE)})
    tests = (x.operands[0] for x in body.expressions() if isinstance(x.detail, Select))
    by_place = (test for test in tests if test.kind == "inside")
    return next((test for test in by_place if not {_LINE, LANE} & place(test).counters), None)


def _assuming(body: KernelBody, test: Expression, answer: Expression) -> KernelBody:
    place = Substitution({})
    place.done[test] = answer
    return body._replace(stores=tuple(s._replace(value=place(s.value)) for s in body.stores))


def _write_lines(
    code: Vectorized, writer: Writer, transposed: dict[Store, str], across: int
) -> None:
    held = {load: writer.fresh("held") for load in code.streams({VECTOR})}
    depth = next(n for n in (8, 4, 2, 1) if n == 1 or n * load_bytes(list(held)) <= _HELD_BYTES)
    steps = f"for (u32 step = 0; step < {depth}; ++step)"
    vector = f"const {writer.offset_type} vector = first + (line + step) * {across};"
    with writer.block(f"for (u32 line = 0; line < {TILE}; line += {depth})", unroll=0):
        writer.line(*(f"{load_type(load)} {name}[{depth}];" for load, name in held.items()))
        with writer.block(steps, VECTOR, unroll=0):
            writer.line(vector)
            for load, name in held.items():
                writer.line(f"{name}[step] = {writer.value(load)};")
        with writer.block(steps, VECTOR, unroll=0):
            writer.line(vector)
            for load, name in held.items():
                writer.bind(load, f"{name}[step]")
            with writer.block(f"for (u32 lane = 0; lane < {TILE}; ++lane)", LANE, unroll=0):
                for store, name in transposed.items():
                    byte = writer.narrowed(store.value, store.parameter.dtype)
                    writer.line(f"{name}[lane].lay(line + step, bits_of({byte}));")
            code.sweep(writer, (), [store for store in code.stores if store not in transposed])


def _write_tile(body: KernelBody, writer: Writer, tile_rows: int, across: int) -> None:
    code = Vectorized(body, TILE)
    transposed = {
        s: writer.fresh("transposed") for s in code.stores if _is_transposed(s, tile_rows, across)
    }
    for store, name in transposed.items():
        writer.line(f"{vector_type(store.parameter.dtype, TILE)} {name}[{TILE}] = {{}};")
    _write_lines(code, writer, transposed, across)
    with writer.block(f"for (u32 lane = 0; lane < {TILE}; ++lane)", LANE, VECTOR, unroll=0):
        writer.line(f"const {writer.offset_type} vector = first;")
        for store, name in transposed.items():
            address = f"{pointer(store.parameter)} + ({writer.index(store.offset)})"
            writer.line(f"store({address}, {name}[lane]);")


@lru_cache(256)
def _tile_kernel(body: KernelBody) -> Kernel | None:
    length = _line_length(body)
    if not length or length % TILE or body.columns % (length * TILE):
        return None
    if any(store.parameter.alignment < TILE for store in body.stores):
        return None
    code, tile_rows, across = Vectorized(body, TILE), body.columns // length // TILE, length // TILE
    if not any(_is_transposed(store, tile_rows, across) for store in code.stores):
        return None
    writer, offset = Writer(code.offset_type), code.offset_type
    writer.line(f"const {offset} thread = {offset}(blockIdx.x) * {_THREADS} + threadIdx.x;")
    with writer.block(f"if (thread < {tile_rows * across})", _THREAD, _FIRST):
        writer.line(f"const {offset} first = {writer.index(_corner(tile_rows, across))};")
        if test := _fork(body, tile_rows, across):
            at_first = Substitution({COLUMN: counter(_FIRST, code.vectors) * TILE})(test)
            for header, answer in (f"if ({writer.value(at_first)})", TRUE), ("else", FALSE):
                with writer.block(header):
                    _write_tile(_assuming(body, test, answer), writer, tile_rows, across)
        else:
            _write_tile(body, writer, tile_rows, across)
    return finish_kernel("transpose", writer, code.parameters(), str(_THREADS))


def launch_transpose(body: KernelBody, pointers: Sequence[Pointer]) -> Launch | None:
    """The launch of a pointwise body, or None if it stores no whole tiles of bytes transposed."""
    kernel, blocks = _tile_kernel(body), ceiling(body.columns // TILE**2, _THREADS)
    if kernel is None:
        return None
    return Launch(kernel, (blocks, 1, 1), _THREADS, tuple(pointers), dependent_launch=True)
