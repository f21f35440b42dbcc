"""Which convolutions have narrow groups, and which of the two kernels runs them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Step, Strided, Target
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._core.dtypes import bfloat16, float16, float32
from fuselet._core.primitive import Operation
from fuselet._core.types import Type
from fuselet._cuda.kernels.depthwise.direct import Direct, direct
from fuselet._cuda.kernels.depthwise.problem import Problem
from fuselet._cuda.kernels.depthwise.tensor_cores import TensorCores, tensor_cores
from fuselet._cuda.kernels.gemm.dense import Fused

# Places, and offsets within one padded image, count in 32 bits. So do those that fill up a tile.
_MOST_ELEMENTS = 1 << 29
_WIDEST = 32  # The weights of a wider group do not fit in the registers.
_HELD_BESIDE_AN_EPILOGUE = 64  # More registers of weights would leave it too few.


class NarrowConvolution(Operation):
    """A convolution that has a schedule, or float32 parts whose sum is its filter's gradient."""

    schedule: Direct | TensorCores
    result: Type

    def type(self, images: Type, other: Type) -> Type:
        return self.result


def schedule_of(
    primitive: Convolution | FilterGradient, images: Type, other: Type, target: Target
) -> Direct | TensorCores | None:
    result, tuning = primitive.type(images, other), target.tuning
    floats = {images.dtype, result.dtype} <= {bfloat16, float16, float32}
    if not (floats and images.size and other.size and result.size and len(primitive.windows) <= 3):
        return None
    problem = Problem.of(primitive, images, other)
    narrow, wide = sorted((problem.inputs, problem.outputs))
    pixels = math.prod(max(x.extent, x.length * x.window.spread) for x in problem.axes)
    places = problem.batch * math.prod(axis.places for axis in problem.axes)
    if max(pixels * problem.groups * wide, places) >= _MOST_ELEMENTS:
        return None
    if problem.groups == 1 and wide > 1:
        return None
    may_round = images.dtype != float32 or not primitive.exact
    suits_tensor_cores = may_round and narrow % 8 == wide % 8 == 0 and wide <= _WIDEST
    if suits_tensor_cores and (found := tensor_cores(problem, target)):
        return found
    is_narrow = narrow <= tuning.depthwise_max_narrow_side or wide <= tuning.depthwise_max_wide_side
    return direct(problem, target) if is_narrow else None


def _steps(
    primitive: NarrowConvolution,
    operands: Views,
    results: Views,
    target: Target,
    fused: Fused | None = None,
) -> Sequence[Step]:
    return [primitive.schedule.launch(operands, results[0], target, fused)]


def _reads(primitive: NarrowConvolution, position: int, view: Strided, target: Target) -> bool:
    *outer, inner = view.strides
    starts = view.pointer.offset, *(step * view.dtype.itemsize for step in outer)
    has_vectors = inner == 1 and all(start % 16 == 0 for start in starts)
    problem = primitive.schedule.problem
    if position == 1:  # The tensor cores' weights are loaded once, one by one.
        is_near = view.pointer.buffer.type.size < _MOST_ELEMENTS
        suits = has_vectors or isinstance(primitive.schedule, TensorCores)
        return problem.is_forward and is_near and suits
    extents = (x.extent * outer[x.number + 1] for x in problem.axes if x.number is not None)
    return has_vectors and min(outer) >= 0 and max([outer[0], *extents]) < _MOST_ELEMENTS


def _fuses(primitive: NarrowConvolution, operands: Views, paired: bool, target: Target) -> bool:
    schedule = primitive.schedule
    has_room = isinstance(schedule, Direct) or schedule.held <= _HELD_BESIDE_AN_EPILOGUE
    return schedule.problem.is_forward and has_room and not paired


def narrow_kernel(target: Target) -> ExternKernel:
    cost = target.tuning.depthwise_epilogue_max_cost
    return ExternKernel(_steps, _reads, fuses_epilogue=_fuses, epilogue_max_cost=cost)
