"""Launches a fusion group's body under the schedule that the cost model finds fastest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuselet._compiler.cost.model import cheapest
from fuselet._compiler.cost.schedules import Schedule, is_split, one_pass_columns, usual_rows
from fuselet._compiler.cost.workload import Region, regions
from fuselet._compiler.kernel_ir.expression import KernelBody
from fuselet._compiler.kernel_ir.split import Split, split_columns, split_rows
from fuselet._compiler.kernel_ir.tiles import folded
from fuselet._compiler.kernel_ir.vectors import vector_width, vectorized
from fuselet._compiler.plan import Launch, Pointer, Target
from fuselet._cuda.codegen.column_reduce import launch_column_reduce
from fuselet._cuda.codegen.pointwise import launch_pointwise, launch_tiles
from fuselet._cuda.codegen.row_reduce import launch_row_reduce
from fuselet._cuda.codegen.scatter import launch_scatter
from fuselet._cuda.launch import scratch

_LAUNCHERS = {
    "pointwise": launch_pointwise,
    "tiles": launch_tiles,
    "rows": launch_row_reduce,
    "columns": launch_column_reduce,
}


def regions_of(pointers: Sequence[Pointer]) -> tuple[Region, ...]:
    types = [pointer.buffer.type for pointer in pointers]
    return regions(
        (x.buffer, x.offset // type.dtype.itemsize, type.size)
        for x, type in zip(pointers, types, strict=True)
    )


def partial_buffers(split: Split) -> list[Pointer]:
    shape = split.second.rows, split.second.columns
    return [scratch(shape, partial.dtype).pointer for partial in split.partials]


def _launch(body: KernelBody, pointers: Sequence[Pointer], schedule: Schedule) -> Launch:
    body, used = body.pruned()
    return _LAUNCHERS[schedule.kind](body, [pointers[n] for n in used], schedule)


def launch_second(split: Split, pointers: Sequence[Pointer], target: Target) -> Launch:
    """The launch that combines partial results. Their buffers are the last of the `pointers`."""
    code = vectorized(split.second, vector_width(split.second))
    choose = one_pass_columns if code.at("column") else usual_rows
    return _launch(split.second, pointers, choose(code, target))


def launch_body(body: KernelBody, pointers: Sequence[Pointer], target: Target) -> list[Launch]:
    schedule, _, _, arithmetic = cheapest(body, regions_of(pointers), target)
    if schedule.kind == "pointwise" and any(store.combiner for store in body.stores):
        return [replace(launch_scatter(body, pointers, target), arithmetic=arithmetic)]
    body = folded(body, schedule.pitch) if schedule.pitch else body
    if not is_split(body, schedule):
        return [replace(_LAUNCHERS[schedule.kind](body, pointers, schedule), arithmetic=arithmetic)]
    split = (split_columns if body.has("column") else split_rows)(body, schedule.parts)
    pointers = [*pointers, *partial_buffers(split)]
    first = replace(_launch(split.first, pointers, schedule), arithmetic=arithmetic)
    return [first, launch_second(split, pointers, target)]
