"""The formats: FP8 with one scale or with blocks, MXFP8, and NVFP4."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from fuselet import _formats, lax, random
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._composite.scaled_matmul import decoded
from fuselet._core import dtypes
from fuselet._core.array import Array
from fuselet._core.integers import ceiling, rounded_up
from fuselet._core.source import located
from fuselet._core.typing import DTypeLike
from fuselet._formats import Block
from fuselet._primitives import packing
from fuselet._primitives.elementwise import stop_gradient
from fuselet._primitives.packing import largest
from fuselet.quant._array import QuantizedArray, Quantizer, quantize
from fuselet.quant._layouts import FP8, as_wide_floats, hadamard_transform, one_of_dtypes


def checked_block(name: str, block: Any) -> Block:
    sizes = tuple(block) if isinstance(block, tuple | list) else ()
    if len(sizes) != 2 or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise ValueError(located(f"`{name}` must be two sizes, such as (1, 128), not {block!r}."))
    return sizes[0], sizes[1]


def shared_amax(x: Array, axis_name: Hashable) -> Array:
    amax = _formats.tensor_amax(x)
    return amax if axis_name is None else lax.pmax(amax, axis_name)


@dataclass(frozen=True)
class ScaledFormat(Quantizer):
    """A format whose data and scales a scaled matmul takes as they are."""

    @property
    def _scaled_block(self) -> Block | None:
        """What one entry of `scale` stands for; None if that is everything."""
        return None

    def _values(self, q: QuantizedArray) -> Array:
        return q.data

    def _factors(self, q: QuantizedArray, k: int) -> tuple[Array, Array]:
        """The data, padded to `k` and to whole blocks, and scales of the same rank."""
        data = packing.padded(self._values(q), [k])
        if self._scaled_block is None:
            return data, q.scale.reshape(*q.scale.shape, *[1] * (q.ndim - q.scale.ndim))
        rows, size = self._scaled_block
        if rows > 1:
            data = packing.padded(data, [rounded_up(data.shape[-2], rows), k])
        return data, packing.padded(q.scale, [k // size], 1)

    def dequantize(self, q: QuantizedArray) -> Array:
        _, size = self._scaled_block or (1, 1)
        data, scales = (
            x.astype(dtypes.float32) for x in self._factors(q, rounded_up(q.length, size))
        )
        values = _formats.scaled_within(data, packing.repeated(scales, data.shape), q.dtype)
        return packing.cropped(values, q.shape)

    def _holding(self, x: Array, data: Array, *scales: Array) -> QuantizedArray:
        return QuantizedArray(data, *scales, quantizer=self, shape=x.shape, dtype=x.dtype)

    def _check(self, x: Array, block: Block = (1, 1), multiplier: Array | None = None) -> None:
        if block[0] > 1 and x.ndim < 2:
            raise ValueError(located(f"blocks of {block} need a matrix, not {x.type}."))
        if multiplier is not None:
            raise ValueError(located(f"{type(self).__name__} takes no `multiplier`."))


@dataclass(frozen=True)
class _Float8(ScaledFormat):
    dtype: DTypeLike = dtypes.float8_e4m3fn

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", one_of_dtypes("`dtype`", self.dtype, FP8))

    def transposed(self, q: QuantizedArray) -> QuantizedArray | None:
        block = self._scaled_block
        if block and block[0] != block[1]:
            return None
        scale, axis = q.scale.mT if block else q.scale, -3 - q.axis
        return QuantizedArray(
            q.data.mT, scale, quantizer=self, shape=q.shape, dtype=q.dtype, axis=axis
        )


@dataclass(frozen=True)
class Float8Quantizer(_Float8):
    """FP8 with one scale, from the `multiplier` that the caller gives. Outliers saturate."""

    def quantize(self, x: Array, *, multiplier: Array | None = None, **_: Any) -> QuantizedArray:
        if multiplier is None:
            advice = "Float8CurrentScalingQuantizer finds its own."
            raise ValueError(located(f"Float8Quantizer needs `multiplier=`. {advice}"))
        return self._holding(x, _formats.encoded(x, multiplier, self.dtype), 1 / multiplier)


@dataclass(frozen=True)
class Float8CurrentScalingQuantizer(_Float8):
    """FP8 with one scale, which takes the array's own amax to the largest value.

    `quantize` saturates an infinity, as the format's test vectors require. In a recipe and in
    `fake_quantize` it becomes NaN.
    """

    pow2_scale: bool = False
    amax_epsilon: float = 0.0

    def quantize(
        self, x: Array, *, multiplier: Array | None = None, axis_name: Hashable = None, **_: Any
    ) -> QuantizedArray:
        self._check(x, multiplier=multiplier)
        multiplier = self._multiplier(x, axis_name)
        return self._holding(x, _formats.saturated(x, multiplier, self.dtype), 1 / multiplier)

    def _multiplier(self, x: Array, axis_name: Hashable) -> Array:
        amax = shared_amax(stop_gradient(x), axis_name)
        top = largest(self.dtype)
        return _formats.multiplier_for(amax, top, self.pow2_scale, self.amax_epsilon)


@eager_jit
def quantize_keeping_overflow(
    x: Array,
    quantizer: Quantizer,
    *,
    axis: int = -1,
    multiplier: Array | None = None,
    key: Array | None = None,
    axis_name: Hashable = None,
) -> QuantizedArray:
    """As `quantize`, but no format makes an infinity finite, since training must notice one."""
    if type(quantizer) is Float8CurrentScalingQuantizer:
        multiplier = quantizer._multiplier(as_wide_floats("an array to quantise", x), axis_name)
        quantizer = Float8Quantizer(quantizer.dtype)
    return quantize(x, quantizer, axis=axis, multiplier=multiplier, key=key, axis_name=axis_name)


@dataclass(frozen=True)
class Float8BlockQuantizer(_Float8):
    """FP8 with a float32 scale for each block. Hopper multiplies 1x128, 128x128 and whole rows."""

    block: Block = (1, 128)
    pow2_scale: bool = True
    amax_epsilon: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "block", checked_block("block", self.block))

    @property
    def _scaled_block(self) -> Block:
        return self.block

    def quantize(self, x: Array, *, multiplier: Array | None = None, **_: Any) -> QuantizedArray:
        self._check(x, self.block, multiplier)
        blocks = _formats.in_blocks(x, self.block)
        amax, top = _formats.block_amax(blocks), largest(self.dtype)
        multiplier = _formats.multiplier_for(amax, top, self.pow2_scale, self.amax_epsilon)
        data = _formats.saturated(blocks, _formats.per_block(multiplier), self.dtype)
        # An overflow makes its block's scale NaN, which costs less than a test of each element.
        scale = 1 / multiplier + amax * 0
        return self._holding(x, _formats.from_blocks(data, self.block[0], x.shape), scale)


@dataclass(frozen=True)
class MXFP8Quantizer(_Float8):
    """FP8 with a power of two for each 32 values, rounded up so that nothing saturates."""

    @property
    def _scaled_block(self) -> Block:
        return 1, 32

    def quantize(self, x: Array, *, multiplier: Array | None = None, **_: Any) -> QuantizedArray:
        self._check(x, multiplier=multiplier)
        return self._holding(x, *_formats.quantize_mxfp8(x, self.dtype))


def _piecewise_amax(x: Array) -> Array:
    piece = math.gcd(x.shape[-1], 128)
    return _formats.block_amax(x.reshape(x.size // piece, piece))


def _rotated(x: Array) -> tuple[Array, int]:
    """The Hadamard transform, which can quadruple a value, and the unit that keeps it in range."""
    if x.dtype == dtypes.float16:  # It has no range to spare at its lower end either.
        return hadamard_transform(x.astype(dtypes.float32)), 1
    return hadamard_transform(x * 0.25), 4


def _stochastically_rounded(y: Array, key: Array) -> Array:
    """One of the two FP4 neighbours of `y`, with a probability that keeps the mean."""
    spacing = jnp.where(abs(y) < 2, 0.5, jnp.where(abs(y) < 4, 1, 2)).astype(y.dtype)
    steps = y / spacing
    below = jnp.floor(steps)
    rises = random.uniform(key, y.shape, y.dtype) < steps - below
    return jnp.where(rises, below + 1, below) * spacing


@dataclass(frozen=True)
class NVFP4Quantizer(ScaledFormat):
    """Packed FP4 with an e4m3 scale for each 16 values, and one float32 scale over those.

    With `block=(16, 16)` a tile's rows share their scale. `rht` applies `hadamard_transform` first,
    and `stochastic_rounding` needs a key. A `multiplier` replaces `2688 / amax`.
    """

    block: Block = (1, 16)
    rht: bool = False
    stochastic_rounding: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "block", checked_block("block", self.block))
        if self.block not in ((1, 16), (16, 16)):
            raise ValueError(located(f"NVFP4's `block` is (1, 16) or (16, 16), not {self.block}."))

    @property
    def _scaled_block(self) -> Block:
        return 1, 16

    def _values(self, q: QuantizedArray) -> Array:
        return packing.unpack(q.data)

    def quantize(
        self,
        x: Array,
        *,
        multiplier: Array | None = None,
        key: Array | None = None,
        axis_name: Hashable = None,
    ) -> QuantizedArray:
        self._check(x, self.block)
        if self.stochastic_rounding and key is None:
            raise ValueError(located("stochastic rounding needs a `key=`."))
        rows, across = self.block[0], ceiling(x.shape[-1], 16)
        y, unit = _rotated(packing.padded(x, [across * 16])) if self.rht else (x, 1)
        if multiplier is None:
            # Amaxes of short pieces fuse with the transform's tiles, rowwise or columnwise.
            peaks = _piecewise_amax(y) if self.rht else y
            amax = shared_amax(peaks, axis_name)
            multiplier = _formats.multiplier_for(amax, _formats.NVFP4_RANGE / unit)
        global_scale, per_unit = 1 / multiplier, multiplier * (_formats.SIXTH * unit)

        def rule(amax: Array) -> tuple[Array, Array]:
            scale = packing.saturate(amax * per_unit, dtypes.float8_e4m3fn)
            inverse = 1 / (scale.astype(dtypes.float32) * (global_scale / unit))
            return scale, jnp.minimum(inverse, _formats.LARGEST_FLOAT)

        def rounded(half: Array, side: int) -> Array:
            if key is None or not self.stochastic_rounding:
                return half
            return _stochastically_rounded(half, random.fold_in(key, side))

        data, scale = _formats.quantize_fp4_pairs(_formats.in_blocks(y, self.block), rule, rounded)
        if rows > 1:
            scale = packing.cropped(jnp.repeat(scale, rows, -2), (x.shape[-2], across))
        data = _formats.from_blocks(data, rows, (*x.shape[:-1], across * 8))
        return self._holding(x, data, scale, global_scale)

    def dequantize(self, q: QuantizedArray) -> Array:
        values = decoded(self._values(q), q.scale)
        values = hadamard_transform(values, inverse=True) if self.rht else values
        factor = jnp.full(values.shape, global_factor(q), dtypes.float32)
        return packing.cropped(_formats.scaled_within(values, factor, q.dtype), q.shape)


def global_factor(q: QuantizedArray) -> Array | float:
    """The global scale, shaped to broadcast over an array of `q`'s rank."""
    if q.global_scale is None:
        return 1.0
    return q.global_scale.reshape(*q.global_scale.shape, *[1] * (q.ndim - q.global_scale.ndim))
