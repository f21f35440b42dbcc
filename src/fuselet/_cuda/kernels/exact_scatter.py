"""Scatter-adds of narrow float32 rows that repeat exactly without sorting: integer atomics.

One launch clears fixed-point totals, one adds each update to them, and one rounds them into the
array. That costs about 100 bytes of scratch for each element, so it suits many updates to few.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._compiler.backend import ExternKernel
from fuselet._compiler.plan import Argument, Buffer, Launch, Pointer, Scalar, Step, Strided, Target
from fuselet._compiler.tuning import Tuning
from fuselet._core import dtypes
from fuselet._core.integers import ceiling
from fuselet._core.types import Type
from fuselet._cuda.kernels.scatter import key_arguments, key_source
from fuselet._cuda.launch import named_kernel
from fuselet._primitives.indexing import Scatter

_HEADERS = ("prelude/generated.cuh", "exact_scatter.cuh")
_EXPONENTS = 254  # As in `exact_scatter.cuh`.
_SPARE_BITS = 40  # Of a total, beside a sign and a fraction: for the span, and for carries.
_THREADS = 256


_CLEAR = """
extern "C" __global__ void KERNEL(u64* totals, u32 pairs) {
  wait_for_predecessor();
  const u32 pair = blockIdx.x * blockDim.x + threadIdx.x;
  if (pair < pairs) store(totals + 2 * u64(pair), Vector<u64, 2>{});
}
"""

_ADD = """
extern "C" __global__ void KERNEL(
    f32* out, u64* totals, u32 size, const f32* updates, u32 count, {parameters}) {{
  wait_for_predecessor();
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x, pick = thread / {columns};
  if (thread >= count) return;
  const f32 update = updates[thread];
{find_key}
  if (key == ordered_scatter::nowhere<u32>) return;
  exact_scatter::add<{span}>(out, totals, size, key * {columns} + thread % {columns}, update);
}}
"""

_FINISH = """
extern "C" __global__ void KERNEL(f32* out, const u64* totals, u32 size) {{
  wait_for_predecessor();
  const u32 at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < size) out[at] = exact_scatter::finished<{span}>(out[at], totals + at, size);
}}
"""


def beats_sorting(tuning: Tuning, scatter: Scatter, x: Type, updates: Type, *indices: Type) -> bool:
    """Whether a scatter that must repeat exactly can be done this way, and sooner."""
    picks = indices[0].size
    return (
        scatter.combiner == "add"
        and x.dtype == dtypes.float32
        and picks >= tuning.exact_scatter_min_updates
        and updates.size <= min(tuning.exact_scatter_max_columns * picks, 2**31 - 1)
        and tuning.exact_scatter_min_elements
        <= x.size
        <= min(max(picks, tuning.exact_scatter_free_elements), tuning.exact_scatter_max_elements)
    )


def _launch(stem: str, source: str, threads: int, *arguments: Argument) -> Launch:
    kernel, grid = named_kernel(stem, source, _HEADERS), (ceiling(threads, _THREADS), 1, 1)
    return Launch(kernel, grid, _THREADS, arguments, dependent_launch=True)


def _steps(
    scatter: Scatter, operands: Sequence[Strided], results: Sequence[Strided], target: Target
) -> list[Step]:
    (_, updates, *indices), (out,) = operands, results
    size, count = math.prod(out.shape), math.prod(updates.shape)
    columns = math.prod(out.shape[scatter.batch_axes + len(indices) :])
    most_added = math.prod(indices[0].shape[scatter.batch_axes :])  # To any one element.
    span = _SPARE_BITS - (most_added - 1).bit_length()
    pairs = ceiling(ceiling(_EXPONENTS, span) * size, 2)
    totals = Pointer(Buffer(Type((pairs, 2), dtypes.uint64)))
    sums = (out.pointer, totals, Scalar("I", size))
    given = (updates.pointer, Scalar("I", count), *key_arguments(scatter, out.shape, indices))
    add = _ADD.format(span=span, columns=columns, **key_source(dtypes.uint32, indices))
    return [
        _launch("scatter_clear", _CLEAR, pairs, totals, Scalar("I", pairs)),
        _launch("scatter_exact", add, count, *sums, *given),
        _launch("scatter_finish", _FINISH.format(span=span), size, *sums),
    ]


EXACT_SCATTER = ExternKernel(_steps, updates={0: 0})
