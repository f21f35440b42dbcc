"""Rewrites one reduction as two, each of which reads memory in the order in which it lies.

    x.max()         =>      x.max(1).max(0)      for x: f32[1024, 1024]
    x.sum((1, 3))   =>      x.sum(1).sum(2)      for x: f32[32, 4096, 32, 4], as in a group norm

The first form lets an amax fuse with the row kernel that computes `x`.
"""

from __future__ import annotations

import math
from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._compiler.tuning import Tuning
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._cuda.rewrites.fp8 import untransposed
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import Reduction, reshape
from fuselet._primitives.reduction import Maximum, reduce_max


def _maximum_by_rows(tuning: Tuning, rewriter: Rewriter, reduce: Maximum, x: Array) -> Array | None:
    """A maximum is exact in any order, so it can follow the rows as they lie in memory."""
    if len(reduce.axes) < max(x.ndim, 2) or x.size <= tuning.amax_by_rows_min_elements:
        return None
    inner = untransposed(rewriter, x) if x.ndim == 2 else None
    x = x if inner is None else inner
    if x.shape[-1] < tuning.amax_by_rows_min_length:
        return None
    return reduce_max(reshape(reduce_max(x, [x.ndim - 1]), [x.size // x.shape[-1]]), [0])


def _short_run_last(
    tuning: Tuning, rewriter: Rewriter, reduce: Reduction, x: Array
) -> Array | None:
    """A row made of short runs wastes most of each sector, so the outer axes are reduced first."""
    kept = [axis for axis, size in enumerate(x.shape) if size > 1 and axis not in reduce.axes]
    outer = tuple(axis for axis in reduce.axes if kept and axis < kept[-1])
    if not outer or x.size <= tuning.launch_bound_elements:
        return None
    run, length = math.prod(x.shape[kept[-1] + 1 :]), math.prod(x.shape[axis] for axis in outer)
    if not 1 < run < tuning.reduction_min_run or length < tuning.reduction_min_outer_length:
        return None
    partial_results = reduce.replace(axes=outer)(convert(x, dtypes.widened(x.dtype)))
    inner = tuple(axis - len(outer) for axis in reduce.axes if axis not in outer)
    return convert(reduce.replace(axes=inner)(partial_results), x.dtype)


def rules(target: Target) -> Rules:
    by_rows = partial(_maximum_by_rows, target.tuning)
    return (Maximum, by_rows), (Reduction, partial(_short_run_last, target.tuning))
