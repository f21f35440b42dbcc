"""The rules of the scaled FP8 and FP4 formats. Blocks run along the last axis.

A multiplier encodes and a scale decodes: a value is `data * scale`. All arithmetic is float32 in
the order written, because another order would change bytes at rounding ties.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.integers import ceiling
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._primitives.arithmetic import absolute, add, div, maximum, minimum, mul, sub
from fuselet._primitives.bits import bit_and, shift_left, shift_right_logical
from fuselet._primitives.elementwise import (
    bitcast,
    convert,
    equal,
    less,
    less_equal,
    not_equal,
    select,
)
from fuselet._primitives.movement import move_axis, reshape
from fuselet._primitives.packing import cropped, evens_and_odds, largest, padded, paired, saturate
from fuselet._primitives.reduction import reduce_max

Block = tuple[int, int]  # Rows, and elements of each.

LARGEST_FLOAT = largest(dtypes.float32)
NVFP4_RANGE = 448 * 6  # The largest scale times the largest datum.
SIXTH = float(np.float32(1) / np.float32(6))
_MANTISSA_BITS = 23
_HALF_OF_LEAST_NORMAL = 1 << (_MANTISSA_BITS - 1)  # The bits of 2**-127 as a float32.


def in_blocks(x: Array, block: Block) -> Array:
    """`[..., R, K]` as `[..., R / rows, K / size, rows * size]`, with zeros to fill the edges."""
    rows, size = block
    across = ceiling(x.shape[-1], size)
    if rows == 1:
        return reshape(padded(x, [across * size]), (*x.shape[:-1], across, size))
    stack, down = x.shape[:-2], ceiling(x.shape[-2], rows)
    tiles = reshape(padded(x, [down * rows, across * size]), (*stack, down, rows, across, size))
    return reshape(move_axis(tiles, x.ndim, x.ndim - 1), (*stack, down, across, rows * size))


def from_blocks(blocks: Array, rows: int, shape: Shape) -> Array:
    """Undo `in_blocks`."""
    *stack, across, count = blocks.shape
    if rows == 1:
        return cropped(reshape(blocks, (*stack, across * count)), shape)
    tiles = reshape(blocks, (*stack, across, rows, count // rows))
    lines = move_axis(tiles, len(stack), len(stack) + 1)
    return cropped(reshape(lines, (*stack[:-1], stack[-1] * rows, across * count // rows)), shape)


def tensor_amax(x: Array) -> Array:
    """The greatest magnitude as float32, or 0 if there is no element."""
    return maximum(convert(reduce_max(absolute(x), range(x.ndim)), dtypes.float32), 0)


def block_amax(blocks: Array) -> Array:
    """The greatest magnitude in each block, as float32."""
    return reduce_max(absolute(convert(blocks, dtypes.float32)), [blocks.ndim - 1])


def per_block(values: Array) -> Array:
    """One value per block, shaped to broadcast over the blocks' elements."""
    return reshape(values, (*values.shape, 1))


def is_usable(amax: Array) -> Array:
    """Whether a multiplier can be made from it: not if it is 0, infinite or NaN."""
    return bit_and(less(0, amax), less(amax, math.inf))


def multiplier_for(amax: Array, top: float, pow2: bool = False, epsilon: float = 0.0) -> Array:
    """The factor that takes `amax` to `top`, or the power of two below that."""
    amax = maximum(amax, epsilon) if epsilon else amax
    multiplier = select(is_usable(amax), minimum(div(top, amax), LARGEST_FLOAT), 1)
    if not pow2:
        return multiplier
    exponent = bit_and(bitcast(multiplier, dtypes.uint32), 0xFF << _MANTISSA_BITS)
    return bitcast(exponent, dtypes.float32)


def nan_for_infinity(x: Array) -> Array:
    """A saturating cast keeps NaN, but would make an overflow look like an ordinary value."""
    return add(x, mul(x, 0))


def saturated(x: Array, multiplier: Array, dtype: DType) -> Array:
    """`x * multiplier` in a narrow dtype. Even an infinity becomes the largest value."""
    return saturate(mul(convert(x, dtypes.float32), multiplier), dtype)


