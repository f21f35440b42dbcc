"""The building blocks of the formats, for exchanging bytes with another library."""

from __future__ import annotations

import math

from fuselet import _formats, lax
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core import dtypes
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_axis
from fuselet._core.dtypes import DType
from fuselet._core.integers import rounded_up
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._primitives import packing
from fuselet._primitives.elementwise import bitcast
from fuselet.lax._arguments import as_dtype

FP8 = (dtypes.float8_e4m3fn, dtypes.float8_e5m2)
_FLIPPED = 0b1101_0111_1110_1000  # Bit n is set if the Hadamard transform negates element n.


def one_of_dtypes(name: str, dtype: DTypeLike, allowed: tuple[DType, ...]) -> DType:
    found = as_dtype(dtype)
    if found not in allowed:
        raise TypeError(located(f"{name} must be {' or '.join(map(str, allowed))}, not {found}."))
    return found


def as_wide_floats(name: str, x: ArrayLike) -> Array:
    """An array that can be quantised."""
    x = as_array(x)
    one_of_dtypes(name, x.dtype, (dtypes.bfloat16, dtypes.float16, dtypes.float32, dtypes.float64))
    return x


def as_scalar(name: str, value: ArrayLike) -> Array:
    """A Python number, or an array of one float32, as a float32 scalar."""
    value = as_array(value)
    if value.size != 1:
        raise ValueError(located(f"{name} must be one number, not {value.type}."))
    if not value.weak_type:
        one_of_dtypes(name, value.dtype, (dtypes.float32,))
    return value.astype(dtypes.float32).reshape(())


@eager_jit
def saturating_cast(x: ArrayLike, dtype: DTypeLike) -> Array:
    """Round to the nearest finite FP8 or FP4 value, where `astype` might give NaN or infinity."""
    dtype = one_of_dtypes("`dtype`", dtype, (*FP8, dtypes.float4_e2m1fn))
    return packing.saturate(as_array(x), dtype)


@eager_jit
def pack_fp4(x: ArrayLike) -> Array:
    """Two FP4 values a byte along the last axis, the first in the low bits. Others are rounded."""
    x = as_array(x)
    _formats.check_whole_blocks(x, 2)
    fp4 = dtypes.float4_e2m1fn
    return packing.pack(x if x.dtype == fp4 else packing.saturate(x, fp4))


@eager_jit
def unpack_fp4(data: ArrayLike) -> Array:
    """The float4_e2m1fn values of packed bytes."""
    data = jnp.atleast_1d(data)
    one_of_dtypes("packed FP4 data", data.dtype, (dtypes.uint8,))
    return packing.unpack(data)


@eager_jit
def swizzle_scales(scale: ArrayLike) -> Array:
    """One-byte scales `[..., rows, blocks]` as the flat tiles of 128 by 4 that cuBLASLt reads."""
    scale = as_array(scale)
    if scale.ndim < 2 or scale.dtype.itemsize != 1:
        raise ValueError(located(f"only matrices of bytes can be swizzled, not {scale.type}."))
    return packing.swizzle(scale.reshape(math.prod(scale.shape[:-2]), *scale.shape[-2:]))


@eager_jit
def unswizzle_scales(flat: ArrayLike, rows: int, cols: int) -> Array:
    """Undo `swizzle_scales`. If `flat` holds several matrices, they are stacked."""
    flat, size = as_array(flat), packing.swizzled_size(rows, cols)
    if flat.ndim != 1 or size <= 0 or flat.size % size:
        raise ValueError(located(f"{rows} by {cols} scales take {size} bytes, not {flat.type}."))
    matrices = packing.unswizzle(flat, rows, cols)
    return matrices[0] if flat.size == size else matrices


@eager_jit
def hadamard_transform(x: ArrayLike, axis: int = -1, *, inverse: bool = False) -> Array:
    """Mix each run of 16 along an axis by an orthogonal matrix, which spreads outliers."""
    x = as_wide_floats("`x`", x)
    rows = jnp.moveaxis(x, as_axis(axis, x.ndim), -1)
    _formats.check_whole_blocks(rows, 16)
    row, column = jnp.arange(16)[:, None], jnp.arange(16)
    common = row & column
    common ^= common >> 2  # Its parity, in a form that a kernel works out from each bit alone.
    flips = common ^ common >> 1 ^ _FLIPPED >> (column if inverse else row)
    matrix = jnp.where(flips & 1 == 1, -0.25, 0.25)
    # This avoids a matmul, since every device sums a short axis in order and gets the same bits.
    # With no extent along the last axis, the matrix becomes constants instead of being stored.
    shape = x.size // 16, 16, 16, 1
    values = lax.broadcast_in_dim(rows.reshape(shape[:2]), shape, (0, 1)).astype(dtypes.float32)
    runs = (values * lax.broadcast_in_dim(matrix, shape, (1, 2))).sum(1)
    return jnp.moveaxis(runs.astype(x.dtype).reshape(rows.shape), -1, axis)


@eager_jit
def fused_relu2_quantize(
    x: ArrayLike, sf_scale: ArrayLike, sf_vec_size: int = 16
) -> tuple[Array, Array]:
    """`relu(x) ** 2` in NVFP4: packed data `[M, N / 2]`, and swizzled e4m3 scales, both as bytes.

    `sf_scale` is a multiplier, normally `2688 / amax`. A value is `data * scale / sf_scale`.
    """
    x, multiplier = as_array(x), as_scalar("`sf_scale`", sf_scale)
    one_of_dtypes("`x`", x.dtype, (dtypes.float16, dtypes.bfloat16))
    if x.ndim != 2 or sf_vec_size != 16:
        given = f"{x.type} and sf_vec_size={sf_vec_size}"
        raise ValueError(located(f"fused_relu2_quantize needs a matrix and 16, not {given}."))
    _formats.check_whole_blocks(x, 16)

    def rule(amax: Array) -> tuple[Array, Array]:
        scale = packing.saturate(multiplier * (amax * _formats.SIXTH), dtypes.float8_e4m3fn)
        return scale, jnp.where(amax == 0, 0, 1 / (scale.astype(amax.dtype) * (1 / multiplier)))

    # The input is padded to whole tiles of scales, so that the same kernel writes the padding.
    blocks = _formats.in_blocks(x, (1, 16))
    rows, across, _ = blocks.shape
    whole = packing.padded(blocks, (rounded_up(rows, 128), rounded_up(across, 4), 16))
    positive = jnp.maximum(whole, 0)
    data, scales = _formats.quantize_fp4_pairs(positive * positive, rule)
    is_real = packing.padded(jnp.ones((rows, across), bool), scales.shape)
    codes = jnp.where(is_real, bitcast(scales, dtypes.uint8), 0)
    return packing.cropped(data, (rows, across, 8)).reshape(rows, across * 8), swizzle_scales(codes)
