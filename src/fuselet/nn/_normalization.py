"""Normalisations. Each computes in at least float32, and rounds once to its input's dtype."""

from __future__ import annotations

from collections.abc import Sequence

from fuselet import lax
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_shape
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen
from fuselet.nn._linear import as_floats, parameter


def last_axes(x: Array, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes at the end of `x`, which must have the given sizes."""
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(located(f"cannot normalise {x.type}: its shape must end in {shape}."))
    return tuple(range(x.ndim - len(shape), x.ndim))


@eager_jit
def layer_norm(
    x: ArrayLike,
    shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Array:
    """`(x - mean) * rsqrt(variance + eps) * weight + bias` over the last axes, of size `shape`."""
    x, shape = as_floats(x), as_shape(shape)
    y, axes = widen(x), last_axes(x, shape)
    y = (y - y.mean(axes, keepdims=True)) * lax.rsqrt(y.var(axes, keepdims=True) + eps)
    if weight is not None:
        y = y * parameter("weight", weight, shape, y)
    if bias is not None:
        y = y + parameter("bias", bias, shape, y)
    return like(y, x)


@eager_jit
def scaled_by_rms(
    x: ArrayLike, shape: tuple[int, ...], weight: ArrayLike | None, eps: float
) -> Array:
    """`rms_norm` over the last axes, of size `shape`."""
    x = as_floats(x)
    y = widen(x)
    y = y * lax.rsqrt((y * y).mean(last_axes(x, shape), keepdims=True) + eps)
    return like(y if weight is None else y * parameter("weight", weight, shape, y), x)


def rms_norm(x: ArrayLike, weight: ArrayLike | None = None, eps: float = 1e-6) -> Array:
    """`x * rsqrt(mean(x**2) + eps) * weight`, over the axes of `weight` or else the last one."""
    shape = as_array(x).shape[-1:] if weight is None else as_array(weight).shape
    return scaled_by_rms(x, shape, weight, eps)


@eager_jit
def l2_normalize(x: ArrayLike, axis: int | Sequence[int] = -1, eps: float = 1e-6) -> Array:
    """`x * rsqrt(sum(x**2) + eps)` along `axis`."""
    x = as_floats(x)
    y = widen(x)
    return like(y * lax.rsqrt((y * y).sum(axis, keepdims=True) + eps), x)
