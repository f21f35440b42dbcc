"""Pointwise kernels: a thread takes one vector. The length is an argument, so sizes share code."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

from fuselet._compiler.fusion.group import at_any_length
from fuselet._compiler.kernel_ir.expression import KernelBody
from fuselet._compiler.kernel_ir.index import Index, Term, counter, unflatten
from fuselet._compiler.plan import Argument, Kernel, Launch, Pointer, Scalar, Struct, Target
from fuselet._compiler.tuning import Tuning
from fuselet._core.integers import ceiling, power_of_two
from fuselet._cuda.codegen.vectorize import LANE, VECTOR, Vectorized, finish_kernel, vector_width
from fuselet._cuda.codegen.writer import Writer, pointer

_THREAD = "thread"
_THREADS = 256
_PARAMETER_BYTES = 32_000
_MOST_SEQUENCES = 32  # A remainder that wraps more often is taken for a column, of fixed width.
_LEAST_DIVIDING_WIDTH = 4  # From this width on, the loads hide a division by an argument.


def offset_argument(offset_type: str, value: int) -> Scalar:
    return Scalar("I" if offset_type == "u32" else "Q", value)


def _tiled_order(code: Vectorized) -> Index:
    """The vector that each thread takes. If a load is transposed, a block takes a tile.

    Each warp then uses whole sectors on both sides, and the block whole cache lines.
    """
    thread = counter(_THREAD, code.vectors)
    for load in code.expressions:
        if load.kind != "load" or load.index is None or LANE not in load.counters:
            continue
        for term, weight in load.index.terms:
            digit = term.base.sole_term if term.kind == "remainder" else term
            if weight == 1 and digit and digit.kind == "quotient" and digit.base.sole_term:
                line = digit.size  # Vectors between two that this load finds side by side.
                if digit.counters == {VECTOR} and code.vectors % line == 0:
                    down = math.gcd(code.vectors // line, term.high + 1, 32)
                    along = math.gcd(line, _THREADS // down)
                    pair = math.gcd(along, 2)
                    sizes = (code.vectors // line // down, line // along, along // pair, down, pair)
                    tile_row, tile, step, row, half = unflatten(thread, sizes)
                    return (tile_row * down + row) * line + tile * along + step * pair + half
    return thread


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


def _write_body(code: Vectorized, writer: Writer, block: str, position: Term | None = None) -> None:
    offset = code.offset_type
    writer.line(f"const {offset} thread = {offset}({block}) * {_THREADS} + threadIdx.x;")
    with writer.block("if (thread < vectors)", _THREAD, VECTOR):
        writer.line(f"const {offset} vector = {writer.index(_tiled_order(code))};")
        if position:
            writer.line(f"const {offset} position = {writer.index(position.base)} % length;")
            writer.blocks[-1].names[position] = "position"
        code.sweep(writer, (), code.stores)


@lru_cache(1024)
def _pointwise_kernel(body: KernelBody, tuning: Tuning) -> tuple[Kernel, int, str, Term | None]:
    brief = (
        body.columns <= tuning.scalar_pointwise_max_elements
    )  # Then a thread takes one element, to be done soonest.
    code = Vectorized(body, 1 if brief else vector_width(body))
    writer = Writer(code.offset_type)
    if brief:
        vector = f"const u32 vector = blockIdx.x * {_THREADS} + threadIdx.x"
        with writer.block(f"if ({vector}; vector < vectors)", VECTOR):
            code.prefetch(writer, {VECTOR})
        writer.line("wait_for_predecessor();")
    position = _position(code)
    _write_body(code, writer, "blockIdx.x", position)
    parameters = [*code.parameters(), f"{code.offset_type} vectors"]
    parameters += [f"{code.offset_type} length"] if position else []
    kernel = finish_kernel("pointwise", writer, parameters, str(_THREADS), waits=not brief)
    return kernel, code.width, code.offset_type, position


def launch_pointwise(body: KernelBody, pointers: Sequence[Pointer], target: Target) -> Launch:
    kernel, width, offset_type, position = _pointwise_kernel(
        at_any_length(body) or body, target.tuning
    )
    vectors = body.columns // width
    arguments: tuple[Argument, ...] = (*pointers, offset_argument(offset_type, vectors))
    arguments += (offset_argument(offset_type, position.size),) if position else ()
    return Launch(
        kernel, (ceiling(vectors, _THREADS), 1, 1), _THREADS, arguments, dependent_launch=True
    )


@lru_cache(256)
def _multi_tensor_kernel(body: KernelBody, capacity: int) -> tuple[Kernel, int]:
    code = Vectorized(body, vector_width(body))
    writer = Writer(code.offset_type)
    writer.line("const u32 which = find_array(table.first_blocks);")
    writer.line("const u32 vectors = table.lengths[which];")
    for slot in body.parameters:
        writer.line(f"auto* const {pointer(slot)} = table.arrays[which].{pointer(slot)};")
    _write_body(code, writer, "blockIdx.x - table.first_blocks[which]")
    preamble = (
        f"struct Arrays {{ {'; '.join(code.parameters())}; }};\n"
        f"struct Table {{ u32 first_blocks[{capacity}], lengths[{capacity}]; "
        f"Arrays arrays[{capacity}]; }};\n"
    )
    parameters = ["const __grid_constant__ Table table"]
    return finish_kernel("multi_tensor", writer, parameters, str(_THREADS), preamble), code.width


def launch_multi_tensor(
    body: KernelBody, parts: Sequence[tuple[int, Sequence[Pointer]]]
) -> Iterator[Launch]:
    """Run one body over many arrays, as in an optimiser. A block finds its array in a table."""
    most = power_of_two(_PARAMETER_BYTES // (8 * len(body.parameters) + 8) + 1) // 2
    capacity = min(power_of_two(len(parts)), most)
    kernel, width = _multi_tensor_kernel(body, capacity)
    for start in range(0, len(parts), capacity):
        some = list(parts[start : start + capacity])
        some += [(0, some[0][1])] * (capacity - len(some))
        lengths = [length // width for length, _ in some]
        *firsts, blocks = accumulate((ceiling(n, _THREADS) for n in lengths), initial=0)
        numbers = (Scalar("I", number) for number in firsts + lengths)
        table = Struct((*numbers, *(address for _, pointers in some for address in pointers)))
        yield Launch(kernel, (blocks, 1, 1), _THREADS, (table,), dependent_launch=True)
