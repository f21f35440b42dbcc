"""Gathers and scatters of one element per row become forms that fuse, as cross entropy needs.

    logits[arange(n), labels]                     =>  a gather with the rows as its batch axis
    zeros((n, v)).at[arange(n), labels].add(g)    =>  where(one_hot(labels, v), g[:, None], 0)

The scatter is the gather's gradient. As a pointwise operation, it needs no atomics.
"""

from __future__ import annotations

import math

from fuselet._compiler.rewrites.algebra import uniform_value
from fuselet._compiler.rewrites.rewriter import Op, Rewriter, Rules
from fuselet._core.array import Array
from fuselet._core.primitive import Operation
from fuselet._primitives.arithmetic import Max, Min, add
from fuselet._primitives.elementwise import Less, Select, equal, select
from fuselet._primitives.indexing import Gather, Scatter
from fuselet._primitives.movement import Broadcast, Iota, Reshape, broadcast_in_dim, iota, reshape


def _is_filled_with(rewriter: Rewriter, x: Array, number: int) -> bool:
    value = uniform_value(rewriter, x)
    return value is not None and bool(value._data == number)


def _is_arange(rewriter: Rewriter, index: Array, axis: int) -> bool:
    """Whether an index counts 0, 1, 2... along an axis, through any wrapping or clamping."""
    match rewriter.producer(index, Operation):
        case Op(Broadcast(axes=axes), [x]):
            return axis in axes and _is_arange(rewriter, x, axes.index(axis))
        case Op(Reshape(), [x]):
            is_vector = index.size == index.shape[axis] and index.size in x.shape
            return is_vector and _is_arange(rewriter, x, x.shape.index(index.size))
        case Op(Select(), [condition, _, otherwise]):  # `where(i < 0, i + n, i)` wraps an index.
            test = rewriter.producer(condition, Less)
            if test and _is_filled_with(rewriter, test.operands[1], 0):
                return all(_is_arange(rewriter, x, axis) for x in (test.operands[0], otherwise))
        case Op(Max() | Min() as clamp, [x, limit]):
            end = index.shape[axis] - 1 if isinstance(clamp, Min) and index.ndim else 0
            return _is_filled_with(rewriter, limit, end) and _is_arange(rewriter, x, axis)
        case Op(Iota(), _):
            return True
    return False


def _arange_as_batch_axis(
    rewriter: Rewriter, access: Gather | Scatter, x: Array, *operands: Array
) -> Array | None:
    at, axis = int(isinstance(access, Scatter)), access.batch_axes
    first, *others = operands[at:]
    if not others or first.shape[: axis + 1] != x.shape[: axis + 1]:
        return None
    if not _is_arange(rewriter, first, axis):
        return None
    return access.replace(batch_axes=axis + 1)(x, *operands[:at], *others)


def _scatter_as_select(
    rewriter: Rewriter, scatter: Scatter, x: Array, updates: Array, *indices: Array
) -> Array | None:
    batch = scatter.batch_axes
    if len(indices) != 1 or indices[0].size != math.prod(x.shape[:batch]):
        return None
    if scatter.combiner not in ("add", "set") or uniform_value(rewriter, x) is None:
        return None
    chosen = broadcast_in_dim(reshape(indices[0], x.shape[:batch]), x.shape, range(batch))
    updates = reshape(updates, (*x.shape[:batch], 1, *x.shape[batch + 1 :]))
    if scatter.combiner == "add":
        updates = add(updates, uniform_value(rewriter, x))
    return select(equal(iota(chosen.dtype, x.shape, batch), chosen), updates, x)


def _distinct_positions(
    rewriter: Rewriter, scatter: Scatter, x: Array, updates: Array, *indices: Array
) -> Array | None:
    """No position comes twice if an index counts along each axis of lookups, as on a diagonal."""
    shape = indices[0].shape
    axes = (axis for axis in range(scatter.batch_axes, len(shape)) if shape[axis] > 1)
    if scatter.unique or not all(any(_is_arange(rewriter, i, a) for i in indices) for a in axes):
        return None
    return scatter.replace(unique=True)(x, updates, *indices)


GATHER_SCATTER: Rules = (
    ((Gather, Scatter), _arange_as_batch_axis),
    (Scatter, _scatter_as_select),
    (Scatter, _distinct_positions),
)
