"""Deterministic scatters: sort the updates by the row that they go to, and reduce each row's run.

Each reducing launch leaves one update in 32 to the next, so a long run is reduced as a tree.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Argument, Pointer, Step, Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.config import context
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.types import Shape, Type
from fuselet._cuda.codegen.scalar_ops import FUNCTORS, c_type, identity
from fuselet._cuda.kernels import sort
from fuselet._cuda.launch import Arguments, integers, launch, scratch, vector_width
from fuselet._primitives.indexing import Scatter
from fuselet._primitives.movement import Sum
from fuselet._primitives.reduction import Product

_REDUCTIONS = {"add": Sum, "mul": Product}
_CHUNK = 32  # As in `scatter.cuh`.
_THREADS = 256


def needs_order(scatter: Scatter, x: Type) -> bool:
    """Whether atomics would round differently from run to run, and the user has forbidden that."""
    rounds = scatter.combiner in _REDUCTIONS and x.dtype in (dtypes.float32, dtypes.float64)
    return context().deterministic and rounds and not scatter.unique


def row_keys(batch_axes: int, key: DType, shape: Shape, indices: Views) -> tuple[str, Struct]:
    """The type and value of a `scatter::Keys`, which finds the row that each update goes to."""
    members: list[Argument] = [*integers(math.prod(indices[0].shape[batch_axes:]))]
    for axis, index in enumerate(indices, batch_axes):
        members += index.pointer, *integers(shape[axis], of="u64")
    return f"scatter::Keys<{c_type(key)}, {', '.join(c_type(x.dtype) for x in indices)}>", Struct(
        tuple(members)
    )


def _item_space(key: DType, count: int) -> tuple[Strided, Strided]:
    """The two arrays of a `scatter::Items`."""
    return scratch((count,), key), scratch((count,), dtypes.int32)


def _reduce_runs(
    scatter: Scatter,
    out: Strided,
    key: DType,
    count: int,
    items: Views,
    updates: Pointer,
    columns: int,
) -> Iterator[Step]:
    reduction, element = _REDUCTIONS[scatter.combiner], c_type(out.dtype)
    item = f"scatter::Items<{c_type(key)}>"
    width = vector_width(out.dtype, columns, (out.pointer, updates))
    start = identity(reduction, out.dtype)
    call = f"scatter::reduce_runs<{FUNCTORS[reduction]}, {width}>(..., {start})"
    while True:
        chunks = ceiling(count, _CHUNK)
        next_items = _item_space(key, chunks)
        next_updates = scratch((chunks, columns), out.dtype).pointer
        arguments: Arguments = {
            f"{element}* out": out.pointer,
            f"{item} items": Struct(tuple(x.pointer for x in items)),
            f"{element}* updates": updates,
            f"{item} next_items": Struct(tuple(x.pointer for x in next_items)),
            f"{element}* next_updates": next_updates,
            "u32 count": count,
            "u64 columns": columns,
        }
        blocks = ceiling(count * (columns // width), _THREADS)
        yield launch("scatter_ordered", "scatter.cuh", call, arguments, blocks, _THREADS)
        if chunks == 1:
            return
        count, items, updates = chunks, next_items, next_updates


def _steps(scatter: Scatter, operands: Views, results: Views, target: Target) -> list[Step]:
    (_, updates, *indices), (out,) = operands, results
    count, leading = math.prod(indices[0].shape), scatter.batch_axes + len(indices)
    if not count:
        return []
    if count >= 2**31:
        raise ValueError(f"a deterministic scatter takes fewer than 2^31 positions, not {count}.")
    rows, columns = math.prod(out.shape[:leading]), math.prod(out.shape[leading:])
    key = dtypes.uint32 if rows < 2**32 else dtypes.uint64
    keys, items = scratch((count,), key), _item_space(key, count)
    kind, finder = row_keys(scatter.batch_axes, key, out.shape, indices)
    arguments: Arguments = {
        f"{kind} finder": finder,
        f"{c_type(key)}* keys": keys.pointer,
        "u32 count": count,
    }
    call, blocks = "scatter::store_keys(...)", ceiling(count, _THREADS)
    return [
        launch("scatter_keys", "scatter.cuh", call, arguments, blocks, _THREADS),
        # In these bits, the key of a dropped update is still greater than that of any row.
        *sort.sort_rows(sort.Arrays(keys, None, *items), target, bits=rows.bit_length()),
        *_reduce_runs(scatter, out, key, count, items, updates.pointer, columns),
    ]


ORDERED_SCATTER = ExternKernel(_steps, updates={0: 0})
