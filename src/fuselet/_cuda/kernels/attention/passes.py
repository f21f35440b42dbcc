"""The memory-bound passes around the main kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from fuselet._compiler.plan import Launch, Pointer, Strided, Struct
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.attention.problem import Problem, tensor
from fuselet._cuda.launch import Arguments, address, integers, launch, scratch

_HEADER = "attention/passes.cuh"
_ROWS, _THREADS = 64, 256  # As in `passes.cuh`.


@dataclass(frozen=True)
class Prepared:
    """What `prepare` leaves in dense float32 buffers, each with its queries padded to whole tiles.

    Then `p = policy.probability(score, query, lse2)` and `dscore = p * (dp - delta)`.
    """

    step: Launch
    lse2: Strided  # [B, H, padded T]: in base 2, and +inf for padding and for empty rows.
    delta: Strided  # [B, H, padded T]: `sum(dout * out) - dlse`, and 0 for padding.
    dq_sum: Strided  # [B, H, padded T, D]. It gets memory only if a step uses it.
    arguments: Arguments  # What every backward kernel takes.


def prepare(
    problem: Problem, tile: int, clears: bool = False, flags: Strided | None = None
) -> Prepared:
    """Compute each query's statistics, and clear `flags` and, if it `clears`, the sum for dq.

    The queries are padded to a multiple of `tile` and of 64.
    """
    gradients = problem.gradients
    assert gradients is not None
    padded = rounded_up(rounded_up(problem.queries, tile), _ROWS)
    shape = (problem.batches, problem.heads, padded)
    lse2, delta = scratch(shape), scratch(shape)
    dq_sum, dq_channels = scratch((*shape, problem.head_size)), problem.head_size * clears
    element = c_type(problem.dtype)
    arguments: Arguments = {
        f"attention::Tensor<const {element}> out": tensor(problem.out),
        f"attention::Tensor<const {element}> dout": tensor(gradients.dout),
        "f32* lse": problem.lse.pointer,
        "f32* dlse": address(gradients.dlse),
        "f32* lse2": lse2.pointer,
        "f32* delta": delta.pointer,
        "f32* dq_sum": address(dq_sum if clears else None),
        "int heads": problem.heads,
        "int queries": problem.queries,
        "int padded_queries": padded,
        "int* flags": address(flags),
        "int flag_count": flags.shape[0] if flags else 0,
    }
    call = f"attention::prepare<{element}, {problem.value_size}, {dq_channels}>(...)"
    blocks, headers = math.prod(shape) // _ROWS, ("attention/policy.cuh", _HEADER)
    step = launch("attention_prepare", headers, call, arguments, blocks, _THREADS, waits=False)
    q, k, v = problem.operands[:3]
    views = (q, k, v, gradients.dout, gradients.dq, gradients.dk, gradients.dv)
    tensors = Struct((*map(tensor, views), lse2.pointer, delta.pointer, *integers(padded)))
    given = {
        "Parameters call": problem.parameters,
        "BackwardTensors<Options::Element> tensors": tensors,
    }
    return Prepared(step, lse2, delta, dq_sum, given)


def finish(problem: Problem, prepared: Prepared, suspect: Pointer) -> Launch:
    """Store dq from the sum that `prepare` cleared. `suspect` says if dk or dv needs repair."""
    arguments = {
        **prepared.arguments,
        "f32* dq_sum": prepared.dq_sum.pointer,
        "int* suspect": suspect,
    }
    blocks = problem.batches * problem.heads * ceiling(problem.queries, _ROWS)
    step = problem.launch(
        "attention_finish",
        _HEADER,
        "finish<Options>(...)",
        arguments,
        blocks,
        _THREADS,
        bounds=f"{_THREADS}, 2",
        slow_to_compile=False,
    )
    return replace(step, traffic=math.prod(problem.operands.q.shape) * (4 + problem.dtype.itemsize))


def repair(problem: Problem, suspects: Strided, blocks: int) -> Launch:
    """Repair the output, if any of the forward kernel's `suspects` is set."""
    flags: Arguments = {"const u32* flags": suspects.pointer, "int count": suspects.shape[0]}
    arguments, call = {**problem.forward_arguments, **flags}, "repair_outputs<Options>(...)"
    step = problem.launch(
        "attention_repair", _HEADER, call, arguments, blocks, _THREADS, slow_to_compile=False
    )
    return replace(step, traffic=4 * suspects.shape[0])


def rows_first(view: Strided) -> Strided:
    """See [batch, head, row, channel], such as `dq_sum`, as [batch, row, head, channel]."""
    shape, strides = ((x[0], x[2], x[1], x[3]) for x in (view.shape, view.strides))
    return Strided(view.pointer, view.dtype, shape, strides)
