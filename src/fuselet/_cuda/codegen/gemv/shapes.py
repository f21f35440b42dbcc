"""How a GEMV's results and terms are dealt out to blocks and threads, and how it loads its weights.

A small GEMV holds its weights in registers, and has as many blocks as it can use. A large one has a
block or two for each SM, which stream its weights through a *ring* in shared memory. That leaves
room on the SM, so the next kernel fills its ring meanwhile, and the memory is never idle.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fuselet._compiler.kernel_ir.expression import ROW, Expression, KernelBody, KernelParameter
from fuselet._compiler.kernel_ir.vectors import VECTOR, load_bytes, vector_width
from fuselet._compiler.plan import Target
from fuselet._core.integers import ceiling, power_of_two, rounded_up
from fuselet._cuda.codegen.gemv.parts import VECTOR_BYTES, Parts
from fuselet._cuda.codegen.vectorize import Vectorized

_LEAST_THREADS, _MOST_THREADS = 128, 512
_STEPS = 8  # With more, a block has fewer threads, and fits beside one of the previous kernel.
_LEAST_BYTES = 32  # A team reads at least one whole sector.
_HELD_REGISTERS = 64
_SCRATCH_BYTES = 12 << 10  # A block's reductions, and what the driver reserves, take no more.


class Shape(NamedTuple):
    """A block's threads are teams of `across`, and a team reads neighbouring vectors."""

    code: Vectorized
    across: int
    span: int  # The totals of a block.
    steps: int = 0  # Along K, in each round.
    ring: int = 0  # The rounds that the ring holds, if there is one.


class Shapes(NamedTuple):
    each: list[Shape]
    threads: int
    ring_bytes: int = 0
    copied: tuple[tuple[KernelParameter, int], ...] = ()  # So many elements go to shared memory.


def is_down_columns(code: Vectorized) -> bool:
    return bool(code.at("column"))


def streams(code: Vectorized) -> list[Expression]:
    """The loads that change from step to step."""
    return code.streams({ROW if is_down_columns(code) else VECTOR})


def of_matrix(code: Vectorized) -> list[Expression]:
    return code.streams({ROW, VECTOR})


def terms_and_stride(shape: Shape, threads: int) -> tuple[int, int]:
    """How far the counter of the steps runs, and how far one step takes it."""
    if is_down_columns(shape.code):
        return shape.code.rows, threads // shape.across
    return shape.code.vectors, shape.across


