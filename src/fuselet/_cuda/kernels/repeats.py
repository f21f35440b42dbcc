"""Finds the repeats among indices with a hash table, whose size does not depend on the array's."""

from __future__ import annotations

import math

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Step, Target
from fuselet._compiler.tuning import Tuning
from fuselet._core import dtypes
from fuselet._core.integers import ceiling, power_of_two
from fuselet._core.types import Type
from fuselet._cuda.kernels.scatter import row_keys
from fuselet._cuda.launch import Arguments, launch, scratch
from fuselet._primitives.indexing import LastLookup

_THREADS = 256
_SLOTS_PER_LOOKUP = 2  # With at least half of the slots free, probes are short.


def beats_a_table(tuning: Tuning, last: LastLookup, index: Type) -> bool:
    """Whether hashing is faster than clearing a table that has an entry for every position."""
    positions = math.prod(index.shape[: last.batch_axes] + last.sizes)
    least = max(tuning.hash_min_positions, index.size * tuning.hash_min_positions_per_index)
    return positions >= least and index.size <= 2**29


def _steps(last: LastLookup, indices: Views, results: Views, target: Target) -> list[Step]:
    (out,) = results
    count, shape = math.prod(out.shape), out.shape[: last.batch_axes] + last.sizes
    slots = power_of_two(_SLOTS_PER_LOOKUP * count)
    kind, keys = row_keys(last.batch_axes, dtypes.uint64, shape, indices)
    table: Arguments = {"int* table": scratch((slots,), dtypes.int32).pointer, "int slots": slots}
    given: Arguments = {**table, f"{kind} keys": keys, "int* out": out.pointer, "int count": count}
    blocks = ceiling(count, _THREADS)
    return [
        launch("repeats_clear", (), "clear_words(...)", table, ceiling(slots, _THREADS), _THREADS),
        launch("repeats_insert", "repeats.cuh", "repeats::insert(...)", given, blocks, _THREADS),
        launch("repeats_find", "repeats.cuh", "repeats::find(...)", given, blocks, _THREADS),
    ]


HASHED_LOOKUPS = ExternKernel(_steps)
