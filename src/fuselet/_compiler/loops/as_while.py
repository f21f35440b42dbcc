"""Turns a scan into a while loop, if it has too many launches to unroll.

    h, ys = scan(step, h, xs)      =>      while t < len(xs):
                                               h, ys[t] = step(h, xs[t]);  t += 1

The xs become consts of the loop, and the ys become carries that it updates in place.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.rewrites.rewriter import Rewriter, Rule
from fuselet._compiler.tuning import Tuning
from fuselet._control.scan.primitive import Scan
from fuselet._control.while_loop import While
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.flags import split_list
from fuselet._core.primitive import Primitive
from fuselet._primitives.arithmetic import add, sub
from fuselet._primitives.elementwise import Elementwise, less
from fuselet._primitives.indexing import DynamicSlice, dynamic_update_slice
from fuselet._primitives.movement import View, reshape, zeros
from fuselet._transforms.stage import stage_closed


class CountedWhile(While):
    trip_count: int  # Only the profiler reads it.


def scan_as_while(scan: Scan, *operands: Array) -> Sequence[Array]:
    consts, carries, xs = scan.parts(operands)
    ys = [zeros(type) for type in scan.types()[scan.carries :]]
    origin = Literal(0, dtypes.int32)

    def step(*arguments: Array) -> list[Array]:
        consts, sliced, (count,), carries, stacks = split_list(
            arguments, scan.consts, len(xs), 1, scan.carries
        )
        at = sub(scan.length - 1, count) if scan.reverse else count

        def corner(stack: Array) -> list[Array]:
            return [at, *[origin] * (stack.ndim - 1)]

        rows = [
            reshape(DynamicSlice((1, *x.shape[1:]))(x, *corner(x)), x.shape[1:]) for x in sliced
        ]
        carries, rows = split_list(scan.body(*consts, *carries, *rows), scan.carries)
        stacks = [
            dynamic_update_slice(stack, reshape(row, (1, *row.shape)), *corner(stack))
            for stack, row in zip(stacks, rows, strict=True)
        ]
        return [add(count, 1), *carries, *stacks]

    fixed, state = consts + xs, [origin, *carries, *ys]
    types = [x.type for x in fixed + state]
    condition = stage_closed(lambda *values: [less(values[len(fixed)], scan.length)], types)
    loop = CountedWhile(condition, stage_closed(step, types), len(fixed), scan.length)
    return loop.bind(*fixed, *state)[1:]


def _launches(primitive: Primitive) -> int:
    """An estimate of a primitive's launches, with its scans unrolled."""
    steps = (equation.primitive for program in primitive.programs for equation in program.equations)
    inside = 1 + sum(_launches(step) for step in steps if not isinstance(step, Elementwise | View))
    return inside * primitive.length if isinstance(primitive, Scan) else inside


def unroll_limit(tuning: Tuning) -> tuple[type, Rule]:
    def loop(rewriter: Rewriter, scan: Scan, *operands: Array) -> Sequence[Array] | None:
        is_long = _launches(scan) > tuning.unroll_max_launches
        return scan_as_while(scan, *operands) if is_long else None

    return Scan, loop
