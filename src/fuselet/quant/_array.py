"""Quantised arrays, the base of the formats that make them, and the functions that use both."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core import pytree
from fuselet._core.array import Array
from fuselet._core.axes import as_axis
from fuselet._core.dtypes import DType
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike, DTypeLike
from fuselet._module import Module, changed, field
from fuselet._primitives.elementwise import stop_gradient
from fuselet.lax._arguments import as_dtype
from fuselet.quant._layouts import as_scalar, as_wide_floats, swizzle_scales


@dataclass(frozen=True)
class Quantizer:
    """A format. For a new one, make a frozen dataclass with `quantize` and `dequantize`."""

    def quantize(
        self,
        x: Array,
        *,
        multiplier: Array | None = None,
        key: Array | None = None,
        axis_name: Hashable = None,
    ) -> QuantizedArray:
        """Encode `x`, with blocks along its last axis."""
        raise NotImplementedError(f"{type(self).__name__} must define `quantize`.")

    def dequantize(self, q: QuantizedArray) -> Array:
        """Decode what `quantize` made."""
        raise NotImplementedError(f"{type(self).__name__} must define `dequantize`.")

    def transposed(self, q: QuantizedArray) -> QuantizedArray | None:
        """The same values blocked along the other matrix axis, if transposing is enough."""
        return None

    def update_quantized(self, x: ArrayLike, old: QuantizedArray, **options: Any) -> QuantizedArray:
        """`x` in this format, with the shape, axis and dtype of `old`. `options` are `quantize`'s.

        Under `jit`, a donated `old` gives the result its memory.
        """
        if jnp.shape(x) != old.shape:
            raise ValueError(located(f"the new values must be {old.shape}, not {jnp.shape(x)}."))
        return changed(quantize(x, self, axis=old.axis, **options), dtype=old.dtype)


class QuantizedArray(Module):
    """An immutable pytree that stands for `data * scale * global_scale`. It is never trained.

    The axis that was blocked comes last in `data` and `scale`, and `axis` counts it from the end.
    """

    _keeps_dtypes = True

    data: Array = field(trainable=False)
    scale: Array = field(trainable=False)
    global_scale: Array | None = field(trainable=False)
    quantizer: Quantizer = field(static=True)
    dtype: DType = field(static=True)
    axis: int = field(static=True)
    length: int = field(static=True)  # The other sizes are `data`'s, so `vmap` and `scan` work.

    def __init__(
        self,
        data: Array,
        scale: Array,
        global_scale: Array | None = None,
        *,
        quantizer: Quantizer,
        shape: Sequence[int],
        dtype: DTypeLike,
        axis: int = -1,
    ) -> None:
        self.data, self.scale, self.global_scale = data, scale, global_scale
        self.quantizer, self.dtype = quantizer, as_dtype(dtype)
        self.axis = as_axis(axis, len(shape)) - len(shape)
        self.length = shape[axis]

    @property
    def shape(self) -> Shape:
        """The shape of the values that it stands for."""
        others, place = self.data.shape[:-1], self.ndim + self.axis
        return (*others[:place], self.length, *others[place:])

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.data.ndim

    @property
    def size(self) -> int:
        """The number of values that it stands for."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The memory of the data and the scales."""
        return sum(leaf.nbytes for leaf in pytree.flatten(self)[0])

    @property
    def mT(self) -> QuantizedArray:
        """The same bytes, read with the last two axes exchanged."""
        if self.ndim < 2 or self.axis < -2:
            raise ValueError(located("mT needs an array quantised along one of its last two axes."))
        return along(self, -3 - self.axis)

    def dequantize(self, dtype: DTypeLike | None = None) -> Array:
        """The values, by default in the dtype that they came from."""
        values = self.quantizer.dequantize(along(self, -1))
        return jnp.moveaxis(values, -1, self.axis).astype(self.dtype if dtype is None else dtype)

    def swizzled_scale(self) -> Array:
        """The scales of MXFP8 or NVFP4 in the layout of `swizzle_scales`."""
        return swizzle_scales(self.scale)


def along(q: QuantizedArray, axis: int) -> QuantizedArray:
    """The same bytes, standing for an array whose blocked axis lies at `axis`."""
    shape = list(q.data.shape[:-1])
    shape.insert(axis % q.ndim, q.length)
    arrays = q.data, q.scale, q.global_scale
    return QuantizedArray(*arrays, quantizer=q.quantizer, shape=shape, dtype=q.dtype, axis=axis)


@eager_jit
def quantize(
    x: ArrayLike,
    quantizer: Quantizer,
    *,
    axis: int = -1,
    multiplier: ArrayLike | None = None,
    key: Array | None = None,
    axis_name: Hashable = None,
) -> QuantizedArray:
    """Encode `x` with blocks along `axis`. With `axis_name`, mapped examples share one amax."""
    x = stop_gradient(as_wide_floats("an array to quantise", x))
    if not isinstance(quantizer, Quantizer):
        example = "such as quant.MXFP8Quantizer()"
        raise TypeError(located(f"`quantizer` must be a Quantizer, {example}, not {quantizer!r}."))
    rows = jnp.moveaxis(x, as_axis(axis, x.ndim), -1)
    multiplier = None if multiplier is None else as_scalar("`multiplier`", multiplier)
    q = quantizer.quantize(rows, multiplier=multiplier, key=key, axis_name=axis_name)
    return along(q, axis)


@eager_jit
def quantize_both(
    x: ArrayLike,
    quantizer: Quantizer,
    *,
    multiplier: ArrayLike | None = None,
    key: Array | None = None,
    axis_name: Hashable = None,
) -> tuple[QuantizedArray, QuantizedArray]:
    """`x` quantised along its last axis, and along the one before: rowwise and columnwise."""
    if jnp.ndim(x) < 2:
        raise ValueError(located(f"quantize_both needs a matrix, not shape {jnp.shape(x)}."))
    rowwise = quantize(x, quantizer, multiplier=multiplier, key=key, axis_name=axis_name)
    return rowwise, quantizer.transposed(rowwise) or quantize(
        x, quantizer, axis=-2, multiplier=multiplier, key=key, axis_name=axis_name
    )


def dequantize(q: QuantizedArray, dtype: DTypeLike | None = None) -> Array:
    """The values of a quantised array, by default in the dtype that they came from."""
    if not isinstance(q, QuantizedArray):
        raise TypeError(located(f"dequantize needs a QuantizedArray, not {type(q).__name__}."))
    return q.dequantize(dtype)
