"""Convolution and pooling of `[..., channels, *space]`, where `rank` counts the axes of space.

The GPU's convolutions need NHWC, so every function here transposes to it and back. Between two such
functions the transposes cancel, and the images stay channels-last in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fuselet import lax
from fuselet import numpy as jnp
from fuselet._api.eager_jit import eager_jit
from fuselet._core.array import Array, as_array
from fuselet._core.axes import integers
from fuselet._core.choices import Padding
from fuselet._core.source import located
from fuselet._core.types import Shape
from fuselet._core.typing import ArrayLike
from fuselet._primitives.promotion import like, widen
from fuselet._primitives.window import dilated
from fuselet.nn._linear import as_floats, parameter

Sizes: TypeAlias = int | Sequence[int]
Pair: TypeAlias = tuple[int, int]

_SPACE = {1: "length", 2: "height, width", 3: "depth, height, width"}


def per_axis(name: str, sizes: Sizes, rank: int = 2, least: int = 1) -> Shape:
    """A size for each axis of space, from all of them or from one number."""
    given = tuple(integers(sizes))
    if len(given) not in (1, rank) or min(given) < least:
        count = ("one integer", "one or two integers", "one or three integers")[rank - 1]
        raise ValueError(located(f"`{name}` must be {count} of at least {least}, not {sizes!r}."))
    return given * (rank // len(given))


def channels_last(x: Array, rank: int = 2) -> Array:
    """`[..., channels, *space]` as `[batch, *space, channels]`."""
    if x.ndim <= rank:
        raise ValueError(located(f"images must be [..., channels, {_SPACE[rank]}], not {x.type}."))
    batch, rest = x.shape[: -rank - 1], x.shape[-rank - 1 :]
    return x.reshape(math.prod(batch), *rest).transpose(0, *range(2, rank + 2), 1)


def channels_first(y: Array, x: Array) -> Array:
    """The inverse of `channels_last`, with the batch axes of `x`."""
    y = y.transpose(0, -1, *range(1, y.ndim - 1))
    return y.reshape(*x.shape[: 1 - y.ndim], *y.shape[1:])


def _check_fit(x: Array, reach: Sequence[int], padding: Sequence[Pair]) -> None:
    axes = zip(x.shape[-len(reach) :], reach, padding, strict=True)
    if any(n + sum(ends) < r for n, r, ends in axes):
        raise ValueError(
            located(f"a window of {tuple(reach)} does not fit {x.type} with padding {padding}.")
        )


def convolution_padding(
    padding: Sizes | Padding, reach: Sequence[int], stride: Shape
) -> list[Pair]:
    """The zeros before and after each axis, for a window that spans `reach`."""
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis("padding", padding, len(reach), 0)]
    if padding.lower() == "valid":
        return [(0, 0)] * len(reach)
    if padding.lower() == "same" and max(stride) == 1:
        return [((n - 1) // 2, n // 2) for n in reach]
    raise ValueError(
        located(f'`padding` must be sizes, "valid", or "same" with stride 1, not {padding!r}.')
    )


def _correlated(x: Array, taps: Array, bias: ArrayLike | None, **geometry: Any) -> Array:
    """`conv_general_dilated` with a bias, for `taps[*window, in, out]`."""
    space = "DHW"[2 - taps.ndim :]
    y = lax.conv_general_dilated(
        channels_last(x, len(space)),
        taps.astype(x.dtype),  # The cast fuses with the transpose.
        dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
        **geometry,
    )
    return channels_first(y if bias is None else y + parameter("bias", bias, y.shape[-1:], y), x)


@eager_jit
def convolved(
    rank: int,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    stride: Sizes,
    padding: Sizes | Padding,
    dilation: Sizes,
    groups: int,
) -> Array:
    x, weight = as_floats(x), as_array(weight)
    if (
        weight.ndim != rank + 2
        or x.shape[-rank - 1 : -rank] != (weight.shape[1] * groups,)
        or len(weight) % groups
    ):
        raise ValueError(
            located(
                f"conv{rank}d needs x[..., in, {_SPACE[rank]}] and weight[out, in / groups, "
                f"{_SPACE[rank]}], not {x.type} and {weight.type} with {groups=}."
            )
        )
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    reach = list(map(dilated, weight.shape[2:], dilations))
    zeros = convolution_padding(padding, reach, strides)
    _check_fit(x, reach, zeros)
    return _correlated(
        x,
        weight.transpose(*range(2, rank + 2), 1, 0),
        bias,
        window_strides=strides,
        padding=zeros,
        rhs_dilation=dilations,
        feature_group_count=groups,
    )


def conv1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """`conv2d` for sequences `x[..., in, length]`."""
    return convolved(1, x, weight, bias, stride, padding, dilation, groups)


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlate images `x[..., in, H, W]` with `weight[out, in / groups, height, width]`.

    `padding` counts the zeros on each side, or is "valid" or "same".
    """
    return convolved(2, x, weight, bias, stride, padding, dilation, groups)


def conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """`conv2d` for volumes `x[..., in, depth, height, width]`."""
    return convolved(3, x, weight, bias, stride, padding, dilation, groups)


def transposed_geometry(
    stride: Sizes, padding: Sizes, output_padding: Sizes, dilation: Sizes
) -> tuple[Shape, Shape, Shape, Shape]:
    """The same four, each for both axes."""
    strides, dilations = per_axis("stride", stride), per_axis("dilation", dilation)
    extra = per_axis("output_padding", output_padding, least=0)
    if any(n >= max(steps) for n, *steps in zip(extra, strides, dilations, strict=True)):
        limits = f"the stride {strides} or the dilation {dilations}"
        raise ValueError(located(f"`output_padding` must be below {limits}, not {extra}."))
    return strides, per_axis("padding", padding, least=0), extra, dilations


@eager_jit
def conv_transpose2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The transpose of `conv2d` with the same geometry, for `weight[in, out / groups, H, W]`.

    `output_padding` adds rows and columns at the end, which picks one of the sizes that a strided
    `conv2d` maps to the size of `x`.
    """
    x, weight = as_floats(x), as_array(weight)
    if weight.ndim != 4 or x.shape[-3:-2] != weight.shape[:1] or len(weight) % groups:
        raise ValueError(
            located(
                "conv_transpose2d needs x[..., in, height, width] and weight[in, out / groups, "
                f"height, width], not {x.type} and {weight.type} with {groups=}."
            )
        )
    strides, sides, extra, dilations = transposed_geometry(
        stride, padding, output_padding, dilation
    )
    inputs, outputs, *window = weight.shape
    reach = list(map(dilated, window, dilations))
    zeros = [(r - 1 - n, r - 1 - n + more) for r, n, more in zip(reach, sides, extra, strict=True)]
    axes = zip(map(dilated, x.shape[-2:], strides), zeros, reach, strict=True)
    if any(n + sum(ends) < r for n, ends, r in axes):
        raise ValueError(located(f"padding {sides} leaves nothing of the result for {x.type}."))
    taps = weight.reshape(groups, inputs // groups, outputs, *window).transpose(3, 4, 1, 0, 2)
    return _correlated(
        x,
        taps[::-1, ::-1].reshape(*window, inputs // groups, groups * outputs),
        bias,
        window_strides=(1, 1),
        padding=zeros,
        lhs_dilation=strides,
        rhs_dilation=dilations,
        feature_group_count=groups,
    )


def pooling_window(kernel_size: Sizes, stride: Sizes | None, padding: Sizes) -> list[Shape]:
    """The size, stride and padding of a pooling window, each as a pair."""
    size, sides = per_axis("kernel_size", kernel_size), per_axis("padding", padding, least=0)
    if any(2 * side > n for side, n in zip(sides, size, strict=True)):
        raise ValueError(located(f"padding {sides} is more than half of the window {size}."))
    return [size, size if stride is None else per_axis("stride", stride), sides]


def _pooled(
    x: Array, start: float, combine: Callable[[Array, Array], Array], window: Sequence[Shape]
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
    x, (rows, columns) = as_floats(x), per_axis("output_size", output_size)
    images = widen(channels_last(x))
    batch, height, width, channels = images.shape
    if height % rows == width % columns == 0:
        tiles = images.reshape(batch, rows, height // rows, columns, width // columns, channels)
        y = tiles.mean((2, 4))
    else:
        y = _binned(_binned(images, 1, rows), 2, columns)
    return channels_first(like(y, x), x)
