"""Keeps the cost of an update in proportion to what it changes, however large the array is.

    g + zeros(n).at[i].add(u)      =>      g.at[i].add(u)

Gradients hold such sums. Scatters whose indices may repeat would also pass over the whole array:
to find the last update of each position, and to add 16-bit floats in float32. Conversely, a scatter
that sets much of its array becomes a gather, whose stores are in order.
"""

from __future__ import annotations

import math
from functools import partial, reduce

from fuselet._compiler.rewrites.algebra import uniform_value
from fuselet._compiler.rewrites.rewriter import Op, Rewriter, Rule, Rules
from fuselet._compiler.tuning import Tuning
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.primitive import Operation
from fuselet._core.types import Type
from fuselet._primitives.arithmetic import (
    Accumulate,
    accumulate,
    add,
    clamp,
    maximum,
    minimum,
    mul,
    sub,
)
from fuselet._primitives.bits import bit_and
from fuselet._primitives.elementwise import convert, equal, less_equal, select
from fuselet._primitives.indexing import (
    DynamicSlice,
    DynamicUpdateSlice,
    Gather,
    LastLookup,
    Scatter,
    dynamic_update_slice,
    ranks,
)
from fuselet._primitives.movement import (
    Broadcast,
    Pad,
    broadcast_in_dim,
    full,
    iota,
    reshape,
    zeros,
)
from fuselet._primitives.reduction import reduce_max

_COMBINERS = {
    "add": (add, -0.0),
    "mul": (mul, 1.0),
    "min": (minimum, math.inf),
    "max": (maximum, -math.inf),
}


def _set_to_one_value(
    rewriter: Rewriter, scatter: Scatter, x: Array, updates: Array, *indices: Array
) -> Array | None:
    """If all lookups write the same values, it does not matter which of them is last."""
    repeated = rewriter.producer(updates, Broadcast)
    if scatter.combiner != "set" or repeated is None:
        return None
    if any(scatter.batch_axes <= axis < indices[0].ndim for axis in repeated.primitive.axes):
        return None
    return rewriter.record(scatter, [x, updates, *indices])[0]


def _compare_all_pairs(
    tuning: Tuning, rewriter: Rewriter, last: LastLookup, *indices: Array
) -> Array | None:
    shape = indices[0].shape
    batch, count = math.prod(shape[: last.batch_axes]), math.prod(shape[last.batch_axes :])
    budget = max(tuning.all_pairs_free_comparisons, batch * math.prod(last.sizes))
    if count > tuning.all_pairs_max_indices or batch * count**2 > budget:
        return None
    pairs, tests = (batch, count, count), []
    for index, size in zip(indices, last.sizes, strict=True):
        rows = reshape(index, (batch, count))
        own, other = (broadcast_in_dim(rows, pairs, (0, axis)) for axis in (1, 2))
        most = min(size - 1, dtypes.extremes(own.dtype)[1])
        tests += [equal(own, other), equal(own, clamp(0, own, most))]
    ranks = select(reduce(bit_and, tests), iota(dtypes.int32, pairs, 2), -1)
    return reshape(reduce_max(ranks, (2,)), shape)


def _by_rank(batch: int, rows: Array, lookups: Array) -> Array:
    """An array with a row for each lookup, with one axis for the lookups of a batch."""
    shape = lookups.shape
    return reshape(rows, (*shape[:batch], math.prod(shape[batch:]), *rows.shape[len(shape) :]))


def _where_rows(chosen: Array, yes: Array, no: Array | float) -> Array:
    return select(broadcast_in_dim(chosen, yes.shape, range(chosen.ndim)), yes, no)


def _set_by_gathering(
    tuning: Tuning, rewriter: Rewriter, scatter: Scatter, x: Array, updates: Array, *indices: Array
) -> Array | None:
    """If all of `x` is written anyway, or much of it, each position fetches its last update."""
    batch, count = scatter.batch_axes, indices[0].size
    if scatter.combiner != "set" or scatter.unique or count <= tuning.all_pairs_max_indices:
        return None
    row, least = updates.type.nbytes // count, tuning.scattered_row_bytes
    is_filled = uniform_value(rewriter, x) is not None and row >= least
    if not is_filled and count * max(row, least) < x.type.nbytes:
        return None
    last = sub(LastLookup(batch, x.shape[batch:][: len(indices)]).table(*indices), 1)
    return _where_rows(
        less_equal(0, last), Gather(batch)(_by_rank(batch, updates, indices[0]), last), x
    )


