"""Rewrites one reduction as several, which read memory in order or can share their work.

    x.max()         =>      x.max(1).max(0)      for x: f32[1024, 1024]
    x.sum((1, 3))   =>      x.sum(1).sum(2)      for x: f32[32, 4096, 32, 4], as in a group norm

The first form lets an amax fuse with the row kernel that computes `x`. A sum over all pairs of
points, such as a force, becomes one sum for each coordinate, so that they share each pair's work:

    (w[..., None] * (x[:, None] - y)).sum(1)      =>      (w * (x[:, None, k] - y[:, k])).sum(1)
"""

from __future__ import annotations

import math
from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Op, Rewriter, Rules
from fuselet._compiler.tuning import Tuning
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.primitive import Operation
from fuselet._cuda.kernels.gemm.select import CublasScaledMatmul, suits_scaled_epilogue
from fuselet._cuda.rewrites.fp8 import untransposed
from fuselet._primitives.elementwise import Elementwise, convert
from fuselet._primitives.movement import (
    Broadcast,
    Reduction,
    Reshape,
    Slice,
    broadcast_in_dim,
    concatenate,
    reshape,
    slice_axis,
)
from fuselet._primitives.reduction import Maximum, reduce_max

_MOST_COORDINATES = 4  # A column kernel keeps this many sums.
_MOST_OPERATIONS = 64


def _follows_scaled_gemm(target: Target, rewriter: Rewriter, x: Array) -> bool:
    """Whether `x` is pointwise work that the epilogue of one FP8 GEMM could do."""
    pending, seen, gemms = [x], set[object](), 0
    while pending and len(seen) < _MOST_OPERATIONS:
        if not (y := pending.pop()).ndim or (atom := rewriter.atom(y)) in seen:
            continue
        seen.add(atom)
        match rewriter.producer(y, Operation):
            case Op(CublasScaledMatmul() as scaled, [a, b, *_]):
                gemms += suits_scaled_epilogue(scaled, a.type, b.type, target)
            case Op(Broadcast() as broadcast, [source]) if (
                source.size > 1 and y.ndim - 1 not in broadcast.axes
            ):
                return False
            case Op(Elementwise() | Reshape() | Slice(), operands):
                pending += operands
    return gemms == 1 and not pending


def _maximum_by_rows(target: Target, rewriter: Rewriter, reduce: Maximum, x: Array) -> Array | None:
    """A maximum is exact in any order, so it can follow the rows as they lie in memory.

    A GEMM's epilogue reduces only columns, so after one that can host it, those come first.
    """
    tuning = target.tuning
    if len(reduce.axes) < max(x.ndim, 2) or x.size <= tuning.amax_by_rows_min_elements:
        return None
    inner = untransposed(rewriter, x) if x.ndim == 2 else None
    x = x if inner is None else inner
    if x.shape[-1] < tuning.amax_by_rows_min_length:
        return None
    if x.ndim == 2 and _follows_scaled_gemm(target, rewriter, x):
        return reduce_max(reduce_max(x, [0]), [0])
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


def _is_of_broadcasts(rewriter: Rewriter, x: Array) -> bool:
    """Whether a few pointwise operations make it from broadcasts alone."""
    pending = [x]
    for _ in range(_MOST_OPERATIONS):
        if operation := rewriter.producer(last := pending.pop(), Elementwise):
            pending += operation.operands
        elif last.ndim and not rewriter.producer(last, Broadcast):
            return False
        if not pending:
            return True
    return False


def _coordinate(rewriter: Rewriter, x: Array, k: int) -> Array:
    """`x[..., k]` for such a value, computed from the operands of its broadcasts."""
    if operation := rewriter.producer(x, Elementwise) if x.ndim else None:
        return operation.primitive(*(_coordinate(rewriter, y, k) for y in operation.operands))
    if (broadcast := rewriter.producer(x, Broadcast)) is None:
        return x
    (source,), axes = broadcast.operands, broadcast.primitive.axes
    if x.ndim - 1 in axes:
        source = reshape(slice_axis(source, source.ndim - 1, k, k + 1), source.shape[:-1])
    return broadcast_in_dim(source, x.shape[:-1], axes[: source.ndim])


def _by_coordinates(
    tuning: Tuning, rewriter: Rewriter, reduce: Reduction, x: Array
) -> Array | None:
    if x.size <= tuning.launch_bound_elements or x.ndim < 3 or x.ndim - 1 in reduce.axes:
        return None
    is_long = math.prod(x.shape[axis] for axis in reduce.axes) >= tuning.reduction_min_run
    if not (is_long and 1 < x.shape[-1] <= _MOST_COORDINATES and _is_of_broadcasts(rewriter, x)):
        return None
    results = [reduce(_coordinate(rewriter, x, k)) for k in range(x.shape[-1])]
    return concatenate([reshape(y, (*y.shape, 1)) for y in results], results[0].ndim)


def rules(target: Target) -> Rules:
    by_rows = partial(_maximum_by_rows, target)
    general = (partial(rule, target.tuning) for rule in (_by_coordinates, _short_run_last))
    return (Maximum, by_rows), *((Reduction, rule) for rule in general)
