"""Runs a large matmul of integers on the int8 tensor cores, exactly.

    a @ b    for uint8    =>    (a - 128) @ (b - 128) + 128 * (a's row sums + b's column sums) - ...
    a @ b    for int16    =>    a0 @ b0 + (a0 @ b1 + a1 @ b0 << 8) + (a1 @ b1 << 16) + ...

Each operand is a constant plus its *limbs*, which are int8 digits in base 256. Products of limbs
that lie above the result's width are left out, so int32 takes ten and int64 takes 36.
"""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from fuselet._compiler.rewrites.rewriter import Rewriter
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.dtypes import DType
from fuselet._core.integers import rounded_up
from fuselet._cuda.kernels.gemm.select import ALIGNED_BYTES, CublasScaledMatmul
from fuselet._primitives.arithmetic import add, mul
from fuselet._primitives.bits import bit_xor, shift_left, shift_right_logical
from fuselet._primitives.elementwise import Convert, convert
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import (
    Reshape,
    Transpose,
    View,
    concatenate,
    reduce_sum,
    reshape,
    slice_axis,
)
from fuselet._primitives.packing import cropped, padded

# cuBLASLt may saturate where it should wrap, and a sum of this many products never has to.
_LONGEST_K = (1 << 17) - ALIGNED_BYTES


def narrowest(rewriter: Rewriter, x: Array) -> Array:
    """The same integers, without the conversions that only widened them."""
    if (view := rewriter.producer(x, View)) and isinstance(view.primitive, Reshape | Transpose):
        source = narrowest(rewriter, *view.operands)
        return x if source.dtype == x.dtype else view.primitive(source)
    if conversion := rewriter.producer(x, Convert):
        (source,) = conversion.operands
        if source.dtype not in dtypes.FLOATS and np.can_cast(source.dtype, x.dtype):
            return narrowest(rewriter, source)
    return convert(x, dtypes.int8) if x.dtype == dtypes.bool_ else x


def _limbs(x: Array, most: int) -> tuple[list[Array], int]:
    """The lowest limbs and the constant. An unsigned byte is its limb plus 128."""
    limbs, offset, count = [], 0, min(x.dtype.itemsize, most)
    for place in range(count):
        limb = convert(shift_right_logical(x, 8 * place) if place else x, dtypes.int8)
        if place < count - 1 or (x.dtype in dtypes.UNSIGNED and count < most):
            limb, offset = bit_xor(limb, -128), offset + (128 << 8 * place)
        limbs.append(limb)
    return limbs, offset


def _byte_product(wide: DType, left: list[Array], right: list[Array]) -> Array:
    """The sum of the products of int8 matrices [..., M, K] and [..., N, K]."""
    last, (m, k), n = left[0].ndim - 1, left[0].shape[-2:], right[0].shape[-2]
    depth, columns = (rounded_up(size, ALIGNED_BYTES) for size in (k, n))
    a = concatenate([padded(x, (m, depth)) for x in left], last)
    b = concatenate([padded(x, (columns, depth)) for x in right], last)
    product, length = CublasScaledMatmul(dtypes.int32), a.shape[-1]
    spans = ((start, min(start + _LONGEST_K, length)) for start in range(0, length, _LONGEST_K))
    parts = (product(*[slice_axis(x, last, *span) for x in (a, b)]) for span in spans)
    return cropped(reduce(add, (convert(part, wide) for part in parts)), (m, n))


def on_tensor_cores(a: Array, b: Array, wide: DType, result_bytes: int) -> Array:
    """`a @ b` in the signed type `wide`, of which only the lowest `result_bytes` are right."""
    b = swap_last(b)
    (left, a_offset), (right, b_offset) = _limbs(a, result_bytes), _limbs(b, result_bytes)
    terms = []
    for place in range(min(len(left) + len(right) - 1, result_bytes)):
        pairs = [(x, right[place - i]) for i, x in enumerate(left) if 0 <= place - i < len(right)]
        term = _byte_product(wide, *map(list, zip(*pairs, strict=True)))
        terms.append(shift_left(term, 8 * place) if place else term)

    def wrapped(value: int) -> int:
        return int(np.array(value % 2**64, np.uint64).astype(wide))

    row_sums = partial(reduce_sum, axes=[a.ndim - 1])
    if b_offset:
        sums = add(row_sums(convert(a, wide)), wrapped(-a_offset * a.shape[-1]))
        terms.append(mul(reshape(sums, (*sums.shape, 1)), wrapped(b_offset)))
    if a_offset:
        sums = row_sums(convert(b, wide))
        terms.append(mul(reshape(sums, (*sums.shape[:-1], 1, sums.shape[-1])), wrapped(a_offset)))
    return reduce(add, terms)
