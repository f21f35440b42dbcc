"""Pointwise kernels: a thread takes one vector. The length is an argument, so sizes share code."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

from fuselet._compiler.cost.schedules import BLOCK, Schedule, tile_width
from fuselet._compiler.kernel_ir.expression import ROW, KernelBody
from fuselet._compiler.kernel_ir.index import Term
from fuselet._compiler.kernel_ir.tiles import Tiled, tiled
from fuselet._compiler.kernel_ir.vectors import VECTOR, at_any_length, vector_width
from fuselet._compiler.plan import Kernel, Launch, Pointer, Scalar, Struct
from fuselet._core.integers import ceiling, power_of_two
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.codegen.vectorize import Counter, Vectorized, finish_kernel, stepping
from fuselet._cuda.codegen.writer import Writer, pointer
from fuselet._cuda.launch import integers

_PARAMETER_BYTES = 32_000
_MOST_SEQUENCES = 32  # A remainder that wraps more often is taken for a column, of fixed width.
_LEAST_DIVIDING_WIDTH = 4  # From this width on, the loads hide a division by an argument.


def _position(code: Vectorized) -> Term | None:
    """What looks like the position in a batch of sequences: a remainder that seldom wraps.

    Its divisor is made an argument, so that RoPE needs no new kernel for each length.
    A power of two stays in the source, where it is only a mask.
    """
    terms = (term for x in code.expressions if x.index for term, _ in x.index.terms)
    positions = (
        term
        for term in terms
        if term.kind == "remainder" and term.counters == {VECTOR} and term.base.sole_term
        if term.base.high // term.size < _MOST_SEQUENCES and term.size != power_of_two(term.size)
    )
    return next(positions, None) if code.width >= _LEAST_DIVIDING_WIDTH else None


def _write_body(
    code: Vectorized,
    writer: Writer,
    block: str,
    steps: int,
    is_long: bool = False,
    position: Term | None = None,
) -> None:
    """`is_long` says that the vectors fill at least one block."""
    offset = code.offset_type
    writer.line(f"const {offset} first = {offset}({block}) * {BLOCK * steps};")

    def begin() -> None:
        if position:
            writer.line(f"const {offset} position = {writer.index(position.base)} % length;")
            writer.blocks[-1].names[position] = "position"

    own = f"threadIdx.x + step * {BLOCK}"
    if steps > 1 and is_long:
        counters = [stepping(writer, VECTOR, "first", BLOCK * steps, own, "vectors")]
    else:
        counters = [Counter(VECTOR, f"first + {own}", "vectors")]
    with code.unrolled(writer, code.loads(VECTOR), steps, counters, begin) as is_inside:
        code.sweep(writer, (), code.stores, is_inside)


@lru_cache(1024)
def _pointwise_kernel(
    body: KernelBody, schedule: Schedule, is_long: bool
) -> tuple[Kernel, str, Term | None]:
    code, brief = Vectorized(body, schedule.width), schedule.prefetches
    writer = Writer(code.offset_type)
    if brief:
        vector = f"const u32 vector = blockIdx.x * {BLOCK} + threadIdx.x"
        with writer.block(f"if ({vector}; vector < vectors)", VECTOR):
            code.prefetch(writer, {VECTOR})
        writer.line("wait_for_predecessor();")
    position = _position(code)
    _write_body(code, writer, "blockIdx.x", schedule.steps, is_long, position)
    parameters = [*code.parameters(), f"{code.offset_type} vectors"]
    parameters += [f"{code.offset_type} length"] if position else []
    kernel = finish_kernel("pointwise", writer, parameters, str(BLOCK), waits=not brief)
    return kernel, code.offset_type, position


def launch_pointwise(body: KernelBody, pointers: Sequence[Pointer], schedule: Schedule) -> Launch:
    vectors = body.columns // schedule.width
    is_long = schedule.steps > 1 and vectors >= BLOCK * schedule.steps
    kernel, offset_type, position = _pointwise_kernel(
        at_any_length(body) or body, schedule, is_long
    )
    sizes = integers(vectors, *([position.size] if position else []), of=offset_type)
    grid = ceiling(vectors, BLOCK * schedule.steps), 1, 1
    return Launch(kernel, grid, BLOCK, (*pointers, *sizes), dependent_launch=True)


def _write_tile(code: Vectorized, writer: Writer, tile: tuple[int, int], at: Sequence[str]) -> None:
    """One half of a tiled kernel. `at` says which tile, down and across that half's loop."""
    rows, vectors = tile[0], tile[1] // code.width
    own = f"(step * {BLOCK} + threadIdx.x)"
    last = f"min(({at[0]} + 1) * {rows}, {writer.offset_type}({code.rows}))"
    exact_rows = rows * vectors % BLOCK == code.rows % rows == 0
    counters = [
        Counter(ROW, f"{at[0]} * {rows} + {own} / {vectors}", None if exact_rows else last),
        Counter(
            VECTOR,
            f"{at[1]} * {vectors} + {own} % {vectors}",
            code.vectors if code.vectors % vectors else None,
        ),
    ]
    loads = dict.fromkeys([*code.loads(ROW), *code.loads(VECTOR)])
    early = [x for x in loads if x.detail[0] in code.slots]  # The others are of shared memory.
    with code.unrolled(writer, early, ceiling(rows * vectors, BLOCK), counters) as is_inside:
        code.sweep(writer, (), code.stores, is_inside)


