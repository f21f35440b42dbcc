"""The memory-bound passes before and after any backward kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fuselet._compiler.plan import Launch, Pointer, Scalar, Strided, Struct
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.kernels.attention.problem import C_TYPES, Problem, address, scratch, tensor
from fuselet._cuda.launch import named_kernel

_HEADERS = ("attention/policy.cuh", "attention/passes.cuh")
_ROWS, _THREADS = 64, 256  # As in `passes.cuh`.

_PREPARE = """
extern "C" __global__ void __launch_bounds__({threads}) KERNEL(
    attention::Tensor<const {element}> out, attention::Tensor<const {element}> dout,
    const float* lse, const float* dlse, float* lse2, float* delta, float* dq_sum,
    int heads, int queries, int padded_queries) {{
  attention::prepare<{element}, {channels}, {cleared}>(
      out, dout, lse, dlse, lse2, delta, dq_sum, heads, queries, padded_queries);
}}
"""

_FINISH = f"""
extern "C" __global__ void __launch_bounds__({_THREADS}, 2) KERNEL(
    const __grid_constant__ attention::Parameters call,
    const __grid_constant__ attention::BackwardTensors<Options::Element> tensors,
    const float* dq_sum, const int* suspects_keys) {{
  attention::finish<Options>(call, tensors, dq_sum, suspects_keys);
}}
"""


@dataclass(frozen=True)
class Prepared:
    """What `prepare` leaves in dense float32 buffers, each with its queries padded to whole tiles.

    Then `p = policy.probability(score, query, lse2)` and `dscore = p * (dp - delta)`.
    """

    step: Launch
    lse2: Strided  # [B, H, padded T]: in base 2, and +inf for padding and for empty rows.
    delta: Strided  # [B, H, padded T]: `sum(dout * out) - dlse`, and 0 for padding.
    dq_sum: Strided | None  # [B, H, padded T, dq_channels]: zeros.
    tensors: Struct  # The value of `attention::BackwardTensors`.


def prepare(problem: Problem, tile: int, dq_channels: int = 0) -> Prepared:
    """Compute each query's statistics, and clear a sum for dq if it is given any channels.

    The queries are padded to a multiple of `tile` and of 64; `dq_channels` is a multiple of 4.
    """
    gradients = problem.gradients
    assert gradients is not None
    padded = rounded_up(rounded_up(problem.queries, tile), _ROWS)
    shape = (problem.batches, problem.heads, padded)
    lse2, delta = scratch(shape), scratch(shape)
    dq_sum = scratch((*shape, dq_channels)) if dq_channels else None
    source = _PREPARE.format(
        threads=_THREADS,
        element=C_TYPES[problem.dtype],
        channels=problem.value_size,
        cleared=dq_channels,
    )
    arguments = (
        *map(tensor, (problem.out, gradients.dout)),
        *map(address, (problem.lse, gradients.dlse, lse2, delta, dq_sum)),
        *(Scalar("i", size) for size in (problem.heads, problem.queries, padded)),
    )
    kernel = named_kernel("attention_prepare", source, _HEADERS)
    blocks = problem.batches * problem.heads * padded // _ROWS
    step = Launch(kernel, (blocks, 1, 1), _THREADS, arguments, dependent_launch=True)
    q, k, v = problem.operands[:3]
    views = (q, k, v, gradients.dout, gradients.dq, gradients.dk, gradients.dv)
    tensors = Struct((*map(tensor, views), lse2.pointer, delta.pointer, Scalar("i", padded)))
    return Prepared(step, lse2, delta, dq_sum, tensors)


def finish(problem: Problem, prepared: Prepared, suspect: Pointer) -> Launch:
    """Store dq from the sum that `prepare` cleared. `suspect` says if dk or dv needs repair."""
    arguments = (problem.parameters, prepared.tensors, address(prepared.dq_sum), suspect)
    kernel = named_kernel("attention_finish", problem.options_source + _FINISH, _HEADERS)
    blocks = problem.batches * problem.heads * ceiling(problem.queries, _ROWS)
    traffic = math.prod(problem.operands.q.shape) * (4 + problem.dtype.itemsize)
    return Launch(
        kernel, (blocks, 1, 1), _THREADS, arguments, dependent_launch=True, traffic=traffic
    )


def rows_first(view: Strided) -> Strided:
    """See [batch, head, row, channel], such as `dq_sum`, as [batch, row, head, channel]."""
    shape, strides = ((x[0], x[2], x[1], x[3]) for x in (view.shape, view.strides))
    return Strided(view.pointer, view.dtype, shape, strides)
