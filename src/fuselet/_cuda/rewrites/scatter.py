"""Sorts the wide rows of a scatter by their targets, if many of them go to each.

    x.at[i].add(u)      =>      order = argsort(i);  x.at[i[order]].add(u[order])

An atomic takes about five times as long as loading its value. The kernel combines a run of equal
indices in registers, so sorted rows need few atomics, and a wide row is as fast to load anywhere.
"""

from __future__ import annotations

from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._core.array import Array
from fuselet._cuda.kernels.scatter import needs_order
from fuselet._primitives.indexing import Gather, Scatter
from fuselet._primitives.movement import reshape
from fuselet._primitives.sort import Sort


def _sorted_first(
    target: Target, rewriter: Rewriter, scatter: Scatter, x: Array, updates: Array, *indices: Array
) -> Array | None:
    if scatter.combiner == "set" or scatter.unique or scatter.is_sorted or scatter.batch_axes:
        return None
    count, tuning = indices[0].size, target.tuning
    if len(indices) > 1 or count >= 2**31 or updates.size < tuning.scatter_sorted_min_elements:
        return None
    is_wide = updates.size >= count * tuning.scatter_sorted_min_columns
    repeats = updates.size >= x.size * tuning.scatter_sorted_min_repeats
    has_bins = count >= tuning.scatter_bins_min_rows and x.type.nbytes < target.shared_bytes
    if not (is_wide and repeats) or len(x) == 1 or has_bins or needs_order(scatter, x.type):
        return None
    targets, order = Sort().bind(reshape(indices[0], (count,)))
    rows = Gather(0)(reshape(updates, (count, *x.shape[1:])), order)
    return scatter.replace(is_sorted=True)(x, rows, targets)


def rules(target: Target) -> Rules:
    return ((Scatter, partial(_sorted_first, target)),)
