"""Hands depthwise convolutions, and those with narrow groups, to their own kernels.

    conv(x, w)                 =>      narrow_convolution(x, w)
    filter_gradient(x, g)      =>      narrow_convolution(x, g).sum(0)

Each block stores one part of a filter's gradient. Their sum has a fixed order, and fuses with what
follows it.
"""

from __future__ import annotations

from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._core.array import Array
from fuselet._core.dtypes import float32
from fuselet._core.types import Type
from fuselet._cuda.kernels.depthwise.select import NarrowConvolution, schedule_of
from fuselet._primitives.elementwise import convert
from fuselet._primitives.movement import reduce_sum


def _scheduled(
    target: Target,
    rewriter: Rewriter,
    primitive: Convolution | FilterGradient,
    images: Array,
    other: Array,
) -> Array | None:
    if (schedule := schedule_of(primitive, images.type, other.type, target)) is None:
        return None
    result = primitive.type(images.type, other.type)
    if isinstance(primitive, Convolution):
        return NarrowConvolution(schedule, result)(images, other)
    parts = NarrowConvolution(schedule, Type((schedule.parts(target), *result.shape), float32))
    return convert(reduce_sum(parts(images, other), [0]), result.dtype)


def rules(target: Target) -> Rules:
    return (((Convolution, FilterGradient), partial(_scheduled, target)),)
