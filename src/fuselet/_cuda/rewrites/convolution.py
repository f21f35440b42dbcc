"""Rewrites of float32 convolutions, into the forms that run as implicit products.

In TF32 the tensor cores need both operands contiguous along the axis that is summed over.
"""

from __future__ import annotations

import math
from functools import partial

from fuselet._compiler.plan import Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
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
    """Give the filter a copy whose input channels are contiguous."""
    if image.dtype != float32 or not convolution_kernel(
        convolution, [image.type, filter.type], target
    ):
        return None
    if made := rewriter.producer(filter, Transpose):
        copy, rank = rewriter.producer(made[1][0], Barrier), filter.ndim
        if copy and made[0].order == (*range(rank - 2), rank - 1, rank - 2):
            return None
    return convolution(image, k_major(filter))


def _parts(x: Array) -> tuple[Array, Array, Array]:
    """A value in bfloat16, the same if it is finite, and what rounding left over."""
    high = convert(x, bfloat16)
    is_finite = less(absolute(high), math.inf)
    low = convert(sub(x, convert(high, float32)), bfloat16)
    return high, select(is_finite, high, 0), select(is_finite, low, 0)


def _split_filter_gradient(
    target: Target, rewriter: Rewriter, gradient: FilterGradient, image: Array, outputs: Array
) -> Array | None:
    """It sums over pixels, which are not contiguous. So it takes three products in bfloat16.

    `(a + b)(c + d)` without `bd` keeps more bits than TF32. The three are parts of one batch.
    """
    if (
        image.dtype != float32
        or gradient.exact
        or math.prod(gradient.taps) < target.tuning.bf16_filter_gradient_min_taps
    ):
        return None
    tripled = [Type((3 * x.shape[0], *x.shape[1:]), bfloat16) for x in (image, outputs)]
    if not convolution_kernel(gradient, tripled, target):
        return None
    (a, finite_a, b), (c, finite_c, d) = _parts(image), _parts(outputs)
    return gradient(concatenate([a, finite_a, b], 0), concatenate([c, d, finite_c], 0))


def early_rules(target: Target) -> Rules:
    return ((FilterGradient, partial(_split_filter_gradient, target)),)


def late_rules(target: Target) -> Rules:
    return ((Convolution, partial(_transpose_filter, target)),)
