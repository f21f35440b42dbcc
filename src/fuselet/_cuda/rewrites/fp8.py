"""Lowers scaled FP8 and FP4 matmuls and FP8 attention, and moves casts in front of transposes.

    scaled_matmul(a, b, scales)    =>  cublas_scaled_matmul(padded a and b, scales in its layout)
    saturate(x.T * scale, e4m3)    =>  saturate(x * scale, e4m3).T

A scaled matmul that no rule here takes is decomposed into a plain matmul of decoded operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from fuselet._compiler.plan import Scaling, Target
from fuselet._compiler.rewrites.rewriter import Rewriter, Rules
from fuselet._composite.attention.primitives import Attention
from fuselet._composite.scaled_matmul import ScaledMatmul
from fuselet._core import dtypes
from fuselet._core.array import Array, Literal
from fuselet._core.integers import ceiling, rounded_up
from fuselet._cuda.kernels.attention.select import Fp8Attention
from fuselet._cuda.kernels.gemm import select
from fuselet._cuda.kernels.gemm.select import CublasScaledMatmul
from fuselet._cuda.rewrites.attention import with_tables
from fuselet._primitives.arithmetic import div, mul
from fuselet._primitives.elementwise import Elementwise, convert
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import (
    Broadcast,
    Transpose,
    broadcast_to,
    reshape,
    slice_axis,
    transpose,
)
from fuselet._primitives.packing import Saturate, cropped, pack, padded, repeated, saturate, swizzle

_E4M3 = dtypes.float8_e4m3fn
_FP8 = {_E4M3, dtypes.float8_e5m2}
_MAX_LOOKBACK = 4  # The search for a transpose goes back through this many pointwise operations.

# The block that shares one scale, as (rows, K). A 0 stands for the whole axis.
_BLOCKS: dict[Scaling, tuple[int, int]] = {
    "tensor": (0, 0),
    "row": (1, 0),
    "1x128": (1, 128),
    "128x128": (128, 128),
    "1x32": (1, 32),
    "1x16": (1, 16),
}
_SWIZZLED = ("1x32", "1x16")
_ON_HOPPER: list[tuple[Scaling, Scaling]] = [
    ("row", "row"),
    ("1x128", "128x128"),
    ("128x128", "1x128"),
    ("1x128", "1x128"),
]


def _supported_scalings(
    matmul: ScaledMatmul, operands: Sequence[Array], target: Target
) -> list[tuple[Scaling, Scaling]]:
    """The pairs of scalings that the GPU has for these dtypes, fastest first."""
    data, scales = ({x.dtype for x in pair} for pair in (operands[:2], operands[2:]))
    blackwell = matmul.blackwell and target.capability >= (10, 0)
    if data == {dtypes.float4_e2m1fn}:
        return [("1x16", "1x16")] * (blackwell and scales == {_E4M3})
    if not data <= _FP8 or _E4M3 not in data or target.capability < (8, 9):
        return []
    if scales == {dtypes.float8_e8m0fnu}:
        return [("1x32", "1x32")] * (blackwell and target.capability < (12, 0))
    return [("tensor", "tensor"), *_ON_HOPPER * target.is_hopper]


def _fits(scaling: Scaling, data: Array, scales: Array) -> bool:
    """Whether each block of a scaling lies within a block that shares one of `scales`."""
    if scaling == "tensor" or data.ndim > 2:
        return scaling == "tensor" and scales.size == 1
    sizes = zip(data.shape, scales.shape, _BLOCKS[scaling], strict=True)
    return all(whole // count % (size or whole) == 0 for whole, count, size in sizes)


def _in_cublas_layout(scaling: Scaling, data: Array, scales: Array) -> tuple[Array, Array]:
    multiple = 128 if scaling in _SWIZZLED else 16
    rows, k = (rounded_up(size, multiple) for size in data.shape[-2:])
    whole = padded(data, (rows, k))
    if scaling == "tensor":
        return whole, convert(scales, dtypes.float32)
    block_rows, block_k = _BLOCKS[scaling]
    scales = repeated(scales, (len(data) // block_rows, data.shape[1] // block_k if block_k else 1))
    if scaling in _SWIZZLED:
        tiles = swizzle(reshape(scales, (1, *scales.shape)))
        return pack(whole) if scaling == "1x16" else whole, tiles
    scales = convert(scales, dtypes.float32)
    if scaling == "128x128":
        return whole, padded(scales, [rounded_up(scales.shape[1], 4)])
    return whole, padded(swap_last(scales), [rows])


def _needs_split_k(a: Array, b: Array, target: Target) -> bool:
    """Whether a matmul has a long K, and too few tiles to fill the GPU without split-K.

    With row scales, cuBLASLt is reported to decline these, such as 256 x 9,216 x 3,072 on an H100.
    """
    tiles = ceiling(len(a), 128) * ceiling(len(b), 128)
    return a.shape[1] > target.tuning.split_k_min_k and tiles < target.sm_count


def _unscaled(matmul: ScaledMatmul, a: Array, b: Array) -> Array:
    one = broadcast_to(Literal(1, dtypes.float32), (1, 1))
    return matmul.replace(dtype=dtypes.float32)(a, b, one, one)


def _lower_scaled_matmul(
    target: Target, rewriter: Rewriter, matmul: ScaledMatmul, *operands: Array
) -> Array | None:
    a, b = operands[:2]
    shape = a.shape[-2], b.shape[-2]
    if not a.size or not b.size:
        return None
    usable = select.scaled_on_tensor_cores(*shape, matmul.dtype, target.tuning)
    for left, right in _supported_scalings(matmul, operands, target) if usable else ():
        if _fits(left, *operands[::2]) and _fits(right, *operands[1::2]):
            if left == "row" and _needs_split_k(a, b, target):
                return matmul.via(partial(_unscaled, matmul), operands)
            a, a_scales = _in_cublas_layout(left, *operands[::2])
            b, b_scales = _in_cublas_layout(right, *operands[1::2])
            fast = matmul.fast and left in ("tensor", "row")
            call = CublasScaledMatmul(matmul.dtype, (left, right), fast)
            return cropped(call(a, b, a_scales, b_scales), shape)
    return None


def _transposed_values(v: Array) -> Array:
    """`v[B, S, K, E]` as `[B, E, K, S]`, with keys in the order of `attention/sm90/fp8.cuh`."""
    batches, keys, heads, size = v.shape
    keys = rounded_up(keys, 16)
    runs = reshape(padded(v, (keys, heads, size)), (batches, keys // 16, 2, 4, 2, heads * size))
    # Reordering the keys first leaves a plain transpose, which the tiled transpose kernel can run.
    ordered = reshape(transpose(runs, (0, 1, 3, 2, 4, 5)), (batches, keys, heads * size))
    return transpose(reshape(swap_last(ordered), (batches, heads, size, keys)), (0, 2, 1, 3))


def _lower_attention(
    target: Target, rewriter: Rewriter, attention: Attention, *operands: Array
) -> Sequence[Array] | None:
    """Only Hopper has this kernel. Other GPUs multiply in 16 bits, and do not round the softmax."""
    scales = attention.options.named(operands).scales
    if scales is None or not (target.is_hopper and attention.options.fused):
        return None
    multipliers = reshape(div(1, scales), (len(scales), 3, 1, 1))
    q, k, v = (
        saturate(mul(convert(x, dtypes.float32), slice_axis(multipliers, 1, n, n + 1)), _E4M3)
        for n, x in enumerate(operands[:3])
    )
    q, k = (padded(x, [rounded_up(x.shape[3], 16)]) for x in (q, k))
    call = Fp8Attention(attention.options, tuple(attention.types(*(x.type for x in operands))))
    return with_tables(
        call, attention.plain(operands), [q, k, _transposed_values(v), *operands[3:]]
    )


def lowering_rules(target: Target) -> Rules:
    return (
        (ScaledMatmul, partial(_lower_scaled_matmul, target)),
        (Attention, partial(_lower_attention, target)),
    )


def untransposed(rewriter: Rewriter, x: Array, lookback: int = _MAX_LOOKBACK) -> Array | None:
    """`x.T` without a transpose, if `x` is a pointwise function of transposes and scalars."""
    if transposed := rewriter.producer(x, Transpose):
        return transposed.operands[0]
    op = rewriter.producer(x, Elementwise) if lookback else None
    if op is None:
        return None
    operands, found = [], False
    for operand in op.operands:
        broadcast = rewriter.producer(operand, Broadcast)
        if isinstance(operand, Literal) or (broadcast and not broadcast.operands[0].ndim):
            operands += broadcast.operands if broadcast else [operand]
        elif (inner := untransposed(rewriter, operand, lookback - 1)) is None:
            return None
        else:
            operands.append(inner)
            found = True
    return op.primitive(*operands) if found else None


def _cast_before_transpose(rewriter: Rewriter, cast: Saturate, x: Array) -> Array | None:
    """Bytes are cheaper to transpose than the wider values, and the transpose often cancels."""
    inner = untransposed(rewriter, x) if x.ndim == 2 else None
    return None if inner is None else swap_last(cast(inner))


CASTS: Rules = ((Saturate, _cast_before_transpose),)
