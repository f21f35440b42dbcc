"""Puts float32 convolutions into the forms that run as implicit GEMMs.

    conv(x, w)           =>  conv(x, a copy of w whose input channels are contiguous)
    filter_grad(x, g)    =>  filter_grad(concat([x_hi, x_hi, x_lo]), concat([g_hi, g_lo, g_hi]))

In TF32, the tensor cores need both operands to be contiguous along K. For the filter gradient, K
is the pixels, which are not. So it runs in bfloat16, on the high and low parts of its operands.
"""

from __future__ import annotations

import math
from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Op, Rewriter, Rules
from fuselet._composite.convolution import Convolution, FilterGradient
from fuselet._control.barrier import Barrier
from fuselet._core.array import Array
from fuselet._core.dtypes import bfloat16, float32
from fuselet._core.types import Type
from fuselet._cuda.kernels.gemm.conv.select import convolution_kernel
from fuselet._cuda.rewrites.matmul import k_major
from fuselet._primitives.arithmetic import absolute, sub
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.movement import Transpose, concatenate


def _transpose_filter(
    target: Target, rewriter: Rewriter, convolution: Convolution, image: Array, filter: Array
) -> Array | None:
    types, rank = [image.type, filter.type], filter.ndim
    if image.dtype != float32 or not convolution_kernel(convolution, types, target):
        return None
    match rewriter.producer(filter, Transpose):
        case Op(Transpose(order=order), [source]) if rewriter.producer(source, Barrier):
            if order == (*range(rank - 2), rank - 1, rank - 2):  # It is such a copy already.
                return None
    return convolution(image, k_major(filter))


def _high_and_low(x: Array) -> tuple[Array, Array, Array]:
    """`x` rounded to bfloat16, the same with 0 for inf and NaN, and the error of that rounding."""
    high = convert(x, bfloat16)
    is_finite = less(absolute(high), math.inf)
    low = convert(sub(x, convert(high, float32)), bfloat16)
    return high, select(is_finite, high, 0), select(is_finite, low, 0)


def _split_filter_gradient(
    target: Target, rewriter: Rewriter, gradient: FilterGradient, image: Array, outputs: Array
) -> Array | None:
    """`(a + b)(c + d)` without the term `bd` still keeps more bits than TF32 does."""
    has_few_taps = math.prod(gradient.taps) < target.tuning.bf16_filter_gradient_min_taps
    if image.dtype != float32 or gradient.exact or has_few_taps:
        return None
    tripled = [Type((3 * x.shape[0], *x.shape[1:]), bfloat16) for x in (image, outputs)]
    if not convolution_kernel(gradient, tripled, target):
        return None
    (a, finite_a, b), (c, finite_c, d) = _high_and_low(image), _high_and_low(outputs)
    return gradient(concatenate([a, finite_a, b], 0), concatenate([c, d, finite_c], 0))


def early_rules(target: Target) -> Rules:
    return ((FilterGradient, partial(_split_filter_gradient, target)),)


def late_rules(target: Target) -> Rules:
    return ((Convolution, partial(_transpose_filter, target)),)
