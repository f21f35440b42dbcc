"""Flash decoding: attention of a few queries to a long KV cache, split over the keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuselet._compiler.plan import Step, Strided, Struct, Target
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.kernels.attention.problem import Problem, tensor
from fuselet._cuda.kernels.attention.sm80 import row_bytes
from fuselet._cuda.launch import address, scratch

_HEADER = "attention/decode.cuh"
_ROWS = _WARP_KEYS = 16  # As in `decode.cuh`.
_SHARED_BYTES = 80 * 1024  # Two blocks fit on the SMs of most GPUs, and one on all.
_MOST_SPLITS = 64
_MERGE_THREADS = 64
_BARRIER_BYTES = 16


def suits(problem: Problem) -> bool:
    """Whether the queries would leave most of an ordinary kernel's tile empty."""
    return problem.queries <= _ROWS


def forward(problem: Problem, target: Target, scales: Sequence[Strided] = ()) -> list[Step]:
    """`scales` are those of the keys and of the values, if the cache is quantised."""
    key_row, value_row = row_bytes(problem)
    stored, scaled = key_row + value_row, 0  # The bytes of shared memory for each key.
    part_bytes = 4 * (problem.value_size + 4)
    if scales:
        sizes = problem.head_size, problem.value_size
        stored, scaled = sum(rounded_up(size, 32) + 16 for size in sizes), stored

    def shared_bytes(warps: int, stages: int = 2) -> int:
        """In the end, the warps' parts take the place of the stages."""
        return _ROWS * key_row + warps * _WARP_KEYS * max(stages * stored + scaled, part_bytes)

    warps = next(
        count for count in (8, 4, 2, 1) if count == 1 or shared_bytes(count) <= _SHARED_BYTES
    )
    slots = problem.batches * problem.key_heads
    row_tiles = ceiling(problem.group * problem.queries, _ROWS)
    room = 2 * target.sm_count // (slots * row_tiles)
    splits = max(1, min(room, ceiling(problem.keys, warps * _WARP_KEYS), _MOST_SPLITS))
    if problem.keys * (key_row + value_row) <= target.tuning.decode_unsplit_bytes:
        splits = 1

    rows = problem.batches * problem.heads * problem.queries
    is_few = splits <= target.tuning.decode_max_cluster and splits * 2 <= room
    cluster = splits if is_few and target.is_hopper else 1
    inbox = _BARRIER_BYTES + rounded_up(_ROWS, cluster) * part_bytes if cluster > 1 else 0
    parts = scratch((rows, splits, problem.value_size + 4)) if splits > cluster else None
    arguments = {**problem.forward_arguments, "f32* parts": address(parts)}
    stages = 1 if cluster > 1 and problem.keys <= splits * warps * _WARP_KEYS else 2
    layout = f"{warps}, {stages}, {int(splits > 1)}, {cluster}, {shared_bytes(warps, stages)}"
    call = f"sm80::decode<Options, {layout}>(...)"
    grid = slots * cluster, splits // cluster, row_tiles
    step = problem.launch(
        "attention_decode",
        _HEADER,
        call,
        arguments
        | ({"sm80::CacheScales scales": Struct((*map(tensor, scales),))} if scales else {}),
        grid,
        32 * warps,
        shared_bytes=shared_bytes(warps, stages) + inbox,
        cluster=cluster,
    )
    if not parts:
        return [step]
    call, blocks = "sm80::merge_splits<Options>(...)", ceiling(32 * rows, _MERGE_THREADS)
    merging = {**arguments, "int splits": splits}
    merge = problem.launch("attention_merge", _HEADER, call, merging, blocks, _MERGE_THREADS)
    results = rows * (problem.value_size * problem.dtype.itemsize + 4)  # It never reads the cache.
    return [step, replace(merge, traffic=parts.pointer.buffer.type.nbytes + results)]
