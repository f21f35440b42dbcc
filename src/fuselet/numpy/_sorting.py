"""Sorting and searching. Every sort is stable, the two zeros are equal, and NaNs come last."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fuselet._api.eager_jit import eager_jit
from fuselet._control.barrier import Barrier
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis
from fuselet._core.choices import Search, Side
from fuselet._core.options import one_of
from fuselet._core.promotion import default_int
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import arithmetic, movement
from fuselet._primitives import sort as sorting
from fuselet._primitives.elementwise import convert, less, less_equal, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import reshape
from fuselet._primitives.promotion import promote_complex
from fuselet.numpy._arguments import dtype_or, with_axis
from fuselet.numpy._getitem import get_item
from fuselet.numpy._joining import unstack
from fuselet.numpy._logic import exactly_promoted
from fuselet.numpy._selecting import take

_MANY_QUERIES = 1 << 18  # These are worth a launch that packs the first levels of their search,
_PACKED_LEVELS = 15  # as far as they fit in L1.


def _refuse_numpy_options(function: str, kind: Any, order: Any) -> None:
    if kind is not None or order is not None:
        raise TypeError(
            located(f"{function} takes neither `kind` nor `order`: it is always stable.")
        )


@eager_jit
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """The elements in order along an axis, or with None those of the flattened array."""
    _refuse_numpy_options("sort", kind, order)
    x, axis = with_axis(a, axis)
    return movement.reverse(sorting.sort([x], axis)[0], [axis] * descending)


@eager_jit
def sort_complex(a: ArrayLike) -> Array:
    """The last axis sorted by real and then imaginary parts, as complex numbers."""
    return promote_complex(sort(a))[0]


@eager_jit
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """The positions that sort an axis. Equal elements keep their order, even when descending."""
    _refuse_numpy_options("argsort", kind, order)
    x, axis = with_axis(a, axis)
    dtype = dtype_or(dtype, default_int())
    if dtype not in dtypes.INTEGERS or x.shape[axis] - 1 > dtypes.extremes(dtype)[1]:
        raise ValueError(
            located(f"{dtype} cannot hold the positions along axis {axis} of {x.type}.")
        )
    return convert(sorting.argsort([x], axis, descending), dtype)


@eager_jit
def lexsort(keys: Array | Sequence[ArrayLike], axis: int = -1) -> Array:
    """The positions that sort by the last key, then by the one before it, and so on."""
    arrays = unstack(keys) if isinstance(keys, Array | np.ndarray) else list(map(as_array, keys))
    if len({key.shape for key in arrays}) != 1:
        raise ValueError(located("lexsort needs at least one key, and all of one shape."))
    return convert(sorting.argsort(arrays[::-1], as_axis(axis, arrays[0].ndim)), default_int())


@eager_jit
def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """The least elements up to number `kth` in rising order, and then the others, falling."""
    x, axis = with_axis(a, axis)
    least, others = _cut_after(sort(x, axis), kth, axis)
    return movement.concatenate([least, movement.reverse(others, [axis])], axis)


@eager_jit
def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """The positions of the least elements up to number `kth`, and then the others as they come."""
    x, axis = with_axis(a, axis)
    least, others = _cut_after(argsort(x, axis, dtype=dtypes.int32), kth, axis)
    return movement.concatenate([least, sort(others, axis)], axis)


def _cut_after(x: Array, kth: int, axis: int) -> Sequence[Array]:
    size = x.shape[axis]
    if not -size <= kth < size:
        raise ValueError(located(f"kth={kth} is out of bounds for an axis of size {size}."))
    return movement.split(x, [kth % size + 1, size - kth % size - 1], axis)


@eager_jit
def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: Side = "left",
    sorter: ArrayLike | None = None,
    *,
    method: Search = "scan",
) -> Array:
    """Where to insert values to keep a vector sorted. All methods but "compare_all" bisect."""
    one_of("searchsorted", "side", side, Side)
    one_of("searchsorted", "method", method, Search)
    table, queries = exactly_promoted(a, v)
    if table.dtype not in dtypes.COMPLEX:
        table, queries = sorting.sort_key(table), sorting.sort_key(queries)
    if table.ndim != 1:
        raise ValueError(
            located(f"searchsorted needs a sorted vector, not the shape {table.shape}.")
        )
    if sorter is not None:
        table = take(table, sorter, mode="clip")
    precedes = less if side == "left" else less_equal
    if method == "compare_all":
        earlier = precedes(table, reshape(queries, (*queries.shape, 1)))
        return movement.reduce_sum(convert(earlier, dtypes.int32), [queries.ndim])
    bits = table.size.bit_length()
    packed = min(bits, _PACKED_LEVELS) if queries.size >= _MANY_QUERIES else 0
    count = movement.zeros(Type(queries.shape, dtypes.int32))
    if packed:
        heap = _as_heap(table, bits, packed)
        for _ in range(packed):
            is_past = convert(precedes(Gather(0)(heap, count), queries), dtypes.int32)
            count = arithmetic.add(arithmetic.mul(count, 2), arithmetic.add(is_past, 1))
        count = arithmetic.mul(arithmetic.sub(count, (1 << packed) - 1), 1 << bits - packed)
        count = arithmetic.minimum(count, table.size)
    for bit in reversed(range(bits - packed)):
        more = arithmetic.minimum(arithmetic.add(count, 1 << bit), table.size)
        count = select(precedes(Gather(0)(table, arithmetic.sub(more, 1)), queries), more, count)
    return count


def _as_heap(table: Array, bits: int, levels: int) -> Array:
    """What the first steps of a bisection compare with. Entry n leads to 2n + 1 or 2n + 2.

    A warp's load takes a turn for each cache line that it touches, and here a level shares lines.
    """
    steps = (1 << bits - level for level in range(levels))
    places = np.concatenate([np.arange(step // 2, 1 << bits, step) for step in steps])
    picked = Gather(0)(table, as_array((np.minimum(places, table.size) - 1).astype(np.int32)))
    return Barrier().bind(picked)[0]


@eager_jit
def digitize(
    x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: Search | None = None
) -> Array:
    """The bin of each value, given edges that rise or fall."""
    edges = as_array(bins)
    search = partial(searchsorted, side="left" if right else "right", method=method or "scan")
    rising = search(edges, x)
    if edges.size < 2:
        return rising
    falling = arithmetic.sub(edges.size, search(movement.reverse(edges, [0]), x))
    return select(less(get_item(edges, -1), get_item(edges, 0)), falling, rising)
