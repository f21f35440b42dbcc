"""Rewrites for picking one element of each row, so that cross entropy fuses with its gradient."""

from __future__ import annotations

import math

from fuselet._compiler.rewrites.algebra import uniform_value
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._core.array import Array
from fuselet._primitives.arithmetic import Accumulate, Max, Min, add
from fuselet._primitives.elementwise import Less, Select, equal, select
from fuselet._primitives.indexing import Gather, Scatter
from fuselet._primitives.movement import Broadcast, Iota, Reshape, broadcast_in_dim, iota, reshape


def _against(
    rewriter: Rewriter, x: Array, kind: type[Less | Max | Min], limit: int
) -> Array | None:
    """The `y` for which `x` is `kind(y, limit)`."""
    made = rewriter.producer(x, kind)
    value = uniform_value(rewriter, made[1][1]) if made else None
    return made[1][0] if made and value is not None and value._data == limit else None


def _counts_along(rewriter: Rewriter, index: Array, axis: int) -> bool:
    """Whether an index is its own position along an axis, perhaps wrapped or clamped in vain."""
    if spread := rewriter.producer(index, Broadcast):
        axes = spread[0].axes
        return axis in axes and _counts_along(rewriter, spread[1][0], axes.index(axis))
    if shaped := rewriter.producer(index, Reshape):
        (x,) = shaped[1]
        is_line = index.size == index.shape[axis] and index.size in x.shape
        return is_line and _counts_along(rewriter, x, x.shape.index(index.size))
    if choice := rewriter.producer(index, Select):
        tested, otherwise = _against(rewriter, choice[1][0], Less, 0), choice[1][2]
        return all(x is not None and _counts_along(rewriter, x, axis) for x in (tested, otherwise))
    for kind, limit in (Max, 0), (Min, index.shape[axis] - 1 if index.ndim else 0):
        if (clamped := _against(rewriter, index, kind, limit)) is not None:
            return _counts_along(rewriter, clamped, axis)
    return rewriter.producer(index, Iota) is not None


def _count_as_batch(
    rewriter: Rewriter, access: Gather | Scatter, x: Array, *operands: Array
) -> Array | None:
    """`x[arange(n), labels]` is `take_along_axis`."""
    at, axis = int(isinstance(access, Scatter)), access.batch_axes
    first, *others = operands[at:]
    if not others or first.shape[: axis + 1] != x.shape[: axis + 1]:
        return None
    if not _counts_along(rewriter, first, axis):
        return None
    return access.replace(batch_axes=axis + 1)(x, *operands[:at], *others)


def _scatter_as_choice(
    rewriter: Rewriter, scatter: Scatter, x: Array, updates: Array, *indices: Array
) -> Array | None:
    """One update per row needs no atomics."""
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


GATHER_SCATTER: Rules = (((Gather, Scatter), _count_as_batch), (Scatter, _scatter_as_choice))


def _scatter_onto_addend(rewriter: Rewriter, add: Accumulate, *terms: Array) -> Array | None:
    """In the gradient of a tied embedding, `y + zeros.at[i].add(u)` becomes `y.at[i].add(u)`."""
    for scattered, other in (terms, terms[::-1]):
        made = rewriter.producer(scattered, Scatter)
        if made and made[0].combiner == "add" and not rewriter.is_shared(scattered):
            start = uniform_value(rewriter, made[1][0])
            if start is not None and start._data == 0 and other.shape == scattered.shape:
                return made[0](add(other, start), *made[1][1:])
    return None


SCATTER_ONTO_ADDEND = Accumulate, _scatter_onto_addend
