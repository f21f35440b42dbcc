"""Chooses the boxes and slabs of `tensor_cores.cuh`, and launches it."""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

from fuselet._compiler.backend import Views
from fuselet._compiler.plan import Launch, Strided, Target
from fuselet._core.integers import ceiling, rounded_up
from fuselet._core.types import Shape
from fuselet._cuda.kernels.depthwise.problem import Problem, even_piece
from fuselet._cuda.kernels.gemm.dense import Fused
from fuselet._cuda.launch import launch

_HEADER = "depthwise/tensor_cores.cuh"
_WARPS = 8
_SLAB_BYTES = 128
_RESERVED_BYTES = 1024  # The shared memory that the driver takes for each block.
_HELD = 80  # With this many registers of weights or sums, two blocks still share an SM.
_MOST_HELD, _MOST_WARPS = 128, 12
_SIDES = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256)


class TensorCores(NamedTuple):
    """How the work is shared out. The header explains each part."""

    problem: Problem
    slab: int
    panels: int
    warps: int
    held: int  # The registers that a thread keeps from box to box.
    box: Shape = ()

    @property
    def boxes(self) -> int:
        places = (axis.places for axis in self.problem.axes)
        return self.problem.batch * math.prod(map(ceiling, places, self.box))

    @property
    def sides(self) -> list[int]:
        """Those of the pixels under a box."""
        windows = zip((axis.window for axis in self.problem.axes), self.box, strict=True)
        return [(side - 1) * w.stride + w.reach for w, side in windows]

    @property
    def shared_bytes(self) -> int:
        """This follows `Cells` and the two kernels."""
        problem, size, places = self.problem, self.problem.dtype.itemsize, math.prod(self.box)
        (*rows, columns), read = self.sides, 16 if problem.is_forward else 8 * size
        pitch = (self.slab * problem.inputs * size // read | 1) * read
        pixels = math.prod(rows) * (columns * pitch + (self.box[-1] - columns) * pitch % 128)
        results = places * (self.slab * problem.outputs // 8 | 1) * 8
        if problem.is_forward:
            return 2 * pixels + results * problem.result_dtype.itemsize
        return 2 * (pixels + results * size + 4 * rounded_up(places, 16)) + 8 * size

    def fitting(self, target: Target) -> int:
        """How many blocks an SM's shared memory holds."""
        return (target.shared_bytes + _RESERVED_BYTES) // (self.shared_bytes + _RESERVED_BYTES)

    def resident(self, target: Target) -> int:
        by_registers = (1 << 16) // (32 * self.warps * max(self.held + 34, 80))
        return max(min(by_registers, self.fitting(target)), 1)

    def parts(self, target: Target) -> int:
        slabs = ceiling(self.problem.groups, self.slab)
        return even_piece(self.boxes, self.resident(target) * target.sm_count // slabs)

    def cost(self, target: Target) -> int:
        """It counts the cells that are moved, and the rounds that the busiest SM makes."""
        slabs, places = ceiling(self.problem.groups, self.slab), rounded_up(math.prod(self.box), 16)
        each = math.prod(self.sides) + 2 * places + target.tuning.narrow_groups_box_cost
        return rounded_up(self.boxes * slabs, 2 * target.sm_count) * each

    def launch(self, operands: Views, out: Strided, target: Target, fused: Fused | None) -> Launch:
        problem, threads, lanes = self.problem, 32 * self.warps, 16 // out.dtype.itemsize
        depth, height, width = zip(problem.axes, self.box, strict=True)
        axes = {"Depth": depth, "Height": height, "Width": width}
        sizes = {"SLAB": self.slab, "PANELS": self.panels, "THREADS": threads, "LANES": lanes}
        kind = "narrow_groups" if problem.is_forward else "narrow_groups_filter"
        method = "convolve" if problem.is_forward else "filter_gradient"
        epilogue = fused.make(self.parts(target), lanes) if fused else None
        source, arguments = problem.interface(axes, operands, out, epilogue, **sizes)
        return launch(
            kind,
            _HEADER,
            f"depthwise::TensorCores<Shape>::{method}(...)",
            {**arguments, "u32 boxes": self.boxes},
            ceiling(problem.groups, self.slab) * self.parts(target),
            threads,
            preamble=source,
            bounds=f"{threads}, {self.resident(target)}",
            shared_bytes=max(self.shared_bytes, 4 * lanes * threads),  # For the epilogue's sums.
            slow_to_compile=True,
        )


def _among_warps(problem: Problem) -> TensorCores:
    size, panels, rows = problem.dtype.itemsize, problem.outputs // 8, problem.taps * problem.inputs
    most = max(_SLAB_BYTES // size // max(problem.inputs, problem.outputs), 1)
    slab = even_piece(problem.groups, most)
    if problem.is_forward:
        words = rows * size // 16
        sharing = (n for n in range(1, panels + 1) if panels % n == 0 and n * words <= _HELD)
        own = max(sharing, default=1)
        across = slab * panels // own
        return TensorCores(problem, slab, own, max(_WARPS // across, 1) * across, own * words)
    strips = ceiling(rows, 16)
    own = min(_HELD // (4 * panels), ceiling(strips, _WARPS // slab))
    held = own * (4 * panels + size // 2) + 2 * panels
    return TensorCores(problem, slab, panels, slab * ceiling(strips, own), held)


@lru_cache(256)
def tensor_cores(problem: Problem, target: Target) -> TensorCores | None:
    """A group's inputs and outputs are multiples of 8, up to 32."""
    work = _among_warps(problem)
    if work.held > _MOST_HELD or work.warps > _MOST_WARPS:
        return None
    sides = (sorted({even_piece(axis.places, n) for n in _SIDES}) for axis in problem.axes)
    boxed = (work._replace(box=box) for box in itertools.product(*sides))
    fitting = (x for x in boxed if x.fitting(target) >= 2)
    return min(fitting, key=lambda x: x.cost(target), default=None)
