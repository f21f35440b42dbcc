"""Rewrites around quantised values: scaled products for the library, and cheap amaxes and casts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from fuselet._compiler.lowering.graph import GemvSum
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
from fuselet._primitives.arithmetic import div, mul
from fuselet._primitives.elementwise import Elementwise, convert
from fuselet._primitives.matmul import swap_last
from fuselet._primitives.movement import (
    Broadcast,
    Transpose,
    broadcast_to,
    concatenate,
    reshape,
    slice_axis,
    transpose,
)
from fuselet._primitives.packing import Saturate, cropped, pack, padded, repeated, saturate, swizzle

_E4M3 = dtypes.float8_e4m3fn
_FP8 = {_E4M3, dtypes.float8_e5m2}
_REACH = 4  # How many maps back a transpose is looked for.

# The rows and the depth that one scale stands for, where 0 is all of them.
_BLOCKS: dict[Scaling, tuple[int, int]] = {
    "tensor": (0, 0),
    "row": (1, 0),
    "1x128": (1, 128),
    "128x128": (128, 128),
    "1x32": (1, 32),
    "1x16": (1, 16),
}
_TILED = ("1x32", "1x16")
_ON_HOPPER: list[tuple[Scaling, Scaling]] = [
    ("row", "row"),
    ("1x128", "128x128"),
    ("128x128", "1x128"),
    ("1x128", "1x128"),
]


def _offered(
    product: ScaledMatmul, operands: Sequence[Array], target: Target
) -> list[tuple[Scaling, Scaling]]:
    """The pairs of scalings that the GPU has for these dtypes, fastest first."""
    data, scales = ({x.dtype for x in pair} for pair in (operands[:2], operands[2:]))
    blackwell = product.blackwell and target.capability >= (10, 0)
    if data == {dtypes.float4_e2m1fn}:
        return [("1x16", "1x16")] * (blackwell and scales == {_E4M3})
    if not data <= _FP8 or _E4M3 not in data or target.capability < (8, 9):
        return []
    if scales == {dtypes.float8_e8m0fnu}:
        return [("1x32", "1x32")] * (blackwell and target.capability < (12, 0))
    return [("tensor", "tensor"), *_ON_HOPPER * target.is_hopper]


def _fits(scaling: Scaling, data: Array, scales: Array) -> bool:
    """Whether each of the scaling's blocks lies within one of the operand's."""
    if scaling == "tensor" or data.ndim > 2:
        return scaling == "tensor" and scales.size == 1
    sizes = zip(data.shape, scales.shape, _BLOCKS[scaling], strict=True)
    return all(whole // count % (size or whole) == 0 for whole, count, size in sizes)


def _laid_out(scaling: Scaling, data: Array, scales: Array) -> tuple[Array, Array]:
    multiple = 128 if scaling in _TILED else 16
    rows, depth = (rounded_up(size, multiple) for size in data.shape[-2:])
    whole = padded(data, (rows, depth))
    if scaling == "tensor":
        return whole, convert(scales, dtypes.float32)
    down, across = _BLOCKS[scaling]
    scales = repeated(scales, (len(data) // down, data.shape[1] // across if across else 1))
    if scaling in _TILED:
        tiles = swizzle(reshape(scales, (1, *scales.shape)))
        return pack(whole) if scaling == "1x16" else whole, tiles
    scales = convert(scales, dtypes.float32)
    if scaling == "128x128":
        return whole, padded(scales, [rounded_up(scales.shape[1], 4)])
    return whole, padded(swap_last(scales), [rows])


def _by_sums(a: Array, b: Array) -> Array:
    """One sum along the weights' rows for each row of `a`. All share one kernel and one reading."""
    weights = convert(b, dtypes.float32)
    rows = (convert(slice_axis(a, 0, row, row + 1), dtypes.float32) for row in range(len(a)))
    return concatenate([reshape(GemvSum((1,))(mul(weights, x)), (1, len(b))) for x in rows], 0)


