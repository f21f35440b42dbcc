"""Which kernel runs a convolution or its filter's gradient. The first row that applies decides.

| The convolution                                                  | Runs on                  |
| ---------------------------------------------------------------- | ------------------------ |
| is not for the tensor cores, or has more than three axes         | im2col and a matmul      |
| is on Hopper, has one group, and mostly fills blocks of channels | TMA and `wgmma`          |
| has windows that do not overlap, so im2col only reorders pixels  | a matmul                 |
| is any other                                                     | `mma.sync`, from `sm80/` |

`_cuda/rewrites/convolution.py` pads the channels and lays the filter out as the route needs them.
Convolutions with narrow groups have gone to `_cuda/kernels/depthwise/` before.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Step, Strided, Target
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._core.dtypes import float32
from fuselet._core.integers import rounded_up
from fuselet._core.primitive import Operation, Primitive
from fuselet._core.types import Type
from fuselet._cuda.kernels.gemm.conv import implicit
from fuselet._cuda.kernels.gemm.conv.axes import Axis
from fuselet._cuda.kernels.gemm.conv.output import has_whole_vectors
from fuselet._cuda.kernels.gemm.conv.sm80 import launches
from fuselet._cuda.kernels.gemm.conv.sm80.patches import CHUNK_BYTES, Problem
from fuselet._cuda.kernels.gemm.conv.sm80.schedule import (
    Forward,
    Gradient,
    forward_schedule,
    gradient_schedule,
)
from fuselet._cuda.kernels.gemm.dense import Fused
from fuselet._cuda.kernels.gemm.mainloop import BLOCK, HALF_FLOATS, block_k

_MOST_TAPS = 256  # Their table is an argument of Hopper's kernel.
_MOST_PHASES = 16  # Each takes a tensor map, a launch, or a row of a table.
_MOST_PIXELS = 1 << 28  # Rows and blocks count in 32 bits, with those that pad the boxes.
_MOST_STRIDE = 1 << 31  # Offsets within one image, or within the filter, count in 32 bits.


class KMajorConvolution(Operation):
    """A convolution whose filter comes as `[*taps, O, C / groups]`, so that K is contiguous."""

    convolution: Convolution

    def type(self, image: Type, filter: Type) -> Type:
        return self.convolution.type(image, _swapped_type(filter))


class FilterGradientParts(FilterGradient):
    """Several float32 arrays whose sum is the filter's gradient."""

    parts: int = 1

    def type(self, image: Type, outputs: Type) -> Type:
        return Type((self.parts, *super().type(image, outputs).shape), float32)


class Route(NamedTuple):
    """A kind of kernel, and the sizes to which a group's channels must be padded for it."""

    uses_tma: bool
    inputs: int
    outputs: int