@lru_cache(256)
def _tiles_kernel(both: Tiled, most: int) -> Kernel:
    loading = Vectorized(both.loading, tile_width(both.loading, both.loading_tile, most))
    storing = Vectorized(both.storing, tile_width(both.storing, both.storing_tile, most))
    writer = Writer(offset := max(loading.offset_type, storing.offset_type))
    across = both.grid[1]
    writer.line(f"const {offset} down = blockIdx.x / {across}, across = blockIdx.x % {across};")
    for tile in both.shared:
        writer.line(f"__shared__ {c_type(tile.dtype)} {pointer(tile)}[{both.shared_elements}];")
    _write_tile(loading, writer, both.loading_tile, ("across", "down"))
    writer.line("__syncthreads();")
    _write_tile(storing, writer, both.storing_tile, ("down", "across"))
    return finish_kernel("tiled", writer, storing.parameters(), str(BLOCK))


def launch_tiles(body: KernelBody, pointers: Sequence[Pointer], schedule: Schedule) -> Launch:
    both = tiled(body)
    assert both is not None
    kernel, grid = _tiles_kernel(both, schedule.width), (math.prod(both.grid), 1, 1)
    return Launch(kernel, grid, BLOCK, tuple(pointers), dependent_launch=True)


@lru_cache(256)
def _multi_tensor_kernel(body: KernelBody, capacity: int) -> tuple[Kernel, int, int]:
    code = Vectorized(body, vector_width(body))
    steps = 4 if code.width == 1 else 1  # One scalar for each thread would not hide the latency.
    writer = Writer(code.offset_type)
    writer.line("const u32 which = find_array(table.first_blocks);")
    writer.line("const u32 vectors = table.lengths[which];")
    for slot in body.parameters:
        writer.line(f"auto* const {pointer(slot)} = table.arrays[which].{pointer(slot)};")
    _write_body(code, writer, "blockIdx.x - table.first_blocks[which]", steps)
    preamble = (
        f"struct Arrays {{ {'; '.join(code.parameters())}; }};\n"
        f"struct Table {{ u32 first_blocks[{capacity}], lengths[{capacity}]; "
        f"Arrays arrays[{capacity}]; }};\n"
    )
    parameters = ["const __grid_constant__ Table table"]
    kernel = finish_kernel("multi_tensor", writer, parameters, str(BLOCK), preamble)
    return kernel, code.width, steps


def launch_multi_tensor(
    body: KernelBody, parts: Sequence[tuple[int, Sequence[Pointer]]]
) -> Iterator[Launch]:
    """Run one body over many arrays, as in an optimiser. A block finds its array in a table."""
    most = power_of_two(_PARAMETER_BYTES // (8 * len(body.parameters) + 8) + 1) // 2
    capacity = min(power_of_two(len(parts)), most)
    kernel, width, steps = _multi_tensor_kernel(body, capacity)
    for start in range(0, len(parts), capacity):
        some = list(parts[start : start + capacity])
        some += [(0, some[0][1])] * (capacity - len(some))
        lengths = [length // width for length, _ in some]
        *firsts, blocks = accumulate((ceiling(n, BLOCK * steps) for n in lengths), initial=0)
        numbers = (Scalar("I", number) for number in firsts + lengths)
        table = Struct((*numbers, *(address for _, pointers in some for address in pointers)))
        yield Launch(kernel, (blocks, 1, 1), BLOCK, (table,), dependent_launch=True)
