"""The grouped GEMM: consecutive groups of rows, each multiplied by its own matrix."""

from __future__ import annotations

from typing import Any

from fuselet._api.eager_jit import eager_jit
from fuselet._composite.ragged import RaggedMatmul, spans_of
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.options import unsupported
from fuselet._core.source import located
from fuselet._core.types import Type
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import add
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.indexing import Gather
from fuselet._primitives.movement import iota, reshape, zeros
from fuselet._primitives.precision import PrecisionLike, is_exact
from fuselet.lax._products import factors


@eager_jit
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
    unsupported("ragged_dot", out_sharding=out_sharding)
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
