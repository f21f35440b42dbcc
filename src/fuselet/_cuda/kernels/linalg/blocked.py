"""Triangular solves and LU factorisations that take a launch or two for each block of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import GemmStep, Launch, Step, Strided, Struct, Target
from fuselet._composite.linalg.systems import Lu, TriangularSolve
from fuselet._core import dtypes
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, power_of_two, rounded_up
from fuselet._core.types import Type
from fuselet._cuda.kernels.linalg.stacks import as_stack, block, is_stack, number_type, stacks
from fuselet._cuda.launch import Arguments, constants, integers, launch, scratch

_THREADS, _UPDATERS = 256, 512
_WARPS = _THREADS // 32
_MOST_SIDES_PER_WARP = 4
_PANEL_BYTES_PER_THREAD = 512  # Half of a thread's registers.
_NARROWEST_PANEL, _WIDEST_PANEL = 8, 32


def _parts(x: Strided, doubled: bool = False) -> Strided:
    """Complex matrices as real ones of twice the width, or if `doubled`, of twice the height."""
    if x.dtype not in dtypes.COMPLEX:
        return x
    (count, height, width), (matrix, row, _) = x.shape, x.strides
    shape = count, height << doubled, 2 * width
    return Strided(x.pointer, dtypes.real_of(x.dtype), shape, (2 * matrix, row << (not doubled), 1))


def _block_bytes(rows: int, sides_per_warp: int, dtype: DType) -> int:
    return (rows + _WARPS * sides_per_warp) * (rows + 1) * dtype.itemsize


def _solve(solve: TriangularSolve, operands: Views, results: Views, target: Target) -> list[Step]:
    """Solve for one half of the rows, take their part from the other half by a GEMM, and go on."""
    a, b, x = map(as_stack, (*operands, *results))
    (count, size, sides), dtype, order = x.shape, x.dtype, 1 if solve.lower else -1
    each = 1 if count * sides <= 2 * _WARPS * target.sm_count else _MOST_SIDES_PER_WARP
    most = 128 if _block_bytes(128, each, dtype) <= target.shared_bytes else 64
    leaf = min(most, rounded_up(size, 32))
    negated = scratch((count, size, sides << (dtype in dtypes.COMPLEX)), dtype)
    flags = {"UNIT": bool(solve.unit), "BY_ROWS": abs(a.strides[2]) <= abs(a.strides[1])}
    options = constants("Options", ROWS=leaf, EACH=each, THREADS=_THREADS, **flags)

    def part(stack: Strided, rows: range) -> Strided:
        return block(stack, rows, range(sides))

    def substitution(rows: range, given: Strided) -> Launch:
        spare = part(negated, rows) if size > leaf else None
        views = stacks(dtype, a=block(a, rows, rows), b=part(given, rows), x=part(x, rows), y=spare)
        arguments: Arguments = {**views, "int rows": len(rows), "int sides": sides}
        return launch(
            "substitution", "linalg/substitution.cuh", "linalg::substitute<Options>(...)",
            arguments, count * ceiling(sides, _WARPS * each), _THREADS,
            preamble=options, bounds=f"{_THREADS}, 1", shared_bytes=_block_bytes(leaf, each, dtype),
        )  # fmt: skip

    def steps(rows: range, given: Strided) -> Iterator[Step]:
        if len(rows) <= leaf:
            yield substitution(rows[::order], given)
            return
        half = rounded_up(ceiling(len(rows), 2), leaf)
        first, second = (rows[:half], rows[half:])[::order]
        yield from steps(first, given)
        left, right = _parts(block(a, second, first)), _parts(part(negated, first), doubled=True)
        out, addend = _parts(part(x, second)), _parts(part(given, second))
        yield GemmStep(left, right, out, addend, tf32=False)
        yield from steps(second, x)

    return list(steps(range(size), b))


def _reads(solve: TriangularSolve, position: int, view: Strided, target: Target) -> bool:
    """The GEMMs need a contiguous axis, which must be the last unless it is a real `a`'s."""
    height, width = view.shape[-2:]
    row, column = view.strides[-2:]
    by_columns = (
        position == 0 and view.dtype not in dtypes.COMPLEX and row == 1 and column >= height
    )
    has_order = is_stack(solve, position, view, target) and min(view.strides) >= 0
    return has_order and (by_columns or (column == 1 and row >= width))


def _panel(rows: int, dtype: DType) -> tuple[int, int]:
    """How many rows of a panel each thread holds, and the panel's width."""
    held = max(power_of_two(ceiling(rows, _THREADS)), 4)
    return held, min(_PANEL_BYTES_PER_THREAD // dtype.itemsize // held, _WIDEST_PANEL)


def has_panels(a: Type) -> bool:
    """Whether a panel of all the rows fits in one block's registers."""
    fits = _panel(a.shape[-2], a.dtype)[1] >= _NARROWEST_PANEL
    return fits and math.prod(a.shape[-2:]) < 2**31


class LuByColumns(Lu):
    """`Lu`, whose operand and result are transposed."""


def _lu(lu: LuByColumns, operands: Views, results: Views, target: Target) -> Iterator[Step]:
    both, pivots = as_stack(results[0]), results[1]
    count, columns, rows = both.shape
    matrix: Arguments = {f"{number_type(both.dtype)}* a": both.pointer}
    moves, start = scratch((count, 2 * _WIDEST_PANEL), dtypes.int32).pointer, 0
    while start < min(rows, columns):
        held, width = _panel(rows - start, both.dtype)
        panel = Struct(integers(rows, columns, start))
        rest: Arguments = {"int* moves": moves, "linalg::Panel panel": panel}
        yield launch(
            "lu_panel", "linalg/panels.cuh", "linalg::factor_panel<Options>(...)",
            {**matrix, "int* pivots": pivots.pointer, **rest}, count, _THREADS,
            preamble=constants("Options", WIDTH=width, HELD=held, THREADS=_THREADS),
        )  # fmt: skip
        yield launch(
            "lu_update", "linalg/panels.cuh", "linalg::update_columns<Options>(...)",
            {**matrix, **rest}, count * ceiling(columns, _NARROWEST_PANEL), _UPDATERS,
            preamble=constants("Options", WIDTH=width, OWNED=_NARROWEST_PANEL, THREADS=_UPDATERS),
        )  # fmt: skip
        start += width


SUBSTITUTION = ExternKernel(_solve, can_read=_reads)
PANELS = ExternKernel(lambda *given: list(_lu(*given)), updates={0: 0})
