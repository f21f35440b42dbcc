"""Deterministic scatter-adds of narrow float32 rows without a sort, by fixed-point atomics.

One launch clears the fixed-point sums, one adds each update to them, and one rounds them into the
array. That takes about 100 bytes of scratch per element, so it suits many updates to a small array.
"""

from __future__ import annotations

import math

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Step, Target
from fuselet._compiler.tuning import Tuning
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._core.types import Type
from fuselet._cuda.kernels.scatter import row_keys
from fuselet._cuda.launch import Arguments, launch, scratch
from fuselet._primitives.indexing import Scatter

_EXPONENTS = 254  # As in `exact_scatter.cuh`.
_SPARE_BITS = 40  # A sum has these beside sign and fraction, for the span and for carries.
_THREADS = 256


def beats_sorting(tuning: Tuning, scatter: Scatter, x: Type, updates: Type, *indices: Type) -> bool:
    """Whether a deterministic scatter can use these kernels, and is faster than with a sort."""
    rows = indices[0].size
    return (
        scatter.combiner == "add"
        and x.dtype == dtypes.float32
        and rows >= tuning.exact_scatter_min_updates
        and updates.size <= min(tuning.exact_scatter_max_columns * rows, 2**31 - 1)
        and tuning.exact_scatter_min_elements
        <= x.size
        <= min(max(rows, tuning.exact_scatter_free_elements), tuning.exact_scatter_max_elements)
    )


def _launch(kind: str, call: str, threads: int, arguments: Arguments) -> Step:
    blocks, call = ceiling(threads, _THREADS), f"exact_scatter::{call}(...)"
    return launch(kind, "exact_scatter.cuh", call, arguments, blocks, _THREADS)


def _steps(scatter: Scatter, operands: Views, results: Views, target: Target) -> list[Step]:
    (_, updates, *indices), (out,) = operands, results
    size, count = math.prod(out.shape), math.prod(updates.shape)
    columns = math.prod(out.shape[scatter.batch_axes + len(indices) :])
    most_added = math.prod(indices[0].shape[scatter.batch_axes :])  # To any one element.
    span = _SPARE_BITS - (most_added - 1).bit_length()
    pairs = ceiling(ceiling(_EXPONENTS, span) * size, 2)
    sums = {"u64* sums": scratch((pairs, 2), dtypes.uint64).pointer}
    array: Arguments = {"f32* out": out.pointer, **sums, "u32 size": size}
    kind, keys = row_keys(scatter.batch_axes, dtypes.uint32, out.shape, indices)
    given: Arguments = {"f32* updates": updates.pointer, "u32 count": count, f"{kind} keys": keys}
    return [
        _launch("scatter_clear", "clear", pairs, {**sums, "u32 pairs": pairs}),
        _launch("scatter_exact", f"add<{span}, {columns}>", count, {**array, **given}),
        _launch("scatter_finish", f"finish<{span}>", size, array),
    ]


EXACT_SCATTER = ExternKernel(_steps, updates={0: 0})
