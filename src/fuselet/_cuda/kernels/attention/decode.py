"""Launches of the kernels for a few queries and many keys, as in generating a token."""

from __future__ import annotations

from fuselet._compiler.plan import Launch, Scalar, Step, Target
from fuselet._core.integers import ceiling
from fuselet._cuda.kernels.attention.problem import Problem, address, scratch
from fuselet._cuda.kernels.attention.sm80 import row_bytes

_ROWS = _WARP_KEYS = 16  # As in `decode.cuh`.
_SHARED_BYTES = 80 * 1024  # Two blocks fit on most multiprocessors, and one on all.
_MOST_SPLITS = 64
_MERGE_THREADS = 64

_ARGUMENTS = """
    const __grid_constant__ attention::Parameters call,
    const __grid_constant__ attention::ForwardTensors<Options::Element> tensors"""

_DECODE = """
extern "C" __global__ void __launch_bounds__(32 * {warps}) KERNEL({arguments}, float* parts) {{
  attention::portable::decode<Options, {warps}>(call, tensors, parts);
}}
"""

_MERGE = f"""
extern "C" __global__ void KERNEL({_ARGUMENTS},
    const float* parts, int splits) {{
  attention::portable::merge_splits<Options>(call, tensors, parts, splits);
}}
"""


def suits(problem: Problem) -> bool:
    """Whether the queries would leave most of an ordinary kernel's tile empty."""
    return problem.queries <= _ROWS


def forward(problem: Problem, target: Target) -> list[Step]:
    key_row, value_row = row_bytes(problem)

    def shared_bytes(warps: int) -> int:
        return _ROWS * key_row + 2 * warps * _WARP_KEYS * (key_row + value_row)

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
    parts = scratch((rows, splits, problem.value_size + 4)) if splits > 1 else None
    arguments = (problem.parameters, problem.forward_tensors, address(parts))
    source = _DECODE.format(warps=warps, arguments=_ARGUMENTS)
    kernel = problem.kernel("attention_decode", source, "attention/decode.cuh")
    grid, shared = (slots, splits, row_tiles), shared_bytes(warps)
    steps: list[Step] = [Launch(kernel, grid, 32 * warps, arguments, shared, dependent_launch=True)]
    if parts:
        kernel = problem.kernel("attention_merge", _MERGE, "attention/decode.cuh")
        grid = (ceiling(32 * rows, _MERGE_THREADS), 1, 1)
        merging = (*arguments, Scalar("i", splits))
        steps.append(Launch(kernel, grid, _MERGE_THREADS, merging, dependent_launch=True))
    return steps