def _may_be_split(a: Array, b: Array, target: Target) -> bool:
    """Whether a product is deep, and has too few tiles to fill the GPU unless its depth is split.

    With row scales, cuBLASLt is reported to decline such: 256 by 9,216 by 3,072 on an H100.
    """
    tiles = ceiling(len(a), 128) * ceiling(len(b), 128)
    return a.shape[1] > target.tuning.split_k_min_k and tiles < target.sm_count


def _unscaled(product: ScaledMatmul, a: Array, b: Array) -> Array:
    one = broadcast_to(Literal(1, dtypes.float32), (1, 1))
    return product.replace(dtype=dtypes.float32)(a, b, one, one)


def _lower_product(
    target: Target, rewriter: Rewriter, product: ScaledMatmul, *operands: Array
) -> Array | None:
    """Give a product to the library or, if it has few rows, to sums that decode as they read."""
    a, b = operands[:2]
    shape = a.shape[-2], b.shape[-2]
    if not a.size or not b.size:
        return None
    usable = select.scaled_on_tensor_cores(*shape, product.dtype, target.tuning)
    for left, right in _offered(product, operands, target) if usable else ():
        if _fits(left, *operands[::2]) and _fits(right, *operands[1::2]):
            if left == "row" and _may_be_split(a, b, target):
                return product.by(partial(_unscaled, product), operands)
            a, a_scales = _laid_out(left, *operands[::2])
            b, b_scales = _laid_out(right, *operands[1::2])
            fast = product.fast and left in ("tensor", "row")
            call = CublasScaledMatmul(product.dtype, (left, right), fast)
            return cropped(call(a, b, a_scales, b_scales), shape)
    return product.by(_by_sums, operands) if select.scaled_as_gemv(a.type, target.tuning) else None


def _as_the_kernel_reads(v: Array) -> Array:
    """`v[B, S, K, E]` as `[B, E, K, S]`, with keys in the order of `attention/sm90/fp8.cuh`."""
    batches, keys, heads, size = v.shape
    keys = rounded_up(keys, 16)
    runs = reshape(padded(v, (keys, heads, size)), (batches, keys // 16, 2, 4, 2, heads * size))
    # Reordered as they are loaded, and then turned plainly, the bytes can go by tiles.
    ordered = reshape(transpose(runs, (0, 1, 3, 2, 4, 5)), (batches, keys, heads * size))
    return transpose(reshape(swap_last(ordered), (batches, heads, size, keys)), (0, 2, 1, 3))


def _lower_attention(
    target: Target, rewriter: Rewriter, attention: Attention, *operands: Array
) -> Sequence[Array] | None:
    """Other GPUs multiply the same operands in 16 bits, and leave the weights unrounded."""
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
    return call.bind(q, k, _as_the_kernel_reads(v), *operands[3:])


def lowering_rules(target: Target) -> Rules:
    return (
        (ScaledMatmul, partial(_lower_product, target)),
        (Attention, partial(_lower_attention, target)),
    )


def untransposed(rewriter: Rewriter, x: Array, reach: int = _REACH) -> Array | None:
    """The transpose of a matrix, if that is a map of matrices that lie that way, and of scalars."""
    if turn := rewriter.producer(x, Transpose):
        return turn[1][0]
    made = rewriter.producer(x, Elementwise) if reach else None
    if made is None:
        return None
    operands, found = [], False
    for operand in made[1]:
        spread = rewriter.producer(operand, Broadcast)
        if isinstance(operand, Literal) or (spread and not spread[1][0].ndim):
            operands.append(spread[1][0] if spread else operand)
        elif (inner := untransposed(rewriter, operand, reach - 1)) is None:
            return None
        else:
            operands.append(inner)
            found = True
    return made[0](*operands) if found else None


def _cast_as_it_lies(rewriter: Rewriter, cast: Saturate, x: Array) -> Array | None:
    """Moving bytes is cheaper than moving what they are made from, and often cancels."""
    inner = untransposed(rewriter, x) if x.ndim == 2 else None
    return None if inner is None else swap_last(cast(inner))


CASTS: Rules = ((Saturate, _cast_as_it_lies),)
