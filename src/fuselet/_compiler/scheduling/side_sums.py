"""Runs a bias's gradient beside the GEMM for the weight's gradient, which reads the same matrix.

    db = dy.sum(0)            =>        side:  dw = x.T @ dy
    dw = x.T @ dy                       main:  db = dy.sum(0)    join

That GEMM has a small result, so its few tiles seldom fill all the SMs. The sum runs on the others.
The GEMM starts first, since a block of it needs an SM to itself.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from fuselet._compiler.backend import Overlap
from fuselet._compiler.fusion.group import FusionGroup
from fuselet._compiler.lowering.nodes import ExternCall, Task
from fuselet._compiler.tuning import Tuning
from fuselet._primitives.matmul import Matmul

_BESIDE_THE_NEXT = Overlap(stream=1, starts_early=False, lag=1)


def _only_sums_columns(task: Task, tuning: Tuning) -> bool:
    if not isinstance(task, FusionGroup) or not task.writes:
        return False
    is_large = task.domain.rows * task.domain.columns >= tuning.side_sum_min_elements
    return is_large and all(task.made[x].is_column_reduction for x in task.writes)


def _can_pair(sums: Task, gemm: Task, tuning: Tuning) -> bool:
    is_gemm = isinstance(gemm.model, ExternCall) and isinstance(gemm.model.primitive, Matmul)
    if not (is_gemm and _only_sums_columns(sums.model, tuning)):
        return False
    return any(x in gemm.reads and x.type.size > gemm.writes[0].type.size for x in sums.reads)


def put_sums_beside_gemms(
    tasks: list[Task], producers: Mapping[Task, Collection[Task]], tuning: Tuning
) -> None:
    paired: set[Task] = set()
    for n in range(len(tasks) - 1):
        first, second = tasks[n : n + 2]
        for sums, gemm in (first, second), (second, first):
            is_free = first not in producers[second] and not {sums, gemm} & paired
            if is_free and _can_pair(sums, gemm, tuning):
                gemm.overlap, tasks[n : n + 2] = _BESIDE_THE_NEXT, (gemm, sums)
                paired |= {sums, gemm}
