"""Reductions with too few results to fill the GPU become two, one after the other.

    y:f32[2] = sum[axes=(1,)] x:f32[2,1048576]

becomes

    parts:f32[2,128] = sum[axes=(2,)] (reshape[2,128,8192] x)
    y:f32[2] = sum[axes=(1,)] parts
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


def _maximum_by_rows(tuning: Tuning, rewriter: Rewriter, total: Maximum, x: Array) -> Array | None:
    """A maximum of everything may go in any order. By rows, it joins the kernel that makes them."""
    if len(total.axes) < max(x.ndim, 2) or x.size <= tuning.amax_by_rows_min_elements:
        return None
    inner = untransposed(rewriter, x) if x.ndim == 2 else None
    x = x if inner is None else inner
    if x.shape[-1] < tuning.amax_by_rows_min_length:
        return None
    return reduce_max(reshape(reduce_max(x, [x.ndim - 1]), [x.size // x.shape[-1]]), [0])


def _split_long_rows(
    target: Target, rewriter: Rewriter, total: Reduction, x: Array
) -> Array | None:
    """Too few rows to fill the GPU are cut into parts, which a second reduction combines."""
    kept = without(x.shape, total.axes)
    rows = math.prod(kept)
    length = x.size // rows
    last = max((axis for axis, size in enumerate(x.shape) if size > 1), default=0)
    if (
        length <= target.tuning.split_row_min_length
        or rows >= 2 * target.sm_count
        or last not in total.axes
    ):
        return None
    wide = convert(x, dtypes.widened(x.dtype))
    lines = reshape(
        transpose(wide, (*without(range(x.ndim), total.axes), *total.axes)), (rows, length)
    )
    part = target.tuning.split_row_part
    lines = padded(lines, [rounded_up(length, part)], total.identity(x.dtype))
    parts = total.replace(axes=(2,))(reshape(lines, (rows, lines.shape[1] // part, part)))
    return convert(reshape(total.replace(axes=(1,))(parts), kept), x.dtype)


def rules(target: Target) -> Rules:
    by_rows = partial(_maximum_by_rows, target.tuning)
    return (Maximum, by_rows), (Reduction, partial(_split_long_rows, target))
