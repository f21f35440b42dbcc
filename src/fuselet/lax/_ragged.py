"""The grouped GEMM: consecutive groups of rows, each multiplied by its own matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fuselet._api.constraints import takes_out_sharding
from fuselet._api.eager_jit import eager_jit
from fuselet._api.vmap import vmap
from fuselet._composite.ragged import RaggedMatmul, RaggedOuter, spans_of
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.options import unsupported
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import add
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import broadcast_to, iota, reshape, without, zeros
from fuselet._primitives.precision import PrecisionLike, is_exact
from fuselet.lax._products import DotDimensionNumbers, dot_general, factors, paired_axes


@eager_jit
@takes_out_sharding
def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """`[M, K]` times `[G, K, N]`: the first `group_sizes[0]` rows by `rhs[0]`, and so on.

    With `group_offset`, `rhs[0]` is the matrix of that group. Rows without a matrix give zeros.
    """
    (a, b, dtype), sizes = factors(lhs, rhs, preferred_element_type), as_array(group_sizes)
    fits = (a.ndim, b.ndim, sizes.ndim) == (2, 3, 1) and a.shape[1] == b.shape[1]
    fits = fits and (group_offset is not None or len(sizes) == len(b))
    if not fits or sizes.dtype not in dtypes.INTEGERS:
        shown = f"{a.type}, {b.type} and {sizes.type}"
        raise TypeError(located(f"ragged_dot needs [M, K], [G, K, N] and G integers, not {shown}."))
    if not len(a) or not len(sizes):
        return zeros(Type((len(a), b.shape[2]), dtype))
    spans = spans_of(sizes, len(a))
    if group_offset is not None:
        offset = convert(reshape(as_array(group_offset), ()), dtypes.int32)
        groups = add(iota(dtypes.int32, (len(b),)), offset)
        # Matrices past the last group get empty spans at the end, so that the spans still ascend.
        exists = reshape(less(groups, len(sizes)), (len(b), 1))
        spans = select(exists, Gather(0)(spans, groups), len(a))
    return RaggedMatmul(dtype, is_exact(precision))(a, b, spans)


@dataclass(frozen=True)
class RaggedDotDimensionNumbers:
    """Those of `dot_general`, the ragged axis of `lhs`, and the axis of `rhs` for the groups."""

    dot_dimension_numbers: DotDimensionNumbers
    lhs_ragged_dimensions: Sequence[int]
    rhs_group_dimensions: Sequence[int]

    def __hash__(self) -> int:
        return hash(repr(self))  # Its sequences may be lists.


def _merged(x: Array, *runs: Sequence[int]) -> Array:
    """An array with one axis for each run of its axes."""
    sizes = [math.prod(x.shape[axis] for axis in run) for run in runs]
    return x.transpose([axis for run in runs for axis in run]).reshape(sizes)


@eager_jit
@takes_out_sharding
def ragged_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    group_offset: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """`dot_general` in which one axis of `lhs` is cut into groups.

    If that axis is kept, each group has its own slice of `rhs`, as in `ragged_dot`. If it is
    summed, each has its own sum, along a new first axis. For a batch axis, groups do not matter.
    """
    (a, b, dtype), sizes = factors(lhs, rhs, preferred_element_type), as_array(group_sizes)
    numbers = ragged_dot_dimension_numbers
    summed, batch = paired_axes(numbers.dot_dimension_numbers, a.type, b.type)
    ragged, groups = (*numbers.lhs_ragged_dimensions,), (*numbers.rhs_group_dimensions,)
    rows = without(range(a.ndim), (*summed[0], *batch[0]))
    columns = without(range(b.ndim), (*summed[1], *batch[1], *groups))
    if len(ragged) != 1 or len(groups) != (ragged[0] in rows) or not sizes.ndim:
        needs = "one ragged axis, and a group axis just if the result keeps that"
        raise TypeError(located(f"ragged_dot_general needs {needs}, not {numbers}."))
    if ragged[0] in batch[0]:
        return dot_general(a, b, (summed, batch), precision, dtype)
    kin = rows if groups else summed[0]
    at, count = kin.index(ragged[0]), sizes.shape[-1]
    outer, inner = [*batch[0], *kin[:at]], math.prod(a.shape[axis] for axis in kin[at + 1 :])
    sizes = broadcast_to(sizes * inner, (*(a.shape[axis] for axis in outer), count))
    sizes = _merged(sizes, range(len(batch[0])), range(len(batch[0]), len(outer)), [len(outer)])
    shape = [*(a.shape[axis] for axis in (*batch[0], *rows)), *(b.shape[axis] for axis in columns)]
    if groups:
        a, b = (
            _merged(a, batch[0], rows[:at], rows[at:], summed[0]),
            _merged(b, batch[1], groups, summed[1], columns),
        )
        options = precision, dtype, group_offset
        product = vmap(vmap(lambda x, w, n: ragged_dot(x, w, n, *options), (0, None, 0)))
        return product(a, b, sizes).reshape(shape)

    def outer_product(a: Array, b: Array, sizes: Array) -> Array:
        return RaggedOuter(dtype, is_exact(precision))(a, b, spans_of(sizes, len(a)))

    unsupported("ragged_dot_general over a summed axis", group_offset=group_offset)
    a = _merged(a, batch[0], summed[0][:at], summed[0][at:], rows)
    b = _merged(b, batch[1], summed[1][:at], summed[1][at:], columns)
    return (
        vmap(vmap(outer_product))(a, b, sizes).sum(1, dtype).swapaxes(0, 1).reshape(count, *shape)
    )