def route(
    primitive: Convolution | FilterGradient, operands: Sequence[Type], target: Target
) -> Route | None:
    (images, other), result, axes = operands, primitive.type(*operands), _axes(primitive)
    is_forward, groups = isinstance(primitive, Convolution), primitive.groups
    outputs, weights = result if is_forward else other, math.prod(primitive.taps) * other.shape[-1]
    suits = (
        len(axes) in (1, 2, 3)
        and images.dtype == other.dtype
        and result.dtype in (images.dtype, float32)
        and (images.dtype in HALF_FLOATS or (images.dtype == float32 and not primitive.exact))
        and all(x.size for x in (*operands, result))
        and max(x.size // x.shape[-1] for x in (images, outputs)) < _MOST_PIXELS
        and max(x.size // x.shape[0] for x in (images, outputs)) < _MOST_STRIDE // 8
        and weights * images.shape[-1] // groups < _MOST_STRIDE // 8
        and (is_forward or all(axis.spread == 1 for axis in axes))
    )
    if not suits:
        return None
    widths = images.shape[-1] // groups, other.shape[-1] // groups
    blocks = rounded_up(widths[0], block_k(images.dtype)) * rounded_up(widths[1], BLOCK)
    if (
        target.is_hopper
        and groups == 1
        and math.prod(widths) >= target.tuning.tma_convolution_min_fill * blocks
        and (is_forward or images.dtype != float32)  # `wgmma` cannot transpose float32.
        and math.prod(primitive.taps) <= _MOST_TAPS
        and math.prod(axis.step * axis.period for axis in axes) <= _MOST_PHASES
        and (math.prod(primitive.taps) > 1 or any(axis.stride > 1 for axis in axes))
    ):
        return Route(True, rounded_up(widths[0], 8), rounded_up(widths[1], 8))
    is_disjoint = all(w.size <= w.stride and w.spread == 1 for w in primitive.windows)
    if is_disjoint or only_spreads(primitive) or max(x.period for x in axes) > _MOST_PHASES:
        return None
    chunk = CHUNK_BYTES // images.dtype.itemsize
    # The forward kernel stores single channels if it must, but a group starts at a whole vector.
    multiple = 8 if groups > 1 else 1 if is_forward else chunk
    return Route(False, rounded_up(widths[0], chunk), rounded_up(widths[1], multiple))


def only_spreads(primitive: Convolution | FilterGradient) -> bool:
    """Whether each output sees at most one pixel, as in the gradient of disjoint windows."""
    return all(w.stride == 1 and w.size == w.reach <= w.spread for w in primitive.windows)


def convolution_kernel(
    primitive: Primitive, operands: Sequence[Type], target: Target
) -> ExternKernel | None:
    """Some of these kernels run only once the late rules have rewritten the primitive."""
    if isinstance(primitive, KMajorConvolution):
        found = route(primitive.convolution, (operands[0], _swapped_type(operands[1])), target)
    elif isinstance(primitive, Convolution | FilterGradient):
        found = route(primitive, operands, target)
    else:
        return None
    if not found:
        return None
    if isinstance(primitive, FilterGradient):
        return ExternKernel(_tma_gradient if found.uses_tma else _mma_gradient, _reads)
    steps = _tma_convolve if found.uses_tma else _mma_convolve
    # On Hopper, the epilogue of one tile hides behind the mainloop of the next.
    hidden = operands[1].size * operands[1].dtype.itemsize // found.outputs * found.uses_tma
    tuning, fuses = target.tuning, partial(_fuses_epilogue, found)
    cost = tuning.convolution_epilogue_max_cost + hidden // tuning.hidden_instruction_k_bytes
    return ExternKernel(steps, _reads, _writes, fuses, epilogue_max_cost=cost)


def _axes(primitive: Convolution | FilterGradient) -> list[Axis]:
    return [Axis(w.stride, w.before, w.dilation, w.spread) for w in primitive.windows]


def _swapped_type(filter: Type) -> Type:
    return filter.with_shape((*filter.shape[:-2], *filter.shape[:-3:-1]))


def _unwrapped(primitive: Primitive, filter: Strided) -> tuple[Convolution, Strided]:
    """The convolution itself, and its filter as `[*taps, C / groups, O]`."""
    if isinstance(primitive, Convolution):
        return primitive, filter
    assert isinstance(primitive, KMajorConvolution)
    shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (filter.shape, filter.strides))
    return primitive.convolution, replace(filter, shape=shape, strides=strides)


def _planar(view: Strided, height: int) -> Strided:
    """With a height of 1 at that axis, if it has none."""
    if len(view.shape) > 3:
        return view
    shape, strides = ((*x[:height], 1, *x[height:]) for x in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)


def _planar_axes(primitive: Convolution | FilterGradient) -> list[Axis]:
    return [Axis()] * (len(primitive.windows) == 1) + _axes(primitive)


def _tma_convolve(
    primitive: Primitive,
    operands: Views,
    results: Views,
    target: Target,
    fused: Fused | None = None,
) -> Sequence[Step]:
    convolution, filter = _unwrapped(primitive, operands[1])
    images, filter, out = map(_planar, (operands[0], filter, *results), (1, 0, 1))
    axes, strides, pointer = _planar_axes(convolution), list(filter.strides), filter.pointer
    # TMA needs positive strides, so a reversed filter is slid over the image backwards.
    for n, axis in enumerate(axes):
        if strides[n] < 0:
            last = filter.shape[n] - 1
            pointer += last * strides[n] * filter.dtype.itemsize
            strides[n] *= -1
            padding = axis.padding - last * axis.dilation
            axes[n] = replace(axis, padding=padding, dilation=-axis.dilation)
    filter = replace(filter, pointer=pointer, strides=tuple(strides))
    return implicit.convolve(images, filter, out, axes, target, fused=fused)


def _tma_gradient(
    primitive: FilterGradient, operands: Views, results: Views, target: Target
) -> Sequence[Step]:
    images, cotangent, out = map(_planar, (*operands, *results), (1, 1, 0))
    return implicit.filter_gradient(images, cotangent, out, _planar_axes(primitive), target)


def _forward(convolution: Convolution, images: Strided, filter: Strided, target: Target) -> Forward:
    out = images.shape[0], *convolution.places(images.shape)
    problem = Problem.of(out, filter.shape, _axes(convolution), convolution.groups, images.dtype)
    return forward_schedule(problem, target)


def gradient_of(
    gradient: FilterGradient, images: Type | Strided, outputs: Type | Strided, target: Target
) -> Gradient:
    filter = *gradient.taps, images.shape[-1] // gradient.groups, outputs.shape[-1]
    problem = Problem.of(outputs.shape, filter, _axes(gradient), gradient.groups, images.dtype)
    return gradient_schedule(problem, target)


def _mma_convolve(
    primitive: Primitive,
    operands: Views,
    results: Views,
    target: Target,
    fused: Fused | None = None,
) -> Sequence[Step]:
    images, (convolution, filter) = operands[0], _unwrapped(primitive, operands[1])
    schedule = _forward(convolution, images, filter, target)
    return [launches.convolve(images, filter, results[0], _axes(convolution), schedule, fused)]


def _mma_gradient(
    gradient: FilterGradientParts, operands: Views, results: Views, target: Target
) -> Sequence[Step]:
    (images, outputs), axes = operands, _axes(gradient)
    schedule = gradient_of(gradient, images, outputs, target)
    return [launches.filter_gradient(images, outputs, results[0], axes, schedule)]


def _reads(primitive: Primitive, position: int, view: Strided, target: Target) -> bool:
    (*outer, inner), sizes = view.strides, (1, *view.shape[1:])
    if position == 1 and not isinstance(primitive, FilterGradient):
        sizes = view.shape
        outer = list(map(abs, outer[:-1])) + outer[-1:]
        if isinstance(primitive, Convolution):
            inner, outer[-1] = sorted(view.strides[-2:])
        if len(outer) == 4 and min(view.shape[:2]) > 1 and outer[0] != outer[1] * view.shape[1]:
            return False  # TMA reads a filter's depth and height as one axis.
    steps = [stride for size, stride in zip(view.shape, outer, strict=False) if size > 1]
    starts = view.pointer.offset, *(step * view.dtype.itemsize for step in steps)
    is_aligned = all(start % CHUNK_BYTES == 0 for start in starts)
    reach = max(abs(stride) * size for size, stride in zip(sizes, view.strides, strict=True))
    return (
        inner == 1 and is_aligned and 2 * reach < _MOST_STRIDE and all(step > 0 for step in steps)
    )


def _writes(primitive: Primitive, position: int, view: Strided, target: Target) -> bool:
    """Neighbouring threads hold neighbouring channels, and also neighbouring pixels of a row."""
    convolution, _ = _unwrapped(primitive, view)
    fills_sectors = view.dtype == float32 and convolution.windows[-1].spread == 1
    is_coalesced = has_whole_vectors(view, 8) or (view.strides[-2] == 1 and fills_sectors)
    return is_coalesced and max(view.strides) < _MOST_STRIDE


def _fuses_epilogue(
    found: Route, primitive: Primitive, operands: Views, paired: bool, target: Target
) -> bool:
    images, (convolution, filter) = operands[0], _unwrapped(primitive, operands[1])
    if paired or filter.shape[-1] // convolution.groups % 8:
        return False
    size = images.shape[0] * math.prod(convolution.places(images.shape)) * filter.shape[-1]
    if size < target.tuning.convolution_epilogue_min_elements:
        return False
    if found.uses_tma:
        return convolution.dtype in HALF_FLOATS and all(x.period == 1 for x in _axes(convolution))
    warps, itemsize = (
        _forward(convolution, images, filter, target).warps,
        convolution.dtype.itemsize,
    )
    return warps.lanes(itemsize) * itemsize == CHUNK_BYTES