def encoded(x: Array, multiplier: Array, dtype: DType) -> Array:
    """`x * multiplier` in a narrow dtype. Finite values saturate, and infinities become NaN."""
    return saturated(nan_for_infinity(convert(x, dtypes.float32)), multiplier, dtype)


def scaled_within(values: Array, scales: Array, dtype: DType) -> Array:
    """The float32 product, held at the limit of `dtype` where only rounding took it beyond.

    Rounding never doubles a value, so a product whose half is out of range is left to overflow.
    """
    limit = min(largest(dtype), LARGEST_FLOAT)
    product, half = mul(values, scales), mul(values, mul(scales, 0.5))
    held = maximum(minimum(product, limit), -limit)
    return select(less_equal(absolute(half), limit), held, product)


def quantize_mxfp8(
    x: Array, dtype: DType = dtypes.float8_e4m3fn, size: int = 32
) -> tuple[Array, Array]:
    """FP8 data and e8m0 scales: powers of two, rounded up so that no finite value saturates.

    A block with an infinity gets the largest scale, by which that value decodes to infinity again.
    """
    blocks = in_blocks(x, (1, size))
    ratio = mul(block_amax(blocks), 1 / largest(dtype))
    bits = bitcast(ratio, dtypes.uint32)
    # Any bit of the mantissa carries into the exponent. Code 0 is 2**-127, which is subnormal.
    rounded_up = shift_right_logical(add(bits, (1 << _MANTISSA_BITS) - 1), _MANTISSA_BITS)
    code = select(less_equal(bits, _HALF_OF_LEAST_NORMAL), 0, minimum(rounded_up, 254))
    inverse = select(
        equal(code, 254), _HALF_OF_LEAST_NORMAL, shift_left(sub(254, code), _MANTISSA_BITS)
    )
    invalid = not_equal(ratio, ratio)
    multiplier = select(invalid, ratio, bitcast(inverse, dtypes.float32))
    scales = bitcast(convert(select(invalid, 255, code), dtypes.uint8), dtypes.float8_e8m0fnu)
    return from_blocks(saturated(blocks, per_block(multiplier), dtype), 1, x.shape), scales


def quantize_fp4_pairs(
    blocks: Array,
    scale_and_multiplier: Callable[[Array], tuple[Array, Array]],
    rounded: Callable[[Array, int], Array] = lambda y, side: y,
) -> tuple[Array, Array]:
    """Packed e2m1 data, and the scales that a rule gives for each block's amax.

    The two halves of a byte are worked on side by side, so a block is one row of one kernel.
    """
    halves = [convert(half, dtypes.float32) for half in evens_and_odds(blocks)]
    amax = reduce_max(maximum(*map(absolute, halves)), [blocks.ndim - 1])
    scales, multiplier = scale_and_multiplier(nan_for_infinity(amax))
    low, high = (
        saturate(rounded(mul(half, per_block(multiplier)), side), dtypes.float4_e2m1fn)
        for side, half in enumerate(halves)
    )
    return paired(low, high), scales


def quantize_nvfp4_by_division(
    x: Array, global_scale: Array, size: int = 16
) -> tuple[Array, Array]:
    """e2m1 data and e4m3 scales of `x / global_scale`, in the order of steps that JAX takes."""
    blocks = nan_for_infinity(convert(in_blocks(x, (1, size)), dtypes.float32))
    blocks = div(blocks, reshape(convert(global_scale, dtypes.float32), ()))
    scales = saturate(div(block_amax(blocks), largest(dtypes.float4_e2m1fn)), dtypes.float8_e4m3fn)
    data = saturate(div(blocks, per_block(convert(scales, dtypes.float32))), dtypes.float4_e2m1fn)
    return from_blocks(data, 1, x.shape), scales


def check_whole_blocks(x: Array, size: int) -> None:
    if not x.ndim or x.shape[-1] % size:
        advice = f"Pad it to a multiple of {size}."
        raise ValueError(
            located(f"blocks of {size} do not fill the last axis of {x.type}. {advice}")
        )
