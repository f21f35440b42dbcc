"""Launches the `mma.sync` convolutions, on images [N, *space, C] and filters [*taps, C / G, O].

The channels that a kernel sums over or copies are contiguous, in whole chunks of 16 bytes.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuselet._compiler.plan import Argument, Launch, Scalar, Strided, Struct
from fuselet._core.integers import power_of_two
from fuselet._cuda.codegen.scalar_ops import c_type
from fuselet._cuda.kernels.gemm.conv.axes import Axis
from fuselet._cuda.kernels.gemm.conv.output import in_rows, storing
from fuselet._cuda.kernels.gemm.conv.sm80.patches import base
from fuselet._cuda.kernels.gemm.conv.sm80.schedule import Forward, Gradient, Schedule
from fuselet._cuda.kernels.gemm.dense import Fused
from fuselet._cuda.launch import NULL, constants, integers, launch


def _launch(
    kind: str,
    header: str,
    type: str,
    members: Sequence[Argument],
    schedule: Schedule,
    definitions: str = "",
    blocks_per_sm: int | None = None,
    **tiles: str | int,
) -> Launch:
    warps = schedule.warps
    tiles |= {"AXES": len(schedule.problem.lines), "ROWS": warps.rows, "COLUMNS": warps.columns}
    tiles |= {"WARPS_DOWN": warps.down, "WARPS_ACROSS": warps.across}
    tiles |= {"RUNS": schedule.patches.has_runs}
    return launch(
        kind,
        f"gemm/conv/sm80/{header}",
        "convolution.run()",
        {f"patches::{type} convolution": Struct(tuple(members))},
        schedule.blocks,
        32 * warps.number,
        preamble=f"{constants('Tiles', **tiles)}{definitions}\n",
        bounds=f"{32 * warps.number}, {blocks_per_sm or warps.most_blocks}",
        shared_bytes=schedule.shared_bytes,
        slow_to_compile=True,
    )


def convolve(
    images: Strided,
    filter: Strided,
    out: Strided,
    axes: Sequence[Axis],
    schedule: Forward,
    fused: Fused | None = None,
) -> Launch:
    """The filter's input channels are contiguous. The result may have any strides."""
    problem, patches, axes = schedule.problem, schedule.patches, [Axis(), *axes]
    most_phases = power_of_two(max(axis.period for axis in axes))
    sizes, strides = (1, *filter.shape[:-2]), (0, *filter.strides[:-2])
    phases: list[Scalar] = []
    for axis, size, stride in zip(axes, sizes, strides, strict=True):
        for seen in (axis.seen(size, output) for output in range(most_phases)):
            tap, place = seen[0] if seen else (0, 0)
            phases += integers(len(seen), tap * stride, place)
    tap_strides = tuple(n * axis.tap_period for n, axis in zip(strides, axes, strict=True))[1:]

    lanes = schedule.warps.lanes(out.dtype.itemsize)
    if fused:
        epilogue, out = (
            fused.make(problem.phases * schedule.boxes * schedule.warps.down),
            in_rows(out),
        )
    else:
        epilogue = storing(out, lanes, problem.groups)
    members: tuple[Argument, ...] = (
        patches.argument(problem, images, out, tap_strides),
        Struct(integers(*schedule.buffers)),
        filter.pointer,
        *integers(filter.strides[-1], problem.groups, schedule.boxes, schedule.share),
        *integers(*(axis.period for axis in axes)),
        base(patches.slots + 1),
        *phases,
        Struct(epilogue.arguments),
        *(epilogue.sums or [NULL]),
    )
    return _launch(
        "mma_convolution",
        "forward.cuh",
        "Convolution<Tiles, Epilogue>",
        members,
        schedule,
        epilogue.source,
        1 if fused else None,  # A generated epilogue may need any number of registers.
        Element=c_type(images.dtype),
        Result=c_type(out.dtype),
        LANES=lanes,
        PHASES=most_phases,
        SUMS=len(epilogue.sums),
    )


def filter_gradient(
    images: Strided, cotangent: Strided, parts: Strided, axes: Sequence[Axis], schedule: Gradient
) -> Launch:
    """Fills the dense float32 `parts`, whose sum over the first axis is the gradient."""
    problem = schedule.problem
    members: tuple[Argument, ...] = (
        schedule.patches.argument(problem, images, cotangent, parts.strides[1:-2]),
        Struct(integers(*schedule.buffers)),
        cotangent.pointer,
        parts.pointer,
        *integers(parts.strides[0], of="u64"),
        *integers(problem.groups, schedule.lines, schedule.boxes, schedule.share),
        *integers(1, *parts.shape[1:-2], 0, *(axis.padding for axis in axes)),
    )
    return _launch(
        "mma_filter_gradient",
        "filter_gradient.cuh",
        "FilterGradient<Tiles>",
        members,
        schedule,
        Element=c_type(images.dtype),
    )
