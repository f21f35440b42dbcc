"""Launches of the attention kernels for Hopper, which use its copy engine and warpgroup products.

The kernels are `attention/sm90/forward.cuh` and `attention/sm90/backward.cuh`.
"""

from __future__ import annotations

from dataclasses import asdict

from fuselet._compiler.plan import Launch, Scalar, Step, Strided, Struct, Target, TensorMap
from fuselet._core import dtypes
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.attention import passes
from fuselet._cuda.kernels.attention.problem import Problem, scratch, struct_source
from fuselet._cuda.kernels.attention.sm90.tile_config import (
    BackwardTiles,
    ForwardTiles,
    backward_tiles,
    forward_tiles,
)
from fuselet._cuda.launch import named_kernel

# What the heads under way may keep in the L2 cache, whose two 25 MB halves mirror much of it.
CACHE_BYTES = 16 << 20
_WARPGROUP = 128

_FORWARD = """
using namespace attention;
extern "C" __global__ void __launch_bounds__(128 * (Tiles::warpgroups + 1), 1) KERNEL(
    const __grid_constant__ hopper::ForwardMaps maps, const __grid_constant__ Parameters call,
    const __grid_constant__ hopper::Schedule schedule,
    const __grid_constant__ ForwardTensors<Options::Element> tensors) {
  hopper::Forward<Options, Tiles, Operand>{maps, call, schedule, tensors}.run();
}
"""

_BACKWARD = """
using namespace attention;
extern "C" __global__ void __launch_bounds__(384, 1) KERNEL(
    const __grid_constant__ hopper::BackwardMaps maps, const __grid_constant__ Parameters call,
    const __grid_constant__ hopper::Schedule schedule,
    const __grid_constant__ BackwardTensors<Options::Element> tensors, int* suspect, int* turns) {
  hopper::Backward<Options, Tiles>{maps, call, schedule, tensors, suspect, turns}.run();
}
"""

# Unlike a `Clear` step, a kernel lets its neighbours start early.
_CLEAR = """
extern "C" __global__ void KERNEL(int* counters, int count) {
  wait_for_predecessor();
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) counters[index] = 0;
}
"""


def supports(problem: Problem, target: Target) -> bool:
    """Whether the elements have 16 bits, and the copy engine can read every operand."""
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
    constants = struct_source("Tiles", **asdict(tiles), shared_bytes=shared_bytes)
    stem = "attention_fp8" if problem.is_fp8 else "attention"
    constants += f"using Operand = {c_type(operands.q.dtype)};"
    kernel = problem.kernel(stem, constants + _FORWARD, "attention/sm90/forward.cuh")

    counter = scratch((1,), dtypes.int32)
    tasks = (
        problem.batches,
        problem.heads,
        ceiling(rounded_up(problem.queries, 128), tiles.queries),
    )
    key_bytes = operands.k.dtype.itemsize * (problem.head_size + problem.value_size)
    head_bytes = ceiling(problem.keys * key_bytes, problem.group)
    schedule, blocks = _schedule(counter, tasks, cache_bytes // head_bytes, target)
    maps = (
        _map(operands.q, tiles.queries),
        _map(operands.k, tiles.keys),
        _map(operands.v, rounded_up(problem.value_size, 16) if problem.is_fp8 else tiles.keys),
    )
    arguments = (Struct(maps), problem.parameters, schedule, problem.forward_tensors)
    threads = _WARPGROUP * (tiles.warpgroups + 1)
    launch = Launch(kernel, (blocks, 1, 1), threads, arguments, shared_bytes, dependent_launch=True)
    return [_clear(counter), launch]


def backward(
    problem: Problem,
    target: Target,
    tiles: BackwardTiles | None = None,
    cache_bytes: int = CACHE_BYTES,
) -> list[Step]:
    """The steps that fill the gradients."""
    tiles = tiles or backward_tiles(problem)
    operands, gradients, ordered = (
        problem.operands,
        problem.gradients,
        problem.options.deterministic,
    )
    constants = struct_source(
        "Tiles", **asdict(tiles), ordered=ordered, shared_bytes=tiles.shared_bytes
    )
    kernel = problem.kernel(
        "attention_backward", constants + _BACKWARD, "attention/sm90/backward.cuh"
    )
    prepared = passes.prepare(problem, tiles.queries, problem.head_size)
    assert gradients is not None
    assert prepared.dq_sum is not None
    dq_sum = passes.rows_first(prepared.dq_sum)

    # The schedule's counter, the flag for repairs, and for a fixed order two for each query tile.
    padded = dq_sum.shape[1]
    flags = 2 * problem.batches * problem.heads * padded // tiles.queries if ordered else 0
    counters = scratch((2 + flags,), dtypes.int32)
    tasks = (problem.batches, problem.key_heads, ceiling(problem.keys, tiles.keys))
    head_bytes = problem.group * padded * (6 * problem.head_size + 2 * problem.value_size)
    schedule, blocks = _schedule(counters, tasks, cache_bytes // head_bytes, target)
    maps = (
        _map(operands.q, tiles.queries),
        _map(operands.k, tiles.keys),
        _map(operands.v, tiles.keys),
        _map(gradients.dout, tiles.queries),
        _map(dq_sum, 64),
    )
    suspect, turns = counters.pointer + 4, counters.pointer + 8 * ordered
    arguments = (Struct(maps), problem.parameters, schedule, prepared.tensors, suspect, turns)
    launch = Launch(
        kernel, (blocks, 1, 1), 3 * _WARPGROUP, arguments, tiles.shared_bytes, dependent_launch=True
    )
    return [_clear(counters), prepared.step, launch, passes.finish(problem, prepared, suspect)]


def _map(view: Strided, rows: int) -> TensorMap:
    """Boxes of 128 bytes by `rows` of one head of a view [batch, row, head, channel]."""
    size, axes = view.dtype.itemsize, (1, 2, 0)
    sizes = (view.shape[3], *(view.shape[axis] for axis in axes))
    strides = tuple(size * view.strides[axis] if view.shape[axis] > 1 else 16 for axis in axes)
    return TensorMap(view.pointer, view.dtype, sizes, strides, (128 // size, rows, 1, 1))


def _schedule(
    counter: Strided, tasks: tuple[int, int, int], cached_heads: int, target: Target
) -> tuple[Struct, int]:
    """The value of `hopper::Schedule` for (batches, heads, tiles) tasks, and the block count."""
    batches, heads, tiles = tasks
    all_heads = batches * heads
    section = min(max(cached_heads, 1), all_heads)
    # A causal task takes half as long as the longest on average, so two per block hide that one.
    last_section = min(max(section, ceiling(2 * target.sm_count, tiles)), all_heads)
    sizes = (Scalar("i", size) for size in (*tasks, section, last_section))
    return Struct((counter.pointer, *sizes)), min(all_heads * tiles, target.sm_count)


def _clear(counters: Strided) -> Launch:
    (count,) = counters.shape
    grid = (ceiling(count, _WARPGROUP), 1, 1)
    arguments = (counters.pointer, Scalar("i", count))
    kernel = named_kernel("attention_clear", _CLEAR)
    return Launch(kernel, grid, _WARPGROUP, arguments, dependent_launch=True)
