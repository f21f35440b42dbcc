"""Sorting: one launch of a merge sort if a row fits in a block, and otherwise a radix sort.

Sizes are arguments, so a type of key has the same few kernels whatever the shape.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Step, Strided, Struct, Target
from fuselet._core import dtypes
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.launch import (
    Arguments,
    address,
    clearing_launch,
    constants,
    integers,
    launch,
    scratch,
)
from fuselet._primitives.sort import Sort

_RADIX = 256  # As in `sort_radix.cuh`.
_MOST_EXCEPTIONS = 512  # As in `sort_sparse.cuh`.
_THREADS = 512  # A block of the radix sort has this many, and one of the merge sort at most.
_SHORT_ROW_THREADS = 128
_FEW_ITEMS, _MANY_ITEMS = 9, 17  # For a thread of the merge sort.
_COUNTED_AT_ONCE = 8 * _THREADS
_COUNTING_BLOCKS_PER_SM = 4


class Arrays(NamedTuple):
    """Dense rows. Without `payloads`, keys carry their positions. One output may be missing."""

    keys: Strided
    payloads: Strided | None
    keys_out: Strided | None
    payloads_out: Strided | None

    @property
    def rows(self) -> int:
        return math.prod(self.keys.shape[:-1])

    @property
    def length(self) -> int:
        return self.keys.shape[-1]

    @property
    def payload_bytes(self) -> int:
        return self.payloads_out.dtype.itemsize if self.payloads_out else 0

    @property
    def argument(self) -> Arguments:
        return {"sorting::Arrays<Job> arrays": Struct(tuple(map(address, self)))}

    def job(self, descending: bool) -> str:
        """The source of the `Job` that `sort_order.cuh` describes."""
        key, payload = c_type(self.keys.dtype), f"Unsigned<{self.payload_bytes or 4}>"
        carries = bool(self.payloads_out)
        return constants("Job", Key=key, Payload=payload, DESCENDING=descending, CARRIES=carries)


def _merge_sort(arrays: Arrays, descending: bool, target: Target) -> Step | None:
    """The one launch, if the items of a row fit in a block's registers and shared memory."""
    item, item_bytes = "Packed", 4
    if (key_bytes := arrays.keys.dtype.itemsize) > 2:
        is_bare = not (descending or arrays.payloads_out)
        item, item_bytes = ("Bare", key_bytes) if is_bare else ("Pair", 2 * key_bytes)
    length, tuning = arrays.length, target.tuning
    is_large = arrays.rows * length >= tuning.sort_large_elements
    wants_many = length > _THREADS * _FEW_ITEMS or (is_large and length > tuning.sort_short_row)
    items = _MANY_ITEMS if wants_many and item_bytes <= 8 else _FEW_ITEMS
    if (team := ceiling(length, items)) > _THREADS:
        return None
    threads = rounded_up(team * max(1, _SHORT_ROW_THREADS // team), 32)
    sizes = {"u64 rows": arrays.rows, "u32 length": arrays.length, "u32 team": team}
    return launch(
        "sort_merge",
        "sort_merge.cuh",
        f"sorting::merge_sort<Job, sorting::{item}<Job>, {items}>(...)",
        {**arrays.argument, **sizes},
        ceiling(arrays.rows, threads // team),
        threads,
        preamble=arrays.job(descending),
        bounds=f"{_THREADS}, {1 if item_bytes > 4 else 2}",
        shared_bytes=(threads * items + 1) * item_bytes,
    )


def _radix_items(arrays: Arrays, target: Target) -> int:
    """The keys of a thread. With more, a tile has longer runs of each digit to store."""
    sizes = arrays.keys.dtype.itemsize, arrays.payload_bytes
    if arrays.rows * arrays.length < target.tuning.sort_large_elements or min(sizes) == 8:
        return 8
    return 12 if max(sizes) == 8 else 16  # These fit in the registers and shared memory of any GPU.


def _radix_sort(arrays: Arrays, descending: bool, passes: int, target: Target) -> Iterator[Step]:
    (keys, _, keys_out, payloads_out), rows, length = arrays, arrays.rows, arrays.length
    items, job = _radix_items(arrays, target), arrays.job(descending)
    tiles = ceiling(length, _THREADS * items)
    # Zeros at first: the first pass's statuses, the totals, and counts of tickets and exceptions.
    status_words, total_words = rows * tiles * _RADIX, rows * passes * _RADIX
    cleared = scratch((status_words + total_words + passes + rows,), dtypes.int32)
    statuses = [cleared.pointer, scratch((status_words,), dtypes.int32).pointer]
    totals = cleared.pointer + 4 * status_words
    listed = scratch((rows, _MOST_EXCEPTIONS), dtypes.int32).pointer
    exceptions = {
        "sorting::Exceptions exceptions": Struct((totals + 4 * (total_words + passes), listed))
    }
    whole = {"sorting::Arrays<Job> whole": Struct(tuple(map(address, arrays)))}
    yield clearing_launch("sort_clear", cleared)

    most_parts = ceiling(length, _COUNTED_AT_ONCE)
    parts = min(most_parts, max(1, _COUNTING_BLOCKS_PER_SM * target.sm_count // rows))
    given: Arguments = {"sorting::Bits<Job>* keys": keys.pointer, "u32* totals": totals}
    yield launch(
        "sort_count",
        "sort_radix.cuh",
        f"sorting::count_digits<Job, {passes}, {_THREADS}>(...)",
        {**given, **exceptions, "u32 length": length, "u32 parts": parts},
        rows * parts,
        _THREADS,
        preamble=job,
    )

    def like(view: Strided | None) -> Strided | None:
        return view and scratch(view.shape, view.dtype)

    # The passes alternate between the outputs and spare arrays, and end in the outputs.
    sides = (keys_out or like(keys), payloads_out), (like(keys), like(payloads_out))
    for number in range(passes):
        later = passes - 1 - number
        moved, carried = sides[later % 2]
        assert moved is not None
        arrays = arrays._replace(keys_out=moved if later else keys_out, payloads_out=carried)
        books = totals, totals + 4 * total_words, statuses[number % 2], statuses[1 - number % 2]
        sizes = integers(number, passes, length, tiles, of="u32")
        yield launch(
            "sort_radix",
            "sort_radix.cuh",
            f"sorting::move_by_digit<Job, {_THREADS}, {items}>(...)",
            {
                **arrays.argument,
                "sorting::Pass pass": Struct((*books, *sizes)),
                **exceptions,
                **whole,
            },
            rows * tiles,
            _THREADS,
            preamble=job,
            bounds=f"{_THREADS}, 2",
            shared_bytes=_THREADS * items * (keys.dtype.itemsize + arrays.payload_bytes),
        )
        arrays = arrays._replace(keys=moved, payloads=carried)


def sort_rows(
    arrays: Arrays, target: Target, descending: bool = False, bits: int = 64
) -> list[Step]:
    """Sort each row stably. The caller may promise that the low `bits` of the keys decide."""
    if on_chip := _merge_sort(arrays, descending, target):
        return [on_chip]
    passes = min(arrays.keys.dtype.itemsize, ceiling(bits, 8))
    return list(_radix_sort(arrays, descending, passes, target))


def _steps(sort: Sort, operands: Views, results: Views, target: Target) -> list[Step]:
    keys, payloads, outputs = operands[0], operands[1] if operands[1:] else None, iter(results)
    keys_out, payloads_out = (next(outputs) if kept else None for kept in sort.kept)
    return sort_rows(Arrays(keys, payloads, keys_out, payloads_out), target, sort.descending)


SORT = ExternKernel(_steps)
