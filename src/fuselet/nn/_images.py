"""Convolution and pooling of images `[..., channels, height, width]`.

The GPU's convolutions need NHWC, so every function here transposes to it and back. Between two such
functions the transposes cancel, and the images stay channels-last in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fuselet import lax
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.axes import integers
from fuselet._core.source import located
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen
from fuselet._primitives.window import dilated
from fuselet.nn._linear import as_floats, parameter

Sizes: TypeAlias = int | Sequence[int]
Pair: TypeAlias = tuple[int, int]


def as_pair(name: str, sizes: Sizes, least: int = 1) -> Pair:
    """A height and a width, from both or from one number for the two."""
    pair = integers(sizes)
    if len(pair) not in (1, 2) or min(pair) < least:
        raise ValueError(
            located(f"`{name}` must be one or two integers of at least {least}, not {sizes!r}.")
        )
    return pair[0], pair[-1]


def channels_last(x: Array) -> Array:
    """Images `[..., channels, height, width]` as `[batch, height, width, channels]`."""
    if x.ndim < 3:
        raise ValueError(located(f"images must be [..., channels, height, width], not {x.type}."))
    return x.reshape(math.prod(x.shape[:-3]), *x.shape[-3:]).transpose(0, 2, 3, 1)


def channels_first(y: Array, x: Array) -> Array:
    """The inverse of `channels_last`, with the batch axes of `x`."""
    y = y.transpose(0, 3, 1, 2)
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def _check_fit(x: Array, reach: Sequence[int], padding: Sequence[Pair]) -> None:
    if any(n + sum(ends) < r for n, r, ends in zip(x.shape[-2:], reach, padding, strict=True)):
        raise ValueError(
            located(f"a window of {tuple(reach)} does not fit {x.type} with padding {padding}.")
        )


def convolution_padding(padding: Sizes | str, reach: Sequence[int], stride: Pair) -> list[Pair]:
    """The zeros before and after each axis, for a window that spans `reach`."""
    if not isinstance(padding, str):
        return [(n, n) for n in as_pair("padding", padding, 0)]
    if padding.lower() == "valid":
        return [(0, 0), (0, 0)]
    if padding.lower() == "same" and stride == (1, 1):
        return [((n - 1) // 2, n // 2) for n in reach]
    raise ValueError(
        located(f'`padding` must be sizes, "valid", or "same" with stride 1, not {padding!r}.')
    )


@eager_jit
def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlate images `x[..., in, H, W]` with `weight[out, in / groups, height, width]`.

    `padding` counts the zeros on each side, or is "valid" or "same".
    """
    x, weight = as_floats(x), as_array(weight)
    images = channels_last(x)
    if weight.ndim != 4 or x.shape[-3] != weight.shape[1] * groups or len(weight) % groups:
        raise ValueError(
            located(
                "conv2d needs x[..., in, H, W] and weight[out, in / groups, height, width], "
                f"not {x.type} and {weight.type} with {groups=}."
            )
        )
    strides, dilations = as_pair("stride", stride), as_pair("dilation", dilation)
    reach = list(map(dilated, weight.shape[2:], dilations))
    zeros = convolution_padding(padding, reach, strides)
    _check_fit(x, reach, zeros)
    y = lax.conv_general_dilated(
        images,
        weight.transpose(2, 3, 1, 0).astype(x.dtype),  # The cast fuses with the transpose.
        strides,
        zeros,
        rhs_dilation=dilations,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
    )
    return channels_first(y if bias is None else y + parameter("bias", bias, y.shape[-1:], y), x)


def pooling_window(kernel_size: Sizes, stride: Sizes | None, padding: Sizes) -> list[Pair]:
    """The size, stride and padding of a pooling window, each as a pair."""
    size, sides = as_pair("kernel_size", kernel_size), as_pair("padding", padding, 0)
    if any(2 * side > n for side, n in zip(sides, size, strict=True)):
        raise ValueError(located(f"padding {sides} is more than half of the window {size}."))
    return [size, size if stride is None else as_pair("stride", stride), sides]


def _pooled(
    x: Array, start: float, combine: Callable[[Array, Array], Array], window: Sequence[Pair]
) -> Array:
    images, (size, stride, sides) = channels_last(x), window
    padding = [(side, side) for side in sides]
    _check_fit(x, size, padding)
    geometry = (1, *size, 1), (1, *stride, 1), [(0, 0), *padding, (0, 0)]
    return channels_first(lax.reduce_window(images, start, combine, *geometry), x)


@eager_jit
def max_pool2d(
    x: ArrayLike, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0
) -> Array:
    """The largest value in each window of the last two axes. `stride` defaults to the window."""
    x = as_array(x)
    lowest = jnp.iinfo(x.dtype).min if jnp.issubdtype(x.dtype, jnp.integer) else -math.inf
    return _pooled(x, lowest, lax.max, pooling_window(kernel_size, stride, padding))


@eager_jit
def avg_pool2d(
    x: ArrayLike, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0
) -> Array:
    """The mean of each window of the last two axes, counting the zeros of the padding."""
    x, window = as_floats(x), pooling_window(kernel_size, stride, padding)
    return like(_pooled(widen(x), 0.0, lax.add, window) / math.prod(window[0]), x)


def _binned(images: Array, axis: int, bins: int) -> Array:
    """Means over bins of unequal length along an axis, as a masked gather."""
    length, edges = images.shape[axis], np.arange(bins + 1) * images.shape[axis]
    starts, stops = edges[:-1] // bins, (edges[1:] + bins - 1) // bins
    places = starts[:, None] + np.arange(max(stops - starts))
    taps = jnp.take(images, np.minimum(places, length - 1), axis=axis)
    trailing = (1,) * (images.ndim - axis - 1)
    inside = (places < stops[:, None]).reshape(*places.shape, *trailing)
    counts = jnp.asarray((stops - starts).reshape(bins, *trailing), images.dtype)
    return jnp.where(inside, taps, 0).sum(axis + 1) / counts


@eager_jit
def adaptive_avg_pool2d(x: ArrayLike, output_size: Sizes = 1) -> Array:
    """Means over bins. Bin i of n over length L spans `floor(i L / n)` to `ceil((i + 1) L / n)`."""
    x, (rows, columns) = as_floats(x), as_pair("output_size", output_size)
    images = widen(channels_last(x))
    batch, height, width, channels = images.shape
    if height % rows == width % columns == 0:
        tiles = images.reshape(batch, rows, height // rows, columns, width // columns, channels)
        y = tiles.mean((2, 4))
    else:
        y = _binned(_binned(images, 1, rows), 2, columns)
    return channels_first(like(y, x), x)
