"""A reduction with too few results to fill the GPU becomes two reductions, one after the other.

    x.sum(1)      =>      x.reshape(2, 128, 8192).sum(2).sum(1)      for x: f32[2, 1048576]
    x.max()       =>      x.max(1).max(0)                            for x: f32[1024, 1024]

The second form lets an amax fuse with the row kernel that computes `x`.
"""

from __future__ import annotations

import math
from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._compiler.tuning import Tuning
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.integers import rounded_up
from fuselet._cuda.rewrites.fp8 import untransposed
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import Reduction, reshape, transpose, without
from fuselet._primitives.packing import padded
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


def _split_long_rows(
    target: Target, rewriter: Rewriter, reduce: Reduction, x: Array
) -> Array | None:
    kept = without(x.shape, reduce.axes)
    rows = math.prod(kept)
    length = x.size // rows
    last = max((axis for axis, size in enumerate(x.shape) if size > 1), default=0)
    is_short, part = length <= target.tuning.split_row_min_length, target.tuning.split_row_part
    if is_short or rows >= 2 * target.sm_count or last not in reduce.axes:
        return None
    order = (*without(range(x.ndim), reduce.axes), *reduce.axes)
    matrix = reshape(transpose(convert(x, dtypes.widened(x.dtype)), order), (rows, length))
    matrix = padded(matrix, [rounded_up(length, part)], reduce.identity(x.dtype))
    parts = reduce.replace(axes=(2,))(reshape(matrix, (rows, matrix.shape[1] // part, part)))
    return convert(reshape(reduce.replace(axes=(1,))(parts), kept), x.dtype)


def rules(target: Target) -> Rules:
    by_rows = partial(_maximum_by_rows, target.tuning)
    return (Maximum, by_rows), (Reduction, partial(_split_long_rows, target))
