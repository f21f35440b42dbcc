"""Normalisations. Each computes in at least float32, and rounds once to its input's dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuselet import lax
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.axes import as_shape
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen
from fuselet.nn._images import channels_first, channels_last
from fuselet.nn._linear import as_floats, parameter


def last_axes(x: Array, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes at the end of `x`, which must have the given sizes."""
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(located(f"cannot normalise {x.type}: its shape must end in {shape}."))
    return tuple(range(x.ndim - len(shape), x.ndim))


def _standardized(x: Array, axes: tuple[int, ...], eps: float) -> Array:
    y = widen(x)
    return (y - y.mean(axes, keepdims=True)) * lax.rsqrt(y.var(axes, keepdims=True) + eps)


def _affine(
    y: Array, shape: tuple[int, ...], weight: ArrayLike | None, bias: ArrayLike | None
) -> Array:
    y = y if weight is None else y * parameter("weight", weight, shape, y)
    return y if bias is None else y + parameter("bias", bias, shape, y)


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
    return like(_affine(_standardized(x, last_axes(x, shape), eps), shape, weight, bias), x)


@eager_jit
def group_norm(
    x: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Array:
    """Normalise each example of `x[batch, channels, *space]` over each group of its channels."""
    x = as_floats(x)
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        wanted = f"x[batch, channels, *space] whose channels make {num_groups} equal groups"
        raise ValueError(located(f"group_norm needs {wanted}, not {x.type}."))
    (batch, channels, *space), images = x.shape, channels_last(x, x.ndim - 2)
    groups = images.reshape(batch, math.prod(space), num_groups, channels // num_groups)
    y = _standardized(groups, (1, 3), eps).reshape(images.shape)
    return channels_first(like(_affine(y, (channels,), weight, bias), x), x)


@eager_jit
def scaled_by_rms(
    x: ArrayLike, shape: tuple[int, ...], weight: ArrayLike | None, eps: float
) -> Array:
    """`rms_norm` over the last axes, of size `shape`."""
    x = as_floats(x)
    y = widen(x)
    y = y * lax.rsqrt((y * y).mean(last_axes(x, shape), keepdims=True) + eps)
    return like(_affine(y, shape, weight, None), x)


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
