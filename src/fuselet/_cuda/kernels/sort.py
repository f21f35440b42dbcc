"""Launches of the merge sort: one that sorts pieces on chip, then one for each doubling of them.

Sizes are arguments, so a key type has the same few kernels whatever the shape.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._compiler.backend import ExternKernel
from fuselet._compiler.plan import Buffer, Launch, Pointer, Scalar, Step, Strided, Target
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, rounded_up
from fuselet._core.types import Type
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.launch import named_kernel
from fuselet._primitives.sort import ArgSort

HEADERS = ("prelude/generated.cuh", "sort.cuh")
_ITEMS = 8  # Per thread, as in `sort.cuh`.
_THREADS = 256  # In a block that sorts or merges one piece of a long row.
_SHORT_ROW_THREADS = 128

_SORT = """
extern "C" __global__ void __launch_bounds__({threads}) KERNEL(
    const {key}* keys, {out}* out, u32 rows, u32 length, u32 pieces, u32 team) {{
  wait_for_predecessor();
  sorting::sort_pieces(keys, out, rows, length, pieces, team);
}}
"""

_MERGE = """
extern "C" __global__ void __launch_bounds__({threads}) KERNEL(
    const {item}* in, {out}* out, u32 length, u32 pieces, u32 run) {{
  wait_for_predecessor();
  sorting::merge_runs<{threads}>(in, out, length, pieces, run);
}}
"""


def item_type(key: DType) -> str:
    """The C++ type of a key together with its position."""
    return f"sorting::Item<{c_type(key)}>"


def item_space(key: DType, count: int) -> Pointer:
    return Pointer(Buffer(Type((count, 2), key)))


def _most_threads(key: DType) -> int:
    """The largest block whose items fit in its registers, and in every GPU's shared memory."""
    return 1024 if key.itemsize == 4 else 512


def _team(key: DType, rows: int, length: int, target: Target) -> int:
    """How many threads sort one piece: enough for a whole row, if that is quickest."""
    threads = ceiling(length, _ITEMS)
    # A few large blocks would leave most multiprocessors idle for longer than merges take.
    most = _most_threads(key) if 2 * rows >= target.sm_count else 2 * _THREADS
    return threads if threads <= most else _THREADS


def sort_rows(keys: Strided, out: Pointer, target: Target, *, with_keys: bool) -> list[Step]:
    """Write the stable order of each dense row: as int32 positions, or as items `with_keys`."""
    key, rows, length = keys.dtype, math.prod(keys.shape[:-1]), keys.shape[-1]
    team = _team(key, rows, length, target)
    pieces = ceiling(length, team * _ITEMS)
    runs = [team * _ITEMS << doubling for doubling in range((pieces - 1).bit_length())]
    item, spaces = item_type(key), [item_space(key, rows * length) for _ in range(2)]
    places = [*(spaces[n % 2] for n in range(len(runs))), out]
    outs = [*(item for _ in runs), item if with_keys else "i32"]

    threads = max(_SHORT_ROW_THREADS, rounded_up(team, 32))
    source = _SORT.format(threads=_most_threads(key), key=c_type(key), out=outs[0])
    kernel = named_kernel("sort_pieces", source, HEADERS)
    sizes = [Scalar("I", size) for size in (rows, length, pieces, team)]
    grid = (ceiling(rows * pieces, threads // team), 1, 1)
    shared = threads * (_ITEMS + 1) * 2 * key.itemsize
    arguments: tuple[Pointer | Scalar, ...] = (keys.pointer, places[0], *sizes)
    steps: list[Step] = [Launch(kernel, grid, threads, arguments, shared, dependent_launch=True)]
    for n, run in enumerate(runs):
        source = _MERGE.format(threads=_THREADS, item=item, out=outs[n + 1])
        kernel = named_kernel("sort_merge", source, HEADERS)
        arguments = (*places[n : n + 2], *(Scalar("I", size) for size in (length, pieces, run)))
        steps.append(
            Launch(kernel, (rows * pieces, 1, 1), _THREADS, arguments, dependent_launch=True)
        )
    return steps


def _steps(
    primitive: ArgSort, operands: Sequence[Strided], results: Sequence[Strided], target: Target
) -> list[Step]:
    return sort_rows(operands[0], results[0].pointer, target, with_keys=False)


ARG_SORT = ExternKernel(_steps)