def _widen_only_repeats(
    tuning: Tuning, rewriter: Rewriter, scatter: Scatter, x: Array, updates: Array, *indices: Array
) -> Array | None:
    """The last update of each position collects the earlier ones in float32, and sets it."""
    is_widened = x.dtype in dtypes.NARROW_FLOATS and scatter.combiner in _COMBINERS
    if not is_widened or scatter.unique or updates.size > x.size:
        return None
    # Short rows cost more than their bytes, and there are then many to keep track of.
    if indices[0].size * tuning.scattered_row_bytes * tuning.sparse_update_ratio > x.type.nbytes:
        return None
    batch, (combine, identity) = scatter.batch_axes, _COMBINERS[scatter.combiner]
    last = LastLookup(batch, x.shape[batch:][: len(indices)])(*indices)
    own, wide = ranks(batch, last.shape), convert(updates, dtypes.float32)
    heirs = select(equal(last, own), -1, last)
    earlier = scatter(full(_by_rank(batch, wide, last).type, identity), wide, heirs)
    # Most rows have no earlier updates, and so do not load them.
    flags = zeros(Type(_by_rank(batch, last, last).shape, dtypes.bool_))
    flags = Scatter(batch, "set")(flags, full(Type(last.shape, dtypes.bool_), True), heirs)
    inherits = reshape(flags, last.shape)
    earlier = _where_rows(inherits, Gather(batch)(earlier, select(inherits, own, -1)), identity)
    old = convert(Gather(batch)(x, *indices), dtypes.float32)
    new = convert(combine(combine(old, earlier), wide), x.dtype)
    return Scatter(batch, "set")(x, new, *indices)


def sparse_updates(tuning: Tuning) -> Rules:
    return (
        (Scatter, _set_to_one_value),
        (Scatter, partial(_set_by_gathering, tuning)),
        (Scatter, partial(_widen_only_repeats, tuning)),
        (LastLookup, partial(_compare_all_pairs, tuning)),
    )


def _is_zero(rewriter: Rewriter, x: Array) -> bool:
    value = uniform_value(rewriter, x)
    return value is not None and bool(value._data == 0)


def _add_block(x: Array, block: Array, starts: list[Array]) -> Array:
    old = DynamicSlice(block.shape)(x, *starts)
    return dynamic_update_slice(x, accumulate(old, block), *starts)


def _padded_blocks(rewriter: Rewriter, total: Array) -> list[tuple[Array, list[Array]]]:
    """The blocks and their corners, if an array is a sum of blocks that are padded with zeros."""
    blocks, pending = list[tuple[Array, list[Array]]](), [total]
    while pending:
        match rewriter.producer(term := pending.pop(), Operation):
            case Op(Accumulate(), terms) if not rewriter.is_shared(term):
                pending += terms
            case Op(Pad(widths=widths), [block, filler]) if _is_zero(rewriter, filler):
                if any(gap for _, _, gap in widths):
                    return []
                blocks.append((block, [Literal(low, dtypes.int32) for low, _, _ in widths]))
            case _:
                return []
    return blocks


def _onto_addend(tuning: Tuning, rewriter: Rewriter, _: Accumulate, *terms: Array) -> Array | None:
    """A read's gradient is added to the other terms in place, which may leave a -0 as it is."""
    for sparse, other in (terms, terms[::-1]):
        if rewriter.is_shared(sparse) or other.shape != sparse.shape:
            continue
        match rewriter.producer(sparse, Operation):
            case Op(Scatter(combiner="add") as scatter, [base, *rest]) if _is_zero(rewriter, base):
                return scatter(other, *rest)
            case Op(DynamicUpdateSlice(), [base, block, *starts]) if _is_zero(rewriter, base):
                return _add_block(other, block, starts)
        # A pad fuses with its sum, so adding it in place pays only if the addend is in memory.
        update = rewriter.producer(other, Operation)
        if update and isinstance(update.primitive, DynamicUpdateSlice | Scatter):
            blocks = _padded_blocks(rewriter, sparse)
            size = sum(block.size for block, _ in blocks)
            if 0 < size * tuning.sparse_update_ratio <= other.size < 2**31:
                return reduce(lambda total, pair: _add_block(total, *pair), blocks, other)
    return None


def onto_addend(tuning: Tuning) -> tuple[type, Rule]:
    """A rule that depends on use counts."""
    return Accumulate, partial(_onto_addend, tuning)
