"""Which convolutions run as implicit GEMMs. The others use im2col and cuBLASLt."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from fuselet._compiler.backend import ExternKernel, Views
from fuselet._compiler.plan import Step, Strided, Target
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._core.dtypes import float32
from fuselet._core.primitive import Primitive
from fuselet._core.types import Type
from fuselet._cuda.kernels.gemm.conv import implicit
from fuselet._cuda.kernels.gemm.conv.images import Axis
from fuselet._cuda.kernels.gemm.mainloop import HALF_FLOATS

_MOST_TAPS = 256  # Their table is an argument of the kernel.
_MOST_PHASES = 16  # Each takes a tensor map if it is of the image, and a launch if of the result.
_MOST_PIXELS = 1 << 28  # Rows count in 32 bits, with those that pad the boxes.


def convolution_kernel(
    primitive: Primitive, operands: Sequence[Type], target: Target
) -> ExternKernel | None:
    """The kernel for a convolution or its filter's gradient, along one or two axes."""
    if not (target.is_hopper and isinstance(primitive, Convolution | FilterGradient)):
        return None
    (images, other), result, axes = operands, primitive.type(*operands), _axes(primitive)
    is_forward = isinstance(primitive, Convolution)
    in_tf32 = is_forward and images.dtype == float32 and not primitive.exact
    is_plain_matmul = math.prod(primitive.taps) == 1 and all(axis == Axis() for axis in axes)
    suits = (
        len(primitive.windows) in (1, 2)
        and primitive.groups == 1
        and images.dtype == other.dtype
        and result.dtype in (images.dtype, float32)
        and (images.dtype in HALF_FLOATS or in_tf32)
        and images.shape[-1] % 8 == other.shape[-1] % 8 == 0
        and all(0 < math.prod(x.shape[:-1]) < _MOST_PIXELS and x.size for x in (*operands, result))
        and math.prod(primitive.taps) <= _MOST_TAPS
        and math.prod(axis.step * axis.period for axis in axes) <= _MOST_PHASES
        and (is_forward or all(axis.spread == 1 for axis in axes))
        and not is_plain_matmul
    )
    return ExternKernel(_convolve if is_forward else _filter_gradient, _reads) if suits else None


def _axes(primitive: Convolution | FilterGradient) -> list[Axis]:
    axes = [Axis(w.stride, w.before, w.dilation, w.spread) for w in primitive.windows]
    return axes if len(axes) > 1 else [Axis(), *axes]


def _planar(view: Strided, height: int) -> Strided:
    """With a height of 1 at that axis, if it has none."""
    if len(view.shape) == 4:
        return view
    shape, strides = ((*x[:height], 1, *x[height:]) for x in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)


def _convolve(
    primitive: Convolution, operands: Views, results: Views, target: Target
) -> Sequence[Step]:
    images, filter, out = map(_planar, (*operands, *results), (1, 0, 1))
    axes, strides, pointer = _axes(primitive), list(filter.strides), filter.pointer
    # TMA needs positive strides, so a reversed filter is slid over the image backwards.
    for n, axis in enumerate(axes):
        if strides[n] < 0:
            last = filter.shape[n] - 1
            pointer += last * strides[n] * filter.dtype.itemsize
            strides[n] *= -1
            padding = axis.padding - last * axis.dilation
            axes[n] = replace(axis, padding=padding, dilation=-axis.dilation)
    filter = replace(filter, pointer=pointer, strides=tuple(strides))
    return implicit.convolve(images, filter, out, axes, target)


def _filter_gradient(
    primitive: FilterGradient, operands: Views, results: Views, target: Target
) -> Sequence[Step]:
    images, cotangent, out = map(_planar, (*operands, *results), (1, 1, 0))
    return implicit.filter_gradient(images, cotangent, out, _axes(primitive), target)


def _reads(primitive: Primitive, position: int, view: Strided, target: Target) -> bool:
    *outer, inner = view.strides
    if isinstance(primitive, Convolution) and position == 1:
        inner, across = sorted(view.strides[-2:])
        outer = [*map(abs, view.strides[:-2]), across]
    steps = [stride for size, stride in zip(view.shape, outer, strict=False) if size > 1]
    is_aligned = view.pointer.offset % 16 == 0 and all(step % 8 == 0 for step in steps)
    return inner == 1 and is_aligned and all(step > 0 for step in steps)
