"""Scatters whose rounding repeats exactly: sort the updates by row, and combine each row's run.

Each combining launch leaves a fraction of the updates to the next, so long runs are a tree.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._compiler.backend import ExternKernel
from fuselet._compiler.plan import Argument, Buffer, Launch, Pointer, Scalar, Step, Strided, Target
from fuselet._core import dtypes
from fuselet._core.config import context
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.types import Shape, Type
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity
from fuselet._cuda.kernels import sort
from fuselet._cuda.launch import named_kernel, vector_width
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.movement import Sum
from fuselet._primitives.reduction import Product

_HEADERS = (*sort.HEADERS, "scatter.cuh")
_REDUCTIONS = {"add": Sum, "mul": Product}
_CHUNK = 32  # As in `scatter.cuh`.
_THREADS = 256

_KEYS = """
extern "C" __global__ void KERNEL({key}* keys, u32 count, {parameters}) {{
  wait_for_predecessor();
  const u32 pick = blockIdx.x * blockDim.x + threadIdx.x;
  if (pick >= count) return;
{find_key}
  keys[pick] = key;
}}
"""

_COMBINE = """
extern "C" __global__ void __launch_bounds__({threads}) KERNEL(
    {element}* out, const {item}* items, const {element}* updates,
    {item}* later_items, {element}* later_updates, u32 count, u64 columns) {{
  wait_for_predecessor();
  ordered_scatter::combine_runs<{functor}, {width}>(
      out, items, updates, later_items, later_updates, count, columns, {identity});
}}
"""


def needs_order(scatter: Scatter, x: Type) -> bool:
    """Whether atomics would round differently from run to run, and the user has forbidden that."""
    rounds = scatter.combiner in _REDUCTIONS and x.dtype in (dtypes.float32, dtypes.float64)
    return context().deterministic and rounds and not scatter.unique


def key_source(key: DType, indices: Sequence[Strided]) -> dict[str, str]:
    """A kernel's `parameters`, and the lines that `find_key` for its `pick` from them.

    A key numbers the row that is picked, through the batch axes and the indexed ones.
    """
    parameters, lines = ["u32 per_batch"], [f"  {c_type(key)} key = pick / per_batch;"]
    for n, index in enumerate(indices):
        parameters.append(f"const {c_type(index.dtype)}* index{n}, u64 size{n}")
        lines.append(f"  key = ordered_scatter::extended(key, index{n}[pick], size{n});")
    return {"parameters": ", ".join(parameters), "find_key": "\n".join(lines)}


def key_arguments(scatter: Scatter, shape: Shape, indices: Sequence[Strided]) -> list[Argument]:
    """The values of those parameters, for an array of this shape."""
    arguments: list[Argument] = [Scalar("I", math.prod(indices[0].shape[scatter.batch_axes :]))]
    for axis, index in enumerate(indices, scatter.batch_axes):
        arguments += index.pointer, Scalar("Q", shape[axis])
    return arguments


def _find_keys(scatter: Scatter, keys: Strided, shape: Shape, indices: Sequence[Strided]) -> Launch:
    (count,) = keys.shape
    source = _KEYS.format(key=c_type(keys.dtype), **key_source(keys.dtype, indices))
    arguments = (keys.pointer, Scalar("I", count), *key_arguments(scatter, shape, indices))
    kernel = named_kernel("scatter_keys", source, _HEADERS)
    return Launch(
        kernel, (ceiling(count, _THREADS), 1, 1), _THREADS, arguments, dependent_launch=True
    )


def _combine(
    scatter: Scatter, out: Strided, keys: Strided, items: Pointer, updates: Pointer, columns: int
) -> list[Step]:
    reduction = _REDUCTIONS[scatter.combiner]
    width = vector_width(out.dtype, columns, (out.pointer, updates))
    source = _COMBINE.format(
        threads=_THREADS,
        element=c_type(out.dtype),
        item=sort.item_type(keys.dtype),
        functor=FUNCTORS[reduction],
        width=width,
        identity=identity(reduction, out.dtype),
    )
    kernel = named_kernel("scatter_ordered", source, _HEADERS)
    steps: list[Step] = []
    (count,), given = keys.shape, (items, updates)
    while True:
        chunks = ceiling(count, _CHUNK)
        later_updates = Pointer(Buffer(Type((chunks, columns), out.dtype)))
        later = (sort.item_space(keys.dtype, chunks), later_updates)
        arguments = (out.pointer, *given, *later, Scalar("I", count), Scalar("Q", columns))
        grid = (ceiling(count * (columns // width), _THREADS), 1, 1)
        steps.append(Launch(kernel, grid, _THREADS, arguments, dependent_launch=True))
        if chunks == 1:
            return steps
        count, given = chunks, later


def _steps(
    scatter: Scatter, operands: Sequence[Strided], results: Sequence[Strided], target: Target
) -> list[Step]:
    (_, updates, *indices), (out,) = operands, results
    count, leading = math.prod(indices[0].shape), scatter.batch_axes + len(indices)
    if not count:
        return []
    if count >= 2**31:
        raise ValueError(f"a deterministic scatter takes fewer than 2^31 positions, not {count}.")
    rows, columns = math.prod(out.shape[:leading]), math.prod(out.shape[leading:])
    key = dtypes.uint32 if rows < 2**32 else dtypes.uint64
    keys = Strided(Pointer(Buffer(Type((count,), key))), key, (count,), (1,))
    items = sort.item_space(key, count)
    return [
        _find_keys(scatter, keys, out.shape, indices),
        *sort.sort_rows(keys, items, target, with_keys=True),
        *_combine(scatter, out, keys, items, updates.pointer, columns),
    ]


ORDERED_SCATTER = ExternKernel(_steps, updates={0: 0})
