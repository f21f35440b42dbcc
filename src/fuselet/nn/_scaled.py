"""Block-scaled matmuls. Operands are decoded first where the tensor cores lack their format."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fuselet import _formats, lax
from fuselet._api.custom import custom_vjp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.scaled_matmul import scaled_dot
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.options import one_of
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives.arithmetic import absolute, mul
from fuselet._primitives.elementwise import convert, less, select
from fuselet._primitives.movement import reshape, transpose, without
from fuselet.lax._arguments import as_dtype
from fuselet.lax._products import DotDimensionNumbers, paired_axes


@dataclass
class BlockScaleConfig:
    """How one operand of `scaled_dot_general` is quantised."""

    mode: str
    block_size: int
    data_type: DTypeLike
    scale_type: DTypeLike
    global_scale: Array | None
    infer_only: bool = False


def get_scaled_dot_general_config(
    mode: Literal["nvfp4", "mxfp8"], global_scale: Array | None = None
) -> BlockScaleConfig:
    """The configuration of a format. NVFP4's values are decoded by `global_scale`, 1 by default."""
    one_of("get_scaled_dot_general_config", "mode", mode, ["nvfp4", "mxfp8"])
    if mode == "mxfp8":
        return BlockScaleConfig(mode, 32, dtypes.float8_e4m3fn, dtypes.float8_e8m0fnu, None)
    scale = lax.full((1,), 1, dtypes.float32) if global_scale is None else global_scale
    return BlockScaleConfig(mode, 16, dtypes.float4_e2m1fn, dtypes.float8_e4m3fn, scale)


@eager_jit
def scaled_matmul(
    lhs: ArrayLike,
    rhs: ArrayLike,
    lhs_scales: ArrayLike,
    rhs_scales: ArrayLike,
    preferred_element_type: DTypeLike = np.float32,
) -> Array:
    """`[B, M, K]` times `[B, N, K]` to `[B, M, N]`, with scales `[B, M, S]` and `[B, N, S]`.

    Each scale multiplies `K / S` consecutive values. Accumulation is in float32.
    """
    a, b, a_scales, b_scales = operands = list(map(as_array, (lhs, rhs, lhs_scales, rhs_scales)))
    fits = all(x.ndim == 3 for x in operands) and a.shape[::2] == b.shape[::2]
    runs = a_scales.shape[-1] if fits else 0
    expected = [(*x.shape[:2], runs) for x in (a, b)]
    if not runs or a.shape[2] % runs or [a_scales.shape, b_scales.shape] != expected:
        needs = "[B, M, K], [B, N, K], [B, M, S] and [B, N, S], where S divides K"
        raise ValueError(
            located(f"scaled_matmul needs {needs}; not {[x.shape for x in operands]}.")
        )
    dtype = as_dtype(preferred_element_type)
    if len(a) != 1:
        return scaled_dot(a, b, a_scales, b_scales, dtype)
    # Tensor cores take block scales only for single matrices.
    a, b, a_scales, b_scales = (reshape(x, x.shape[1:]) for x in operands)
    return reshape(scaled_dot(a, b, a_scales, b_scales, dtype), (1, len(a), len(b)))


def _quantized_matmul(
    a: Array, b: Array, configs: Sequence[BlockScaleConfig], scales: Sequence[Array]
) -> Array:
    """`[B, M, K]` times `[B, N, K]` in float32, after quantising both along K."""
    for x, config in zip((a, b), configs, strict=True):
        _formats.check_whole_blocks(x, config.block_size)
    (a, a_scales), (b, b_scales) = (
        _formats.quantize_nvfp4_by_division(x, scale, config.block_size)
        if config.mode == "nvfp4"
        else _formats.quantize_mxfp8(x, as_dtype(config.data_type), config.block_size)
        for x, config, scale in zip((a, b), configs, scales, strict=True)
    )
    return mul(scaled_matmul(a, b, a_scales, b_scales), mul(*scales))


def _differentiable_matmul(a: Array, b: Array, configs: Sequence[BlockScaleConfig]) -> Array:
    left, right, gradient = configs

    @custom_vjp
    def matmul(a: Array, b: Array, scales: list[Array]) -> Array:
        return _quantized_matmul(a, b, (left, right), scales[:2])

    def operand_gradient(
        dy: Array, x: Array, other: Array, scales: Sequence[Array], side: int
    ) -> Array:
        if gradient.mode == "mxfp8":
            pair = (gradient, configs[1 - side]), (scales[2], scales[1 - side])
            return convert(_quantized_matmul(dy, other.mT, *pair), x.dtype)
        limit = mul(scales[side], _formats.NVFP4_RANGE)
        clipped = less(limit, absolute(convert(x, dtypes.float32)))
        dx = lax.dot_general(dy, other, (((2,), (1,)), ((0,), (0,))), None, x.dtype)
        return select(clipped, 0, dx)

    def backward(saved: tuple[Array, Array, list[Array]], dy: Array) -> tuple[Array, Array, None]:
        a, b, scales = saved
        da = operand_gradient(dy, a, b, scales, 0)
        return da, operand_gradient(dy.mT, b, a, scales, 1), None

    matmul.defvjp(lambda *operands: (matmul(*operands), operands), backward)
    given = (c.global_scale if c.mode == "nvfp4" else None for c in configs)
    scales = (convert(as_array(1.0 if s is None else s), dtypes.float32) for s in given)
    result: Array = matmul(a, b, [reshape(scale, ()) for scale in scales])
    return result


def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    preferred_element_type: DTypeLike = np.float32,
    configs: Sequence[BlockScaleConfig] | None = None,
    implementation: Literal["cudnn"] | None = None,
) -> Array:
    """`lax.dot_general` of operands quantised by `configs`: one for each, and one for the gradient.

    MXFP8 quantises the backward matmuls too. NVFP4 does not, and gives values that it clipped a
    gradient of zero. Without `configs`, nothing is quantised.
    """
    if implementation is not None:
        warnings.warn("`implementation` has no effect; leave it out.", DeprecationWarning, 2)
    if configs is None:
        return lax.dot_general(lhs, rhs, dimension_numbers, None, preferred_element_type)
    dtype = as_dtype(preferred_element_type)
    if dtype not in (dtypes.float32, dtypes.bfloat16, dtypes.float16):
        raise TypeError(located(f"a scaled matmul is float32, bfloat16 or float16, not {dtype}."))
    if len(configs) != 3 or not {config.mode for config in configs} <= {"mxfp8", "nvfp4"}:
        needs = "three from get_scaled_dot_general_config: for lhs, rhs and the gradient"
        raise ValueError(located(f"`configs` must be {needs}."))
    operands, sizes = [as_array(lhs), as_array(rhs)], []
    contracted, batch = paired_axes(dimension_numbers, operands[0].type, operands[1].type)
    for side, x in enumerate(operands):
        free = without(range(x.ndim), [*batch[side], *contracted[side]])
        groups = batch[side], free, contracted[side]
        sizes.append([[x.shape[axis] for axis in group] for group in groups])
        ordered = transpose(x, [axis for group in groups for axis in group])
        operands[side] = reshape(ordered, list(map(math.prod, sizes[side])))
    if sizes[0][::2] != sizes[1][::2]:
        raise TypeError(located(f"the axes that {dimension_numbers} pairs differ in size."))
    matmul = _differentiable_matmul(operands[0], operands[1], configs)
    return convert(reshape(matmul, (*sizes[0][0], *sizes[0][1], *sizes[1][1])), dtype)
