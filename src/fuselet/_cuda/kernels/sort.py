"""Merge sort: one launch sorts pieces of each row on chip, and each later one merges them in pairs.

Sizes are arguments, so a key type has the same few kernels whatever the shape.
"""

from __future__ import annotations

import math

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Pointer, Step, Strided, Target
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.launch import Arguments, launch, scratch
from fuselet._primitives.sort import ArgSort

_ITEMS = 8  # Per thread, as in `sort.cuh`.
_THREADS = 256  # In a block that sorts or merges one piece of a long row.
_SHORT_ROW_THREADS = 128


def item_type(key: DType) -> str:
    """The C++ type of a key together with its position."""
    return f"sorting::Item<{c_type(key)}>"


def item_space(key: DType, count: int) -> Pointer:
    return scratch((count, 2), key).pointer


def _most_threads(key: DType) -> int:
    """The largest block whose items fit in its registers, and in every GPU's shared memory."""
    return 1024 if key.itemsize == 4 else 512


def _team(key: DType, rows: int, length: int, target: Target) -> int:
    """How many threads sort one piece: enough for a whole row, if that is quickest."""
    threads = ceiling(length, _ITEMS)
    # A few large blocks would leave most SMs idle for longer than the extra merges take.
    most = _most_threads(key) if 2 * rows >= target.sm_count else 2 * _THREADS
    return threads if threads <= most else _THREADS


def sort_rows(keys: Strided, out: Pointer, target: Target, *, with_keys: bool) -> list[Step]:
    """Write the stable order of each dense row: as int32 positions, or as items `with_keys`."""
    key, rows, length = keys.dtype, math.prod(keys.shape[:-1]), keys.shape[-1]
    team = _team(key, rows, length, target)
    pieces = ceiling(length, team * _ITEMS)
    runs = [team * _ITEMS << doubling for doubling in range((pieces - 1).bit_length())]
    item, spaces = item_type(key), [item_space(key, rows * length) for _ in range(2)]
    outputs = [{f"{item}* out": spaces[n % 2]} for n in range(len(runs))]
    outputs.append({f"{item if with_keys else 'i32'}* out": out})

    threads = max(_SHORT_ROW_THREADS, rounded_up(team, 32))
    sizes = {"u32 length": length, "u32 pieces": pieces}
    given = {f"{c_type(key)}* keys": keys.pointer}
    steps: list[Step] = [
        launch(
            "sort_pieces",
            "sort.cuh",
            "sorting::sort_pieces(...)",
            {**given, **outputs[0], "u32 rows": rows, **sizes, "u32 team": team},
            ceiling(rows * pieces, threads // team),
            threads,
            bounds=str(_most_threads(key)),
            shared_bytes=threads * (_ITEMS + 1) * 2 * key.itemsize,
        )
    ]
    for n, run in enumerate(runs):
        arguments: Arguments = {
            f"{item}* in": spaces[n % 2],
            **outputs[n + 1],
            **sizes,
            "u32 run": run,
        }
        call = f"sorting::merge_runs<{_THREADS}>(...)"
        steps.append(launch("sort_merge", "sort.cuh", call, arguments, rows * pieces, _THREADS))
    return steps


def _steps(primitive: ArgSort, operands: Views, results: Views, target: Target) -> list[Step]:
    return sort_rows(operands[0], results[0].pointer, target, with_keys=False)


ARG_SORT = ExternKernel(_steps)
