"""Reductions over segments: the rows that share an id."""

from __future__ import annotations

import operator
from typing import Any

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes, errors
from fuselet._core.array import Array, as_array
from fuselet._core.choices import OutOfRange
from fuselet._core.integers import ceiling
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike
from fuselet._primitives.arithmetic import clamp, div
from fuselet._primitives.elementwise import convert
from fuselet._primitives.indexing import Combiner, Scatter
from fuselet._primitives.movement import Reduction, Sum, broadcast_to, full, iota
from fuselet._primitives.promotion import widen
from fuselet._primitives.reduction import Maximum, Minimum, Product

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]

_REDUCTIONS: dict[str, type[Reduction]] = {
    "add": Sum,
    "mul": Product,
    "max": Maximum,
    "min": Minimum,
}


@eager_jit
def _combined(
    data: ArrayLike,
    ids: ArrayLike,
    combiner: Combiner,
    count: int,
    is_sorted: bool,
    unique: bool,
    bucket_size: int | None,
    clip: bool,
) -> Array:
    data, ids = as_array(data), as_array(ids)
    if ids.dtype not in dtypes.INTEGERS:
        raise TypeError(located(f"segment ids must be integers, not {ids.dtype}."))
    ids = convert(ids, dtypes.int64 if ids.dtype.itemsize == 8 else dtypes.int32)
    if clip:
        ids, unique = clamp(0, ids, count - 1), False
    if data.dtype == dtypes.bool_:
        combiner = "max" if combiner in ("add", "max") else "min"
    reduction, shape = _REDUCTIONS[combiner]((0,)), (count, *data.shape[1:])
    identity, scatter = reduction.identity(data.dtype), Scatter(0, combiner, unique, is_sorted)
    rows = broadcast_to(data, (*ids.shape, *shape[1:]))
    if bucket_size is None:
        return scatter(full(Type(shape, data.dtype), identity), rows, ids)
    buckets, rows = div(iota(ids.dtype, ids.shape), bucket_size), widen(rows)
    start = full(Type((ceiling(len(ids), bucket_size), *shape), rows.dtype), identity)
    return convert(reduction(scatter(start, rows, buckets, ids)), data.dtype)


def _segments(
    combiner: Combiner,
    data: ArrayLike,
    ids: ArrayLike,
    count: int | None,
    is_sorted: bool,
    unique: bool,
    bucket_size: int | None,
    mode: OutOfRange | None,
) -> Array:
    one_of("a segment reduction", "mode", mode, [None, "fill", "drop", "clip", "promise_in_bounds"])
    if count is None:
        use = "leaves out `num_segments`, and so needs the largest id in"
        values = as_array(ids)._values(errors.ConcretizationTypeError, use)
        count = int(values.max()) + 1 if values.size else 0
    if operator.index(count) < 0 or (bucket_size is not None and bucket_size < 1):
        needs = "num_segments must not be negative, and bucket_size must be positive"
        raise ValueError(located(f"{needs}; they are {count} and {bucket_size}."))
    return _combined(
        data, ids, combiner, operator.index(count), is_sorted, unique, bucket_size, mode == "clip"
    )


@takes_out_sharding
def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: OutOfRange | None = None,
    out_sharding: Any = None,
) -> Array:
    """The sum of the rows of each segment. Rows whose ids are out of range are dropped.

    Under a transformation, `num_segments` must be given. With `bucket_size`, that many rows at a
    time are summed apart first, which is more accurate. `indices_are_sorted` can save a sort, and
    changes no result.
    """
    options = indices_are_sorted, unique_indices, bucket_size, mode
    return _segments("add", data, segment_ids, num_segments, *options)


@takes_out_sharding
def segment_prod(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: OutOfRange | None = None,
    out_sharding: Any = None,
) -> Array:
    """As `segment_sum`, but the product. An empty segment gives 1."""
    options = indices_are_sorted, unique_indices, bucket_size, mode
    return _segments("mul", data, segment_ids, num_segments, *options)


@takes_out_sharding
def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: OutOfRange | None = None,
    out_sharding: Any = None,
) -> Array:
    """As `segment_sum`, but the maximum. An empty segment gives the dtype's least value."""
    options = indices_are_sorted, unique_indices, bucket_size, mode
    return _segments("max", data, segment_ids, num_segments, *options)


@takes_out_sharding
def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: OutOfRange | None = None,
    out_sharding: Any = None,
) -> Array:
    """As `segment_sum`, but the minimum. An empty segment gives the dtype's greatest value."""
    options = indices_are_sorted, unique_indices, bucket_size, mode
    return _segments("min", data, segment_ids, num_segments, *options)


def __dir__() -> list[str]:
    return __all__
