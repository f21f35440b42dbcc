"""Flash attention for Hopper, on TMA and `wgmma`: the launches of forward.cuh and backward.cuh."""

from __future__ import annotations

from dataclasses import asdict

from fuselet._compiler.plan import Step, Strided, Struct, Target, TensorMap
from fuselet._core import dtypes
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.attention import passes
from fuselet._cuda.kernels.attention.problem import Problem
from fuselet._cuda.kernels.attention.sm90.tile_config import (
    BackwardTiles,
    ForwardTiles,
    backward_tiles,
    forward_tiles,
)
from fuselet._cuda.launch import Arguments, address, constants, integers, scratch, tensor_map

# The share of L2 for the heads in progress. Its two 25 MB partitions duplicate much of their data.
CACHE_BYTES = 16 << 20
_WARPGROUP = 128


def supports(problem: Problem, target: Target) -> bool:
    """Whether the elements have 16 bits, and TMA can read every operand."""
    views = [*problem.operands[:3], *([problem.gradients.dout] if problem.gradients else [])]
    axes = (axis for view in views if view for axis in zip(view.shape, view.strides, strict=True))
    is_plain = all(size == 1 or stride > 0 for size, stride in axes)
    return target.is_hopper and problem.dtype != dtypes.float32 and is_plain


def forward(
    problem: Problem,
    target: Target,
    tiles: ForwardTiles | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> list[Step]:
    """The steps that fill `out` and `lse`."""
    tiles = tiles or forward_tiles(problem)
    operands, shared_bytes = problem.operands, tiles.shared_bytes(problem)
    tasks = (
        problem.batches,
        problem.heads,
        ceiling(rounded_up(problem.queries, 128), tiles.queries),
    )
    key_bytes = operands.k.dtype.itemsize * (problem.head_size + problem.value_size)
    head_bytes = ceiling(problem.keys * key_bytes, problem.group)
    schedule, blocks = _schedule(tasks, cache_bytes // head_bytes, target)
    repairs = problem.options.isolates and not problem.is_fp8  # Values in FP8 are all finite.
    suspects = scratch((blocks * tiles.warpgroups,), dtypes.uint32) if repairs else None
    maps = (
        _map(operands.q, tiles.queries),
        _map(operands.k, tiles.keys),
        _map(operands.v, rounded_up(problem.value_size, 16) if problem.is_fp8 else tiles.keys),
    )
    arguments = {"sm90::ForwardMaps maps": Struct(maps), **problem.forward_arguments, **schedule}
    threads, element = _WARPGROUP * (tiles.warpgroups + 1), c_type(operands.q.dtype)
    step = problem.launch(
        "attention_fp8" if problem.is_fp8 else "attention",
        "attention/sm90/forward.cuh",
        f"sm90::Forward<Options, Tiles, {element}>{{maps, call, schedule, tensors, flags}}.run()",
        {**arguments, "u8* flags": address(suspects)},
        blocks,
        threads,
        constants("Tiles", **asdict(tiles), shared_bytes=shared_bytes),
        bounds=f"{threads}, 1",
        shared_bytes=shared_bytes,
    )
    return [step, passes.repair(problem, suspects, target.sm_count)] if suspects else [step]


def backward(
    problem: Problem,
    target: Target,
    tiles: BackwardTiles | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> list[Step]:
    """The steps that fill the gradients."""
    tiles = tiles or backward_tiles(problem)
    operands, gradients = problem.operands, problem.gradients
    order = {"ordered": problem.options.deterministic, "first_stores": _sees_first_key(problem)}
    # The flag for repairs, and then two turns for each query tile.
    turns = 2 * problem.batches * problem.heads * ceiling(problem.queries, tiles.queries)
    flags = scratch((1 + turns,), dtypes.int32)
    prepared = passes.prepare(problem, tiles.queries, not order["first_stores"], flags)
    assert gradients is not None
    dq_sum, padded = passes.rows_first(prepared.dq_sum), prepared.dq_sum.shape[2]
    tasks = (problem.batches, problem.key_heads, ceiling(problem.keys, tiles.keys))
    head_bytes = problem.group * padded * (6 * problem.head_size + 2 * problem.value_size)
    schedule, blocks = _schedule(tasks, cache_bytes // head_bytes, target)
    maps = (
        _map(operands.q, tiles.queries),
        _map(operands.k, tiles.keys),
        _map(operands.v, tiles.keys),
        _map(gradients.dout, tiles.queries),
        _map(dq_sum, 64),
    )
    arguments = {"sm90::BackwardMaps maps": Struct(maps), **prepared.arguments, **schedule}
    step = problem.launch(
        "attention_backward",
        "attention/sm90/backward.cuh",
        "sm90::Backward<Options, Tiles>{maps, call, schedule, tensors, suspect, turns}.run()",
        {**arguments, "int* suspect": flags.pointer, "int* turns": flags.pointer + 4},
        blocks,
        3 * _WARPGROUP,
        constants("Tiles", **asdict(tiles), **order, shared_bytes=tiles.shared_bytes),
        bounds=f"{3 * _WARPGROUP}, 1",
        shared_bytes=tiles.shared_bytes,
    )
    return [prepared.step, step, passes.finish(problem, prepared, flags.pointer)]


def _sees_first_key(problem: Problem) -> bool:
    """Whether the options make sure that every query meets the first tile of keys."""
    options = problem.options
    varies = options.skips or {"spans", "q_lengths", "kv_lengths"}.intersection(options.extras)
    return (
        not (varies or options.bottom_right) and options.left is None and (options.right or 0) >= 0
    )


def _map(view: Strided, rows: int) -> TensorMap:
    """Boxes of 128 bytes by `rows` of one head of a view [batch, row, head, channel]."""
    return tensor_map(view, (3, 1, 2, 0), (128 // view.dtype.itemsize, rows))


def _schedule(
    tasks: tuple[int, int, int], cached_heads: int, target: Target
) -> tuple[Arguments, int]:
    """The `sm90::Schedule` for (batches, heads, tiles) tasks, and the block count."""
    batches, heads, tiles = tasks
    all_heads = batches * heads
    section = min(max(cached_heads, 1), all_heads)
    # A causal task takes half as long as the longest on average, so two per block hide that one.
    last_section = min(max(section, ceiling(2 * target.sm_count, tiles)), all_heads)
    schedule = Struct(integers(*tasks, section, last_section))
    return {"sm90::Schedule schedule": schedule}, min(all_heads * tiles, target.sm_count)