def passes(shape: Shape, threads: int) -> int:
    """How many rows each team takes, one after another."""
    return 1 if is_down_columns(shape.code) else ceiling(shape.span, threads // shape.across)


def _in_registers(code: Vectorized, gpu: Target) -> tuple[int, int]:
    """The threads of a team, and the least that a block should have."""
    if not is_down_columns(code):
        across = min(_MOST_THREADS, max(8, power_of_two(ceiling(code.vectors, _STEPS))))
        teams = min(power_of_two(ceiling(code.rows, 2 * gpu.sm_count)), _MOST_THREADS // across)
        return across, max(across * teams, _LEAST_THREADS)
    vector_bytes = max((load_bytes([x]) for x in of_matrix(code)), default=1)
    across = min(32, power_of_two(code.vectors))
    least_blocks = gpu.sm_count * gpu.tuning.gemv_min_fill
    while across * vector_bytes > _LEAST_BYTES and ceiling(code.vectors, across) < least_blocks:
        across //= 2
    teams = min(_MOST_THREADS // across, power_of_two(ceiling(code.rows, _STEPS)))
    return across, max(across * max(teams, code.width), _LEAST_THREADS)


def _held(bodies: Sequence[KernelBody], gpu: Target) -> Shapes:
    codes = [Vectorized(body, vector_width(body)) for body in bodies]
    wishes = [_in_registers(code, gpu) for code in codes]
    threads, shapes = max(least for _, least in wishes), []
    for code, (across, _) in zip(codes, wishes, strict=True):
        shape = Shape(
            code, across, across * code.width if is_down_columns(code) else threads // across
        )
        steps = ceiling(*terms_and_stride(shape, threads))
        rounds = ceiling(steps, max(1, _HELD_REGISTERS // max(code.registers(streams(code)), 1)))
        shapes.append(shape._replace(steps=ceiling(steps, rounds)))
    return Shapes(shapes, threads)


def _widest(body: KernelBody) -> Vectorized:
    """A copy to the ring takes 16 bytes, so a matrix of bytes needs vectors of that many."""
    code = Vectorized(body, vector_width(body))
    is_narrow = any(load_bytes([x]) < VECTOR_BYTES for x in of_matrix(code))
    return (
        Vectorized(body, VECTOR_BYTES) if is_narrow and body.columns % VECTOR_BYTES == 0 else code
    )


def _suits_ring(code: Vectorized, weights: Collection[KernelParameter]) -> bool:
    matrix, stepping = of_matrix(code), ROW if is_down_columns(code) else VECTOR
    is_whole = all(x.detail[0] in weights and load_bytes([x]) % VECTOR_BYTES == 0 for x in matrix)
    is_direct = all(x in streams(code) and not x.parts for x in code.loads(stepping))
    return bool(matrix) and is_whole and is_direct


def _matrix_bytes(code: Vectorized) -> int:
    return code.rows * code.vectors * load_bytes(of_matrix(code))


def _spread(code: Vectorized, blocks: int, threads: int, least_across: int) -> Shape:
    """A shape with at most so many blocks, if a block can finish that many totals."""
    if is_down_columns(code):
        least = ceiling(_LEAST_BYTES, max(load_bytes([x]) for x in of_matrix(code)))
        across = min(max(least, power_of_two(ceiling(code.vectors, blocks))), 8)
        return Shape(code, across, across * code.width)
    # The memory is faster for long runs, so a block with many rows takes them in several passes.
    span = min(ceiling(code.rows, blocks), threads)
    across = max(threads // power_of_two(span), min(least_across, power_of_two(code.vectors)))
    return Shape(code, across, span)


def _streamed(parts: Parts, gpu: Target) -> Shapes | None:
    tuning, codes = gpu.tuning, [_widest(product.body) for product in parts.products]
    total, threads = sum(map(_matrix_bytes, codes)), tuning.gemv_ring_threads
    if not all(_suits_ring(code, parts.weights) for code in codes):
        return None
    is_narrow = all(x.dtype.itemsize == 1 for code in codes for x in of_matrix(code))
    if total * (1 + is_narrow) < tuning.gemv_ring_min_bytes:
        return None
    # A step would wait for L2 longer than for its weights, so each block copies the vectors first.
    on_chip = {slot for value in parts.staged for slot, _ in value.readers}
    copies: list[dict[KernelParameter, int]] = [{} for _ in codes]
    for code, copied in zip(codes, copies, strict=True):
        for load in (x for x in streams(code) if x not in of_matrix(code)):
            if load.index and (slot := load.detail[0]) not in on_chip:
                end = rounded_up(load.index.high + load.detail[1], slot.alignment)
                copied[slot] = max(end, copied.get(slot, 0))
    taken = sum(x.size * x.made.dtype.itemsize for x in parts.staged) + _SCRATCH_BYTES
    taken += max(sum(n * slot.dtype.itemsize for slot, n in x.items()) for x in copies)
    room, shapes, used = min(tuning.gemv_ring_bytes, gpu.shared_bytes // 2 - taken), [], 0
    all_blocks = gpu.sm_count * (1 if is_down_columns(codes[0]) else tuning.gemv_ring_row_blocks)
    # Rows of bytes are bound by instructions, of which fewer rounds take fewer.
    round_bytes = tuning.gemv_round_bytes * (1 + (is_narrow and not is_down_columns(codes[0])))
    for code in codes:
        blocks = max(1, all_blocks * _matrix_bytes(code) // total)
        shape, step_bytes = (
            _spread(code, blocks, threads, tuning.gemv_ring_across),
            threads * load_bytes(of_matrix(code)),
        )
        all_steps = ceiling(*terms_and_stride(shape, threads))
        steps = math.gcd(all_steps, max(1, round_bytes // step_bytes))
        while steps % 2 == 0 and room < 2 * steps * step_bytes:
            steps //= 2
        if (ring := room // (steps * step_bytes)) < 2:
            return None
        shapes.append(
            shape._replace(steps=steps, ring=min(ring, passes(shape, threads) * all_steps // steps))
        )
        used = max(used, shapes[-1].ring * steps * step_bytes)
    return Shapes(shapes, threads, used, tuple(pair for x in copies for pair in x.items()))


def choose_shapes(parts: Parts, gpu: Target) -> Shapes:
    return _streamed(parts, gpu) or _held([product.body for product in parts.products], gpu)
